"""Each product as a share of DETR-R50's time: python benchmarks/speed.py DATA [DETR.onnx].

Exporting DETR, once, needs PyTorch and transformers. SLIC needs opencv-contrib-python-headless.
"""

import itertools
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from glass import milliseconds

from ctx_perception.frame import Frame
from ctx_perception.io.folders import FrameFolder
from ctx_perception.nodes.environment import keep_freed_memory
from ctx_perception.pipeline import Pipeline, Settings

SETS = ('tum_desk', 'nyu_test', 'glass/kinect_desk', 'glass/clearpose', 'glass/tracebot')


def detr_milliseconds(path: Path) -> float:
    """DETR-R50 in float32 at 640x480, under ONNX Runtime on two threads."""
    pixels = np.random.default_rng(0).standard_normal((1, 3, 480, 640), np.float32)
    if not path.exists():
        import torch
        from transformers import DetrForObjectDetection

        model = DetrForObjectDetection.from_pretrained('facebook/detr-resnet-50').eval()
        torch.onnx.export(
            model, (torch.from_numpy(pixels),), path, input_names=['pixels'], dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(path, options)
    return milliseconds(lambda: session.run(None, {'pixels': pixels}), 15)


def mean_milliseconds(pipeline: Pipeline, frames: list[Frame], glass: list) -> float:
    """The mean over at least 60 frames, after one pass that is not timed."""
    rounds = -(-60 // len(frames))
    for passes in (1, rounds):
        start = time.perf_counter()
        for frame, instances in list(zip(frames, glass, strict=True)) * passes:
            result = pipeline(frame, instances)
            _ = result.glass and result.glass.mask
    return 1e3 * (time.perf_counter() - start) / rounds / len(frames)


def main(data: Path, detr: Path) -> None:
    """Print a Markdown table, then the classic field beside SLIC."""
    keep_freed_memory()
    reference = detr_milliseconds(detr)
    print(
        f'DETR-R50: {reference:.1f} ms\n| ms (share of DETR) | detections | glass | depth | all |\n'
        + '|---' * 5
        + '|'
    )
    pipelines = [
        Pipeline(only=[name], glass_given=name == 'depth')
        for name in ('detections', 'glass', 'depth')
    ]
    for name in SETS:
        frames = list(itertools.islice(FrameFolder(data / name).frames(), 120))
        glass = [pipelines[1](frame).glass.instances for frame in frames]
        times = [
            mean_milliseconds(pipeline, frames, glass) for pipeline in (*pipelines, Pipeline())
        ]
        print(f'| {name} |', ' | '.join(f'{t:.1f} ({t / reference:.1%})' for t in times), '|')
    classic = Pipeline(
        Settings().updated({'glass': {'method': 'transfer', 'evidence': 'classic'}}), ['glass']
    )
    for name in SETS[0:3:2] if hasattr(cv2, 'ximgproc') else ():
        frames = list(itertools.islice(FrameFolder(data / name).frames(), 120))
        lab = cv2.cvtColor(frames[0].rgb, cv2.COLOR_RGB2LAB)
        slic = sum(
            milliseconds(
                lambda: cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, size).iterate(10)
            )
            for size in (10, 30)
        )
        ours = mean_milliseconds(classic, frames, [None] * len(frames))
        print(f'{name}: transfer, classic {ours:.1f} ms; two SLIC passes {slic:.1f} ms')


if __name__ == '__main__':
    main(Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else 'detr.onnx'))
