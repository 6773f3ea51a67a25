"""Objects that are seen in a mirror, or through a pane."""

from dataclasses import replace

import numpy as np

from ctx_perception.frame import Camera
from ctx_perception.geometry.boxes import Box3D, fit_box
from ctx_perception.results import (
    Detection,
    Glass,
    GlassObject,
    Inpainted,
    Mask,
    Source,
    paint_masks,
)

_BEYOND = 0.6  # of an object's mask
_BEYOND_UNMEASURED = 0.85  # where no depth tells what is in front of the glass
_GLAZED = 0.5  # of a door's mask or of a pane's, that the two share
_FOOT = 0.1  # of a door's height in the picture, by which it may end above its pane
_SAMPLES = 16  # across a door's mask


def without_reflections(
    detections: list[Detection], glass: Glass, inpainted: Inpainted | None
) -> list[Detection]:
    """Drop the detections that lie in a mirror, and mark those that lie behind a pane."""
    mirrored, behind = (_beyond(kind, detections, glass, inpainted) for kind in ('mirror', 'pane'))
    if not (mirrored.any() or behind.any()):
        return detections
    positions = np.cumsum(~mirrored) - 1
    return [
        replace(
            detection,
            behind_glass=bool(behind[index]),
            hidden_by=tuple(int(positions[i]) for i in detection.hidden_by if not mirrored[i]),
        )
        for index, detection in enumerate(detections)
        if not mirrored[index]
    ]


def _beyond(
    kind: str, detections: list[Detection], glass: Glass, inpainted: Inpainted | None
) -> np.ndarray:
    """Which detections show within glass of `kind`, and are not measured in front of it."""
    instances = [instance for instance in glass.instances if instance.kind == kind]
    if not instances:
        return np.zeros(len(detections), bool)
    covered, found = paint_masks(instances, glass.size) > 0, []
    for mask in (detection.mask for detection in detections):
        inside, least = covered[mask.window] & mask.pixels, _BEYOND_UNMEASURED
        if inpainted:
            source = inpainted.source[mask.window]
            inside &= source != Source.MEASURED
            least = _BEYOND if (source[inside] == Source.GLASS).any() else least
        found.append(np.count_nonzero(inside) > least * np.count_nonzero(mask.pixels))
    return np.array(found)


def on_its_pane(detection: Detection, objects: list[GlassObject], camera: Camera) -> Detection:
    """A glass door lies in the plane of its pane, not at the depth that shows through it.

    A door that stands behind the pane has its foot higher in the picture.
    """
    if detection.label != 'door':
        return detection
    door = detection.mask
    for pane in (o for o in objects if o.instance.kind == 'pane'):
        glass = pane.instance.mask
        smaller = min(np.count_nonzero(mask.pixels) for mask in (door, glass))
        raised = glass.window[0].stop - door.window[0].stop > _FOOT * len(door.pixels)
        if not raised and door.shared_pixels(glass) > _GLAZED * smaller:
            return replace(
                detection, box_3d=_laid_on(pane.box_3d, door, camera), behind_glass=False
            )
    return detection


def _laid_on(sheet: Box3D, mask: Mask, camera: Camera) -> Box3D | None:
    """The box around the points at which the rays of `mask` meet the plane of `sheet`."""
    some = tuple(slice(None, None, side // _SAMPLES + 1) for side in mask.pixels.shape)
    rays = np.insert(camera.rays[mask.window][some][mask.pixels[some]], 2, 1, axis=1)
    normal = sheet.rotation[:, sheet.size.argmin()]
    depths = (sheet.centre @ normal) / (rays @ normal)
    near = (depths > 0) & (depths < 2 * sheet.corners[:, 2].max())  # grazing rays go anywhere
    return fit_box(rays[near] * depths[near, None], sheet.rotation[:, 2])
