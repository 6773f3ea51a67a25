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
from ctx_perception.io.pictures import read_picture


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
