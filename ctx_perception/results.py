"""What the pipeline finds in a frame, in the frame's own pixels and optical frame."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ctx_perception.frame import Frame, resize_nearest
from ctx_perception.geometry.boxes import Box3D
from ctx_perception.geometry.shapes import Shape

STRUCTURES = ('floor', 'structure', 'furniture', 'prop')
ESTIMATED_FRAME = 'visual_odom'  # the world's fixed frame, where no pose is given
ALWAYS_KEPT = 0.55  # metres: a reading this near is an obstacle, on whichever side of glass
PoseSource = Literal['given', 'estimated', 'lost']


class Box(NamedTuple):
    """A rectangle from its top left corner. Pixel (0, 0) is `Box(0, 0, 1, 1)`."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def between(cls, edges: np.ndarray) -> 'Box':
        """From left, top, right and bottom."""
        left, top, right, bottom = edges.tolist()
        return cls(left, top, right - left, bottom - top)

    @property
    def edges(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        return self.x, self.y, self.x + self.width, self.y + self.height


class Proposal(NamedTuple):
    """Another detector's box around the visible part of an object."""

    label: str
    score: float
    box: Box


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

    def shared_pixels(self, other: 'Mask') -> int:
        """How many pixels are in both."""
        top, left = max(self.y, other.y), max(self.x, other.x)
        first, second = (mask.pixels[top - mask.y :, left - mask.x :] for mask in (self, other))
        rows, columns = map(min, first.shape, second.shape)
        return int(np.count_nonzero(first[:rows, :columns] & second[:rows, :columns]))


@dataclass(frozen=True, eq=False)
class Detection:
    """An object, which may be partly hidden.

    Attributes:
        label: its class.
        score: 0 to 1.
        box: around the whole object, hidden parts included, as far as it is in the image.
        visible_box: around the part that shows.
        mask: the part that shows.
        visible_fraction: the share of that whole that shows, 0 to 1.
        box_3d: around the measured part, or None where there is too little depth.
        track: the same number in each frame of a video; None in a still. With the world, it is
            the object's id there, and `box_3d` is the box that was fused over views.
        cut_by_frame: it reaches the edge of the image.
        hidden_by: the positions, in the same list, of the detections that hide part of it.
        supported_by: the scene's region that it rests on; 0 for the ground or something hidden,
            and None without a scene.
        behind_glass: it is seen through a pane.
    """

    label: str
    score: float
    box: Box
    visible_box: Box
    mask: Mask
    visible_fraction: float
    box_3d: Box3D | None = None
    track: int | None = None
    cut_by_frame: bool = False
    hidden_by: tuple[int, ...] = ()
    supported_by: int | None = None
    behind_glass: bool = False


class Form(NamedTuple):
    """How a vessel looks to be built and placed. `base` is the `elevation` of its lowest point."""

    lying: bool
    box: bool
    open: bool
    base: float


@dataclass(frozen=True, eq=False)
class GlassInstance:
    """One piece of glass, with any cap, label or base.

    `elevation` is a coarse float32 grid over the mask's window: the height of the glass above
    what it stands on, divided by its depth. It is NaN with classic evidence. `supported_by` is as
    in `Detection`. `track` is its id in the world, or None without one.

    A vessel's `label` is cup, bottle, wine glass, bowl or other. It is empty, and `form` is None,
    for panes and with classic evidence. It has a `shape` once depth has placed it.
    """

    id: int
    kind: Literal['vessel', 'pane', 'mirror']
    score: float
    mask: Mask
    elevation: np.ndarray
    supported_by: int | None = None
    track: int | None = None
    label: str = ''
    form: Form | None = None
    shape: Shape | None = None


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

    @property
    def shape(self) -> Shape | None:
        """A vessel's solid, from this frame alone; None for a pane."""
        return self.instance.shape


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


class Plane(NamedTuple):
    """One connected piece of a flat surface, in the optical frame.

    Attributes:
        normal: a unit vector that faces the camera.
        distance: metres from the camera, so that `normal @ point + distance` is 0.
        outline: (N, 3) corners of what is seen of it, in metres. Things may stand within them.
        area: square metres that are seen.
        height: metres from the floor to its middle, or from the lowest thing in view.
        level: it faces up and has room to put something down.
        region: the id of the region that holds most of it.
    """

    normal: np.ndarray
    distance: float
    outline: np.ndarray
    area: float
    height: float
    level: bool
    region: int


class Region(NamedTuple):
    """An object or a surface.

    Attributes:
        id: from 1, within its frame.
        structure: floor, structure, furniture or prop.
        supported_by: another region's id, or 0 for the ground or something hidden.
        support_type: below or behind; none for the floor.
        centre: the mean of its points in the optical frame, or None without depth.
        contact: about where its supporter holds it, or None if that is not known.
    """

    id: int
    structure: str
    supported_by: int
    support_type: str
    centre: np.ndarray | None
    contact: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Scene:
    """The room's frame, its planes and regions, and what supports what.

    Attributes:
        axes: 3x3, whose rows are the room's two level directions and up, in the optical frame.
        camera_height: metres above the floor, or None if the floor is not seen.
        planes: largest first.
        regions: in order of their ids.
        labels: uint16 region ids that cover the frame, at any resolution.
        stamp: of the key frame in which it was parsed.
        size: the frame's width and height; by default those of `labels`.
    """

    axes: np.ndarray
    camera_height: float | None
    planes: list[Plane]
    regions: list[Region]
    labels: np.ndarray
    stamp: int | None = None
    size: tuple[int, int] | None = None

    @cached_property
    def ids(self) -> np.ndarray:
        """(height, width) uint16, each pixel's region."""
        return resize_nearest(self.labels, self.size) if self.size else self.labels

    @cached_property
    def coarse_labels(self) -> np.ndarray:
        """`labels`, about 320 across at most."""
        step = max(self.labels.shape) // 400 + 1
        return resize_nearest(
            self.labels, (max(self.labels.shape[1] // step, 1), max(len(self.labels) // step, 1))
        )

    @cached_property
    def shares(self) -> np.ndarray:
        """About what share of the frame each id has, from id 0."""
        sample = self.coarse_labels[::2, ::2]
        return np.bincount(sample.ravel(), minlength=len(self.regions) + 1) / sample.size

    @property
    def up(self) -> np.ndarray:
        """The unit vector against gravity."""
        return self.axes[2]

    def resting_on(self, region: int, *, directly: bool = False) -> list[Region]:
        """What would fall if the region with this id were taken away; or only what touches it."""
        first = [r for r in self.regions if region and r.supported_by == region]
        return first if directly else first + [r for f in first for r in self.resting_on(f.id)]


class WorldObject(NamedTuple):
    """An object or a piece of glass that is remembered.

    Attributes:
        id: lasting, and never used again.
        label: its class; `vessel`, `pane` or `mirror` if it has no other.
        glass: `vessel`, `pane` or `mirror`; None if it is not glass.
        score: the mean over the frames that showed it.
        box_3d: in the fixed frame, fused over views.
        supported_by: the id of a surface or another object; 0 if none is known.
        last_seen: the stamp of the last frame that showed it.
    """

    id: int
    label: str
    glass: str | None
    score: float
    box_3d: Box3D
    supported_by: int
    last_seen: int


class WorldSurface(NamedTuple):
    """A level surface that is remembered. Its `id` is no object's.

    `outline` is the (N, 3) convex hull of what was seen of it. `supported_by` is the object whose
    top it is, or 0.
    """

    id: int
    outline: np.ndarray
    supported_by: int
    last_seen: int


@dataclass(frozen=True, eq=False)
class World:
    """All that is remembered after the frame at `stamp`. Later frames do not change it.

    Attributes:
        frame: the fixed frame, whose z is up.
        pose: 4x4, from the optical frame to the fixed one; None if `pose_source` is `lost`.
    """

    frame: str
    stamp: int
    pose: np.ndarray | None
    pose_source: PoseSource
    objects: list[WorldObject]
    surfaces: list[WorldSurface]

    def find(
        self,
        label: str | None = None,
        near: ArrayLike | None = None,
        radius: float = np.inf,
        on: int | None = None,
    ) -> list[WorldObject]:
        """The objects that meet every condition given; with `near`, the nearest first.

        `label` is a class or a kind of glass. `radius` is metres from `near` to an object's centre.
        `on` is the id of what they rest on: a surface, or an object or its top.
        """
        found = [o for o in self.objects if label is None or label in (o.label, o.glass)]
        if on is not None:
            tops = {on, *(s.id for s in self.surfaces if on and s.supported_by == on)}
            found = [o for o in found if o.supported_by in tops]
        if near is None:
            return found
        distances = [math.dist(o.box_3d.centre, np.asarray(near)) for o in found]
        return [found[i] for i in np.argsort(distances, kind='stable') if distances[i] <= radius]

    def resting_on(self, number: int) -> list[WorldObject]:
        """What would fall if the object or surface with this id were taken away."""
        pairs = [(e.id, e.supported_by) for part in (self.objects, self.surfaces) for e in part]
        falling = {number} - {0}
        while more := {own for own, supporter in pairs if supporter in falling} - falling:
            falling |= more
        return [o for o in self.objects if o.id in falling and o.id != number]


@dataclass(frozen=True, eq=False)
class Result:
    """A frame and its products. Those that were not computed are None, as is a still's world."""

    frame: Frame
    detections: list[Detection] | None = None
    glass: Glass | None = None
    inpainted: Inpainted | None = None
    scene: Scene | None = None
    world: World | None = None

    def product(self, name: str) -> Any:
        """The part that a name in `--only` stands for."""
        return getattr(self, 'inpainted' if name == 'depth' else name)

    def complete(self) -> None:
        """Make now the full-size images that are otherwise made when first read."""
        _ = self.glass and self.glass.mask, self.scene and self.scene.ids
        _ = self.inpainted and self.inpainted.cloud, [d.mask.pixels for d in self.detections or ()]
