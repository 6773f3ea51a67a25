"""What one product adds to another."""

from dataclasses import replace

import numpy as np

from ctx_perception.geometry.grids import around
from ctx_perception.results import Box, Detection, GlassInstance, GlassObject, Mask, Result, Scene
from ctx_perception.world.reflections import on_its_pane, without_reflections

_SAME_OBJECT = 0.5  # of a detection's mask that lies on a piece of glass
_OWN_REGION = 0.3  # of a region that lies in a mask, for the two to be one object
_VESSEL_CLASSES = {'cup': 'cup', 'wine glass': 'cup', 'bottle': 'bottle', 'bowl': 'bowl'}
_SAMPLES = 40  # across a mask


def join(result: Result) -> Result:
    """Make glassware one with its detections, and give objects and glass their supporters."""
    detections, glass, inpainted = result.detections, result.glass, result.inpainted
    scene = result.scene
    if detections and glass:
        detections = without_reflections(detections, glass, inpainted)
    if detections and inpainted:
        objects, camera = inpainted.objects, result.frame.camera
        detections = [on_its_pane(_as_vessel(d, objects), objects, camera) for d in detections]
    if scene:
        detections = detections and [
            replace(d, supported_by=supporter(d.mask, scene)) for d in detections
        ]
        glass = glass and replace(glass, instances=[_supported(i, scene) for i in glass.instances])
    result = replace(result, detections=detections, glass=glass)
    if not (glass and inpainted and inpainted.objects):
        return result
    found = {instance.id: instance for instance in glass.instances}
    objects = [
        o._replace(instance=replace(found[o.instance.id], shape=o.shape)) for o in inpainted.objects
    ]
    return with_glass(result, objects)


def _supported(glass: GlassInstance, scene: Scene) -> GlassInstance:
    return replace(glass, supported_by=supporter(glass.mask, scene) or _at_foot(glass.mask, scene))


def same_object(one: Mask, other: Mask) -> bool:
    """Whether most of each mask lies on the other."""
    shared = one.shared_pixels(other)
    return bool(shared) and all(
        shared > _SAME_OBJECT * np.count_nonzero(mask.pixels) for mask in (one, other)
    )


def with_glass(result: Result, objects: list[GlassObject]) -> Result:
    """`result` with these glass objects, and with their instances in place of its own."""
    changed, glass = {o.instance.id: o.instance for o in objects}, result.glass
    return replace(
        result,
        glass=glass and replace(glass, instances=[changed.get(i.id, i) for i in glass.instances]),
        inpainted=result.inpainted and replace(result.inpainted, objects=objects),
    )


def finest_label(detection: Detection, vessel: GlassInstance) -> str:
    """Of one object: a `cup` may be a `wine glass`, and any other class is the detector's."""
    return vessel.label if _VESSEL_CLASSES.get(vessel.label) == detection.label else detection.label


def _as_vessel(detection: Detection, objects: list[GlassObject]) -> Detection:
    """A detection of a vessel takes its outline, its 3D box, and any better class."""
    for found in (o for o in objects if o.instance.kind == 'vessel'):
        if same_object(detection.mask, mask := found.instance.mask):
            named = (
                _VESSEL_CLASSES.get(found.instance.label)
                if detection.label in _VESSEL_CLASSES
                else None
            )
            visible = Box(*map(float, (mask.x, mask.y, *mask.pixels.shape[::-1])))
            return replace(
                detection,
                label=named or detection.label,
                mask=mask,
                visible_box=visible,
                box=Box.between(around(np.array(detection.box.edges), np.array(visible.edges))),
                box_3d=found.box_3d,
            )
    return detection


def supporter(mask: Mask, scene: Scene) -> int:
    """The region that the thing in `mask` rests on, or 0.

    If no region is the thing itself, as with clear glass, it is the region at the thing's foot.
    """
    step, (rows, columns) = max(mask.pixels.shape) // _SAMPLES + 1, mask.window
    ids = _sampled(scene, *(np.arange(s.start, s.stop, step) for s in (rows, columns)))
    inside = np.bincount(ids[mask.pixels[::step, ::step]], minlength=len(scene.regions) + 1)
    own = inside * step**2 > _OWN_REGION * scene.shares * np.prod(_size(scene))
    if inside[own].sum() > 0.5 * inside.sum():
        region = int((inside * own).argmax())
        while region and own[region]:  # its parts may rest on one another
            region = scene.regions[region - 1].supported_by
        return region
    return _at_foot(mask, scene)


def _at_foot(mask: Mask, scene: Scene) -> int:
    """Glass falls back on this too, since its own region has no depth to go by."""
    rows, columns = mask.window
    below = rows.stop + max(mask.pixels.shape) // _SAMPLES + 1
    if below >= _size(scene)[1]:
        return 0
    ids = _sampled(scene, np.array([below]), np.arange(columns.start, columns.stop))
    return int(np.bincount(ids[0]).argmax())


def _size(scene: Scene) -> tuple[int, ...]:
    return scene.size or scene.labels.shape[::-1]


def _sampled(scene: Scene, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The regions at a grid of the frame's pixels, without making `scene.ids`."""
    (width, height), (down, across) = _size(scene), scene.labels.shape
    return scene.labels[(rows * down // height)[:, None], columns * across // width]
