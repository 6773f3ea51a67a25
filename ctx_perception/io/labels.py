"""Labels of a frame folder: glass masks, classed regions and supports."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame
from ctx_perception.io.files import read_text
from ctx_perception.io.folders import FrameFolder
from ctx_perception.io.pictures import read_picture

UNSCORED = 128  # in a glass mask


class Region(NamedTuple):
    """A region's class, and its structure class: floor, structure, furniture or prop.

    `supporter` is the region that it rests on, or 0 where that is not known.
    """

    name: str
    structure: str
    supporter: int = 0


class Support(NamedTuple):
    """In some frame, a thing of one class is supported by one of another, from below or behind."""

    supported: str
    supporting: str
    kind: str


def labelled_glass(folder: Path) -> Iterator[tuple[Frame, np.ndarray]]:
    """Each frame that has a mask in `glass/`, with that mask: 255 glass, 0 not, 128 not scored."""
    source = FrameFolder(folder)
    if not any((folder / 'glass').glob('*.png')):
        raise InputError(f'{folder}: no masks in glass/')
    count = 0
    for frame in source.frames():
        file = folder / 'glass' / f'{frame.name}.png'
        if file.exists():
            count += 1
            yield frame, _glass_mask(file, frame)
    if not count:
        raise InputError(f'{folder}: no mask in glass/ has the name of a frame in rgb/')


def _glass_mask(file: Path, frame: Frame) -> np.ndarray:
    pixels = read_picture(file)
    labels = pixels if pixels.ndim == 2 else pixels[..., :3].max(2)  # editors save grey as colour
    if labels.shape != frame.depth.shape or labels.dtype != np.uint8:
        raise InputError(f'{file}: not an 8-bit mask of the size of its frame')
    if (brightest := labels.max()) not in (0, UNSCORED, 255):
        raise InputError(f'{file}: its largest value is {brightest}, but glass must be 255')
    # A soft brush leaves greys along the edge, which go to the nearer side.
    return np.where(labels == UNSCORED, labels, np.uint8(255) * (labels > 128))


def read_supports(folder: Path) -> dict[str, list[Support]]:
    """The rows of `supports.csv`, if there is one, by frame."""
    table, supports = folder / 'supports.csv', defaultdict(list)
    for row in csv.DictReader(read_text(table).splitlines()) if table.exists() else ():
        named = {'frame', 'supported', 'supporting'} < set(row)
        if not named or row.get('type') not in ('below', 'behind'):
            raise InputError(
                f'{table}: needs the columns frame,supported,supporting,type (below or behind)'
            )
        supports[row['frame']].append(Support(row['supported'], row['supporting'], row['type']))
    return supports


def read_regions(folder: Path) -> Callable[[Frame], tuple[np.ndarray, dict[int, Region]]]:
    """A look-up of a frame's region ids (uint16, 0 where there are none) and their classes."""
    table = folder / 'regions.csv'
    classes: dict[str, dict[int, Region]] = defaultdict(dict)
    try:
        for row in csv.DictReader(read_text(table).splitlines()) if table.exists() else ():
            classes[row['frame']][int(row['region'])] = Region(
                row['class'], row['structure'], int(row.get('supported_by') or 0)
            )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f'{table}: needs the columns frame,region,class,structure') from error

    def look_up(frame: Frame) -> tuple[np.ndarray, dict[int, Region]]:
        file = folder / 'regions' / f'{frame.name}.png'
        ids = read_picture(file) if file.exists() else np.zeros(frame.depth.shape)
        return ids.astype(np.uint16), classes[frame.name]

    return look_up
