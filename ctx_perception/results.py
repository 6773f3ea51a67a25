"""What the pipeline finds in a frame, in the frame's own pixels and optical frame."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import cv2
import numpy as np

from ctx_perception.frame import Frame
from ctx_perception.geometry.boxes import Box3D


class Box(NamedTuple):
    """A rectangle from its top left corner. Pixel (0, 0) is `Box(0, 0, 1, 1)`."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True, eq=False)
class Mask:
    """A set of pixels: `pixels` is a boolean window of the image, with its top left at `x`, `y`."""

    x: int
    y: int
    pixels: np.ndarray

    @property
    def window(self) -> tuple[slice, slice]:
        """Indexes the part of an image that `pixels` covers."""
        return np.s_[self.y : self.y + self.pixels.shape[0], self.x : self.x + self.pixels.shape[1]]

    def full(self, size: tuple[int, int]) -> np.ndarray:
        """The boolean mask of a whole image of `size` (width, height)."""
        image = np.zeros(size[::-1], bool)
        image[self.window] = self.pixels
        return image


@dataclass(frozen=True, eq=False)
class Detection:
    """An object, which may be partly hidden.

    Attributes:
        label: its class.
        score: 0 to 1.
        box: around the whole object, hidden parts included.
        visible_box: around the part that shows.
        mask: the part that shows.
        visible_fraction: the share of the object that shows, 0 to 1.
        box_3d: around the measured part, or None where there is too little depth.
        track: the same number in each frame of a video; None in a still.
    """

    label: str
    score: float
    box: Box
    visible_box: Box
    mask: Mask
    visible_fraction: float
    box_3d: Box3D | None = None
    track: int | None = None


@dataclass(frozen=True, eq=False)
class GlassInstance:
    """One piece of glass, with any cap, label or base.

    `elevation` is a coarse float32 grid over the mask's window: the height of the glass above
    what it stands on, divided by its depth. It is NaN with classic evidence.
    """

    id: int
    kind: Literal['vessel', 'pane']
    score: float
    mask: Mask
    elevation: np.ndarray


def paint_masks(instances: list[GlassInstance], size: tuple[int, int]) -> np.ndarray:
    """A uint8 image of `size`: 255 on any of the instances, else 0."""
    mask = np.zeros(size[::-1], np.uint8)
    for instance in instances:
        mask[instance.mask.window] |= instance.mask.pixels * np.uint8(255)
    return mask


@dataclass(frozen=True, eq=False)
class Glass:
    """The glass in an image of `size`. `logits` covers the image, at a lower resolution."""

    instances: list[GlassInstance]
    logits: np.ndarray
    size: tuple[int, int]

    @cached_property
    def mask(self) -> np.ndarray:
        """(height, width) uint8: 255 on glass, else 0."""
        return paint_masks(self.instances, self.size)

    @cached_property
    def probability(self) -> np.ndarray:
        """(height, width) float32, 0 to 1."""
        return cv2.resize(0.5 + 0.5 * np.tanh(self.logits / 2), self.size)


class Source(IntEnum):
    """Where a pixel's depth came from."""

    UNKNOWN = 0
    MEASURED = 1
    FILLED = 2
    GLASS = 3


class GlassObject(NamedTuple):
    """A glass instance in space. `confidence`, 0 to 1, is in its position."""

    instance: GlassInstance
    box_3d: Box3D
    confidence: float


@dataclass(frozen=True, eq=False)
class Inpainted:
    """Depth with holes filled and glass put back.

    Attributes:
        depth: (height, width) float32 metres; NaN or +inf, as in the frame, where unknown.
        source: (height, width) uint8 of `Source`.
        cloud: (height, width) of `geometry.cloud.POINT`, NaN where unknown.
        objects: the glass instances that could be placed.
    """

    depth: np.ndarray
    source: np.ndarray
    cloud: np.ndarray
    objects: list[GlassObject]


@dataclass(frozen=True, eq=False)
class Result:
    """A frame and its products. Those that were not asked for are None."""

    frame: Frame
    detections: list[Detection] | None = None
    glass: Glass | None = None
    inpainted: Inpainted | None = None
