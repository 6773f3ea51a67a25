"""Labels of a frame folder: COCO annotations and classed regions."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import cv2
import numpy as np

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame
from ctx_perception.io import rle
from ctx_perception.io.files import read_json, read_text
from ctx_perception.io.folders import FrameFolder
from ctx_perception.io.pictures import read_picture

UNSCORED = 128  # in a glass mask


class Region(NamedTuple):
    """A region's class, and its structure class: floor, structure, furniture or prop."""

    name: str
    structure: str


class Annotations:
    """A COCO file, by the stem of each image's file name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        coco = read_json(path)
        try:
            names = {category['id']: category['name'] for category in coco['categories']}
            stems = {i['id']: PureWindowsPath(i['file_name']).stem for i in coco['images']}
            self._objects: dict[str, list[tuple[str, Any]]] = {s: [] for s in stems.values()}
            for entry in coco['annotations']:
                self._objects[stems[entry['image_id']]].append((names[entry['category_id']], entry))
        except (KeyError, TypeError) as error:
            raise InputError(f'{path}: not COCO annotations: missing or wrong {error}') from error
        self.classes: list[str] = list(names.values())

    def __contains__(self, name: str) -> bool:
        return name in self._objects

    def objects(self, frame: Frame) -> Iterator[tuple[str, bool, np.ndarray]]:
        """Class, crowd flag and mask of each object. A box without a mask is filled."""
        for name, entry in self._objects[frame.name]:
            try:
                mask = _mask(entry, frame.depth.shape)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f'{self._path}: a {name} in {frame.name}: {error}') from error
            if mask.any():
                yield name, bool(entry.get('iscrowd')), mask


def _mask(entry: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    outline = entry.get('segmentation')
    if isinstance(outline, dict):
        if tuple(outline['size']) != shape:
            raise ValueError(f'its mask is {outline["size"]} and the frame is {list(shape)}')
        return rle.decode(outline)
    if not outline:
        x, y, width, height = entry['bbox']
        right, bottom = x + width - 1, y + height - 1
        outline = [[x, y, right, y, right, bottom, x, bottom]]
    mask = np.zeros(shape, np.uint8)
    for polygon in outline:
        cv2.fillPoly(mask, [np.reshape(polygon, (-1, 2)).round().astype(np.int32)], (1,))
    return mask > 0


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


def read_regions(folder: Path) -> Callable[[Frame], tuple[np.ndarray, dict[int, Region]]]:
    """A look-up of a frame's region ids (uint16, 0 where there are none) and their classes."""
    table = folder / 'regions.csv'
    classes: dict[str, dict[int, Region]] = defaultdict(dict)
    try:
        for row in csv.DictReader(read_text(table).splitlines()) if table.exists() else ():
            classes[row['frame']][int(row['region'])] = Region(row['class'], row['structure'])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f'{table}: needs the columns frame,region,class,structure') from error

    def look_up(frame: Frame) -> tuple[np.ndarray, dict[int, Region]]:
        file = folder / 'regions' / f'{frame.name}.png'
        ids = read_picture(file) if file.exists() else np.zeros(frame.depth.shape)
        return ids.astype(np.uint16), classes[frame.name]

    return look_up
