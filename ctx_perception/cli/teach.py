"""`teach`: add classes to the detector by their names."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from ctx_perception.cli import options
from ctx_perception.errors import InputError
from ctx_perception.frame import Frame
from ctx_perception.geometry.prepared import Preprocessor
from ctx_perception.geometry.scaling import Scaling
from ctx_perception.io.decode.pictures import write_picture
from ctx_perception.io.files import write_whole
from ctx_perception.io.recordings import open_recording
from ctx_perception.runtime.extras import from_extra
from ctx_perception.runtime.network import Runtime
from ctx_perception.settings import Settings
from ctx_perception.training import teaching
from ctx_perception.training.data.annotations import Annotations
from ctx_perception.training.data.labelled import UNKNOWN

_SAM_SIDE = 336
_log = logging.getLogger(__name__)


@options.with_settings(*options.TOPICS, 'detector_model', 'threads')
def teach(
    settings: Settings,
    path: options.Input,
    classes: Annotated[str, Option(help='Names of the new classes, with commas.')],
    out: Annotated[Path, Option(metavar='MODEL', help='The model file to write.')],
    labels: Annotated[
        Path | None, Option(help="COCO annotations, in place of the teachers' own.")
    ] = None,
    frames: Annotated[int, Option(min=1, max=2000, help='How many frames to label.')] = 200,
    steps: Annotated[int, Option(min=1, help='Training steps.')] = 500,
    box_teacher: Annotated[
        str, Option(help="An OWL-ViT model's name on the hub, or its folder.")
    ] = 'google/owlvit-base-patch32',
    mask_teacher: Annotated[str, Option(help='The same of SAM.')] = 'facebook/sam-vit-base',
    overwrite: options.Overwrite = False,
) -> None:
    """Find things in a recording by their names, and add them to the detector's classes.

    MODEL.png shows what was taken for each, and MODEL.labels holds the frames and their labels.
    """
    start = Runtime(1).network('detector', settings.detection.model)
    names = _new_names(classes, known := start.metadata['classes'])
    sheet, folder = (out.with_name(f'{out.name}.{suffix}') for suffix in ('png', 'labels'))
    file, inputs = labels or folder / 'annotations.json', [path, labels, start.file]
    options.check_outputs([out, sheet, *[file] * (not labels)], inputs, overwrite=overwrite)
    heads = from_extra('ctx_perception.training.networks.heads', 'train')
    if labels:
        chosen = _labelled_frames(path, settings, Annotations(labels))
    else:
        chosen = _spread_frames(path, settings, frames)
        pictures = [folder / f'{frame.name}.jpg' for frame in chosen]
        options.check_outputs(pictures, inputs, overwrite=overwrite)
        coco = _label(chosen, names, known, (box_teacher, mask_teacher), settings.threads)
        for picture, frame in zip(pictures, chosen, strict=True):
            write_picture(picture, frame.rgb)
        write_whole(file, json.dumps(coco).encode())
    annotations = Annotations(file)
    labelled = [teaching.annotated(frame, annotations, names) for frame in chosen]
    counts = Counter(s.label for frame in labelled for s in frame.segments)
    if missing := [name for name in names if not counts[name]]:
        raise InputError(f'{file}: outlines no {missing[0]!r}; it has {annotations.classes}')
    write_picture(sheet, teaching.sheet(labelled, names))
    sure = ', '.join(f'{name} {counts[name]}' for name in names)
    _log.info('Learning from %s, and leaving out %d unsure boxes.', sure, counts[UNKNOWN])
    _log.info('That takes minutes. Look at %s meanwhile, and stop if it is wrong.', sheet)
    heads.add_classes(start, heads.Source(labelled, names), out, steps, settings.threads)
    _log.info('Wrote %s. To improve it, correct %s and give that as --labels', out, file)


def _new_names(classes: str, known: list[str]) -> list[str]:
    names = list(dict.fromkeys(filter(None, (' '.join(c.split()) for c in classes.split(',')))))
    if not names or '?' in names:
        raise InputError('--classes needs names, such as "fire extinguisher,pallet"')
    if repeated := [name for name in names if name.lower() in map(str.lower, known)]:
        raise InputError(f'the detector already has the class {repeated[0]!r}')
    return names


def _spread_frames(path: Path, settings: Settings, most: int) -> list[Frame]:
    """`most` frames that are spread evenly, upright and at the pipeline's working size."""
    with open_recording(path, settings) as source:
        spread = set(np.linspace(0, max(source.length - 1, 0), most).round().tolist())
        chosen = (frame for index, frame in enumerate(source.frames()) if index in spread)
        return [_working(frame) for frame in _upright(chosen, settings)]


def _labelled_frames(path: Path, settings: Settings, labels: Annotations) -> list[Frame]:
    """The upright frames that `labels` lists, at their own size or the working size, as it does."""
    with open_recording(path, settings) as source:
        chosen = [
            frame if labels.size(frame) == frame.camera.size else _working(frame)
            for frame in _upright((f for f in source.frames() if f.name in labels), settings)
        ]
    if missing := labels.unmatched(frame.name for frame in chosen):
        raise InputError(f'{labels.path}: {path} has no frame {missing[0]}')
    return chosen


def _upright(frames: Iterator[Frame], settings: Settings) -> Iterator[Frame]:
    prepare = Preprocessor(settings)
    return (prepare(frame).frame for frame in frames)


def _working(frame: Frame) -> Frame:
    return frame.resized(*Scaling.to_working_size(frame).to)


def _label(
    frames: list[Frame], names: list[str], known: list[str], sources: tuple[str, str], threads: int
) -> dict[str, Any]:
    teachers = from_extra('ctx_perception.training.networks.teachers', 'train')
    teachers.torch.set_num_threads(threads)
    finder = teachers.OwlVit(sources[0], {name: [name] for name in names + known})
    outliner = teachers.Sam(sources[1], _SAM_SIDE)
    return teaching.outline(frames, teaching.find_by_name(frames, names, finder), names, outliner)
