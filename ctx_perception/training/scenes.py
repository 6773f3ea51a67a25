"""Labelled frames for the detector, and pasting one's objects into another."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctx_perception.compiled import kernel
from ctx_perception.frame import Frame
from ctx_perception.io.folders import FrameFolder
from ctx_perception.io.labels import Annotations, Region, read_regions
from ctx_perception.simulation.cutouts import Cutout, extents

BACKGROUND, IGNORED = 0, -1


@dataclass(frozen=True)
class Segment:
    """What a segment id stands for.

    `label` counts classes from 1, `context` names the region's own class, and `clear` says
    that nothing nearer touches it, so that its visible box is its whole box.
    """

    label: int = BACKGROUND
    context: str = ''
    movable: bool = False
    clear: bool = False


@dataclass(frozen=True, eq=False)
class Scene:
    """A frame with a segment id (uint16) for each pixel."""

    frame: Frame
    ids: np.ndarray
    segments: list[Segment]


@kernel
def _hidden_outline(ids: np.ndarray, depth: np.ndarray, count: int) -> np.ndarray:
    """The share of each segment's outline beyond which something is nearer."""
    outline, hidden = np.ones(count), np.zeros(count)
    for y in range(7, ids.shape[0] - 7):
        for x in range(7, ids.shape[1] - 7):
            for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                if ids[y + dy, x + dx] != ids[y, x]:
                    outline[ids[y, x]] += 1
                    inner, outer = depth[y - 4 * dy, x - 4 * dx], depth[y + 6 * dy, x + 6 * dx]
                    hidden[ids[y, x]] += outer < 0.93 * inner
    return hidden / outline


def load_scenes(folder: Path) -> tuple[list[Scene], list[str]]:
    """The frames that `annotations.json` lists, and its class names."""
    annotations = Annotations(folder / 'annotations.json')
    regions = read_regions(folder)
    scenes = [
        _scene(frame, annotations, *regions(frame))
        for frame in FrameFolder(folder).frames()
        if frame.name in annotations
    ]
    return scenes, annotations.classes


def _scene(
    frame: Frame, annotations: Annotations, ids: np.ndarray, regions: dict[int, Region]
) -> Scene:
    segments = [Segment() for _ in range(int(ids.max()) + 1)]
    for number, region in regions.items():
        if number < len(segments):
            movable = region.structure in ('prop', 'furniture')
            segments[number] = Segment(context=region.name, movable=movable)
    for name, crowd, mask in annotations.objects(frame):
        context = segments[int(np.median(ids[mask]))].context or name
        # A crowd of another name is a lookalike (a mug, a desk), which is worth learning.
        ignored = crowd and context == name
        label = IGNORED if ignored else annotations.classes.index(name) + 1
        ids[mask] = len(segments)
        segments.append(Segment(label, context, movable=not ignored))
    hidden = _hidden_outline(ids, frame.depth, len(segments))
    flagged = [replace(s, clear=bool(h < 0.12)) for s, h in zip(segments, hidden, strict=True)]
    return Scene(frame, ids, flagged)


def cutouts(scene: Scene) -> list[tuple[Cutout, Segment]]:
    """The movable segments that are whole: clear of nearer things and of the frame's edge."""
    found = []
    frame, (height, width) = scene.frame, scene.ids.shape
    for number, (left, top, right, bottom, area) in enumerate(
        extents(scene.ids, len(scene.segments))
    ):
        segment = scene.segments[number]
        inside = min(left, top, width - right, height - bottom) > 10
        if segment.movable and segment.clear and inside and area > (150 if segment.label else 1500):
            mask = scene.ids == number
            if np.isfinite(frame.depth[mask]).any():
                found.append((Cutout.of(frame.rgb, frame.depth, mask), segment))
    return found


def paste(
    scene: Scene,
    cutout: Cutout,
    segment: Segment,
    centre: np.ndarray,
    scale: float,
    distance: float,
) -> None:
    """Draw `cutout` into `scene`, `distance` metres away and over whatever is there."""
    window, mask, relief = cutout.paste(scene.frame.rgb, centre, scale)
    scene.frame.depth[window][mask] = distance * relief[mask]
    scene.ids[window][mask] = len(scene.segments)
    scene.segments.append(segment)
