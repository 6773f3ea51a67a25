"""Accuracy and time of each glass method: python benchmarks/glass.py DATA [METHOD...]."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import milliseconds

from ctx_perception.frame import Frame
from ctx_perception.glass.field.cues import enclosed_holes
from ctx_perception.glass.scoring import iou
from ctx_perception.io.labels import UNSCORED, labelled_glass
from ctx_perception.pipeline import Pipeline, Settings

SETS = ('cleargrasp', 'kinect_desk', 'clearpose', 'tracebot')
METHODS = {
    'holes alone': None,
    'transfer, classic': {'method': 'transfer', 'evidence': 'classic'},
    'joint, classic': {'method': 'joint', 'evidence': 'classic'},
    'network, one look': {'method': 'none', 'zoom': False},
    'network': {'method': 'none'},
    'transfer, network': {'method': 'transfer'},
    'joint, network': {'method': 'joint'},
}


def segmenter(settings: dict[str, object] | None) -> Callable[[Frame], np.ndarray]:
    """A function from a frame to its boolean mask."""
    if settings is None:
        return lambda frame: enclosed_holes(frame.depth) > 0
    pipeline = Pipeline(Settings().updated({'glass': settings}), ['glass'])
    return lambda frame: pipeline(frame).glass.mask > 0


def main(data: Path, names: list[str]) -> None:
    """Print a Markdown table. Times are means over the two VGA frames that hold glass."""
    sets = {name: list(labelled_glass(data / 'glass' / name)) for name in SETS}
    vga = [frame for pairs in sets.values() for frame, _ in pairs if frame.camera.width == 640]
    print('| IoU |', ' | '.join(SETS), '| mean | ms |\n' + '|---' * 7 + '|')
    for name in names or METHODS:
        find = segmenter(METHODS[name])
        scores = [
            np.mean(
                [iou(find(frame) & (labels != UNSCORED), labels == 255) for frame, labels in pairs]
            )
            for pairs in sets.values()
        ]
        cost = np.mean([milliseconds(lambda: find(frame)) for frame in vga])
        print(
            f'| {name} |',
            ' | '.join(f'{s:.3f}' for s in (*scores, np.mean(scores))),
            f'| {cost:.1f} |',
        )


if __name__ == '__main__':
    main(Path(sys.argv[1]), sys.argv[2:])
