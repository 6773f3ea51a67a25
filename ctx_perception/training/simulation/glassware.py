"""Tables of glassware and opaque lookalikes, with the truth about each thing on them."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ctx_perception.frame import Camera
from ctx_perception.training.simulation import shapes, tabletops
from ctx_perception.training.simulation.backgrounds import Backgrounds
from ctx_perception.training.simulation.canvas import Canvas
from ctx_perception.training.simulation.numerics import (
    level_axes,
    log_uniform,
    smooth_noise,
    vector,
)
from ctx_perception.training.simulation.tracer import Material
from ctx_perception.training.simulation.vessels import (
    Lighting,
    Vessel,
    cast_shadows,
    draw_vessel,
    glass_material,
    opaque_material,
    resting_pose,
)

MAY_BE_GLASSWARE = re.compile(
    'glass|bottle|vase|jar|cup|bowl|container|candle|decanter|pitcher|jug|chandelier|soap|shaker'
    '|unknown|coffee|blender|plastic|dispenser|perfume|flask|tube'
)
_LABELS = {
    'tumbler': 'cup', 'pint': 'cup', 'mug': 'cup', 'bottle': 'bottle', 'wine bottle': 'bottle',
    'goblet': 'wine glass', 'wine glass': 'wine glass', 'cocktail': 'wine glass', 'bowl': 'bowl',
    'basin': 'bowl',
}  # fmt: skip
_LOW = ('block', 'box', 'bowl', 'dish', 'lid', 'basin')
_LYING = {'tube': 0.8, 'pipette': 1, 'bottle': 0.25} | dict.fromkeys(_LOW, 0) | {'block': 0.1}


@dataclass(frozen=True)
class Mix:
    """What tables hold and how they are seen.

    Attributes:
        kinds: how often each shape comes.
        pixels: the range of a typical object's size.
        crowding: scales the number of objects.
        pitch: the range of degrees by which the camera looks down on a staged table.
        staged: the share of tables that are staged, and not a surface in the photograph.
    """

    kinds: dict[str, float]
    pixels: tuple[float, float] = (65, 210)
    crowding: float = 1.0
    pitch: tuple[float, float] = (10, 80)
    staged: float = 0.65


HOUSEHOLD = Mix(
    {
        'tumbler': 2.5, 'pint': 1.2, 'canister': 1.5, 'jar': 1.3, 'bottle': 2.5, 'wine bottle': 1,
        'goblet': 0.6, 'wine glass': 2, 'flask': 0.6, 'bowl': 1.5, 'jug': 0.9, 'lid': 0.5,
        'box': 0.9, 'funnel': 0.3, 'tube': 0.7, 'block': 1.4, 'vase': 0.6,
    }
)  # fmt: skip
LABWARE = Mix(
    {
        'dish': 2.5, 'tube': 3, 'pipette': 1, 'canister': 3, 'tumbler': 2.5, 'funnel': 1,
        'flask': 1, 'bottle': 1.2, 'jar': 0.8, 'block': 1.5, 'box': 0.5,
    },
    pixels=(52, 140), crowding=1.3, pitch=(18, 88), staged=0.9,
)  # fmt: skip
CROWDED = replace(HOUSEHOLD, pixels=(55, 120), crowding=2.2, pitch=(18, 60), staged=0.9)
DISTANT = replace(HOUSEHOLD, pixels=(38, 70), crowding=0.5, pitch=(5, 40), staged=0.15)
TRAINING = {0.42: HOUSEHOLD, 0.27: LABWARE, 0.1: CROWDED, 0.21: DISTANT}  # by their shares
UNSEEN = Mix({'mug': 1, 'basin': 1, 'carafe': 1, 'cocktail': 1, 'barrel': 1})  # never trained on


@dataclass(eq=False)
class Table:
    """A scene. `ids` numbers the things drawn in it from 1, in the order of their `records`."""

    canvas: Canvas
    up: np.ndarray
    ids: np.ndarray
    records: list[dict[str, Any]] = field(default_factory=list)

    def add(self, drawn: np.ndarray, record: dict[str, Any]) -> None:
        """Record a thing that has been drawn over the boolean mask `drawn`."""
        if drawn.any() and len(self.records) < 255:
            self.records.append(record)
            self.ids[drawn] = len(self.records)


def glassware_scene(
    backgrounds: Backgrounds, camera: Camera, rng: np.random.Generator, mix: Mix | None = None
) -> Table:
    """A table of `mix`. By default it is of any training mix, or a room as it is."""
    bare = mix is None and rng.random() < 0.1
    mix = mix or TRAINING[float(rng.choice(list(TRAINING), p=list(TRAINING)))]
    staged = not bare and rng.random() < mix.staged
    for _ in range(1 if bare or staged else 4):
        canvas = backgrounds.canvas(camera, 1.4 if staged else 1.1, rng)
        up, surface = tabletops.real_surface(canvas, rng)
        if surface.sum() > 2000:
            break
    if staged or not (bare or surface.sum() > 2000):
        up, top = tabletops.stage_table(canvas, backgrounds, mix.pitch, rng, varied=True)
        surface = tabletops.inner_part(top)
    elif not bare and (distance := np.median(canvas.depth[surface])) > 1.5:
        canvas.depth *= rng.uniform(0.6, 2) / distance
    table = Table(canvas, up, np.zeros_like(canvas.ids))
    if not bare and surface.any():
        _lay(table, surface, backgrounds, mix, rng)
    return table


def _lay(
    table: Table, surface: np.ndarray, backgrounds: Backgrounds, mix: Mix, rng: np.random.Generator
) -> None:
    """Put glassware, its opaque twins and real clutter on `surface`."""
    canvas, spots = table.canvas, np.argwhere(surface)
    spots = spots[spots[:, 0] >= min(0.2 * len(surface), spots[-1, 0])]  # with room above them
    points = canvas.rays * canvas.depth[..., None]
    pixels = log_uniform(rng, *mix.pixels)
    distance = float(np.median(canvas.depth[surface]))
    count = int(min(mix.crowding * rng.uniform(250, 1100) / pixels, 2 + len(spots) / 1500)) + 1
    share_of_glass = float(rng.choice([0, 0.5, 0.85], p=[0.06, 0.47, 0.47]))
    placed: list[tuple[str, Vessel]] = []
    for y, x in rng.choice(spots, count):
        typical = pixels / canvas.camera.fx * distance**0.3 * points[y, x, 2] ** 0.7
        size = min(typical * log_uniform(rng, 0.6, 1.5), 0.45 * points[y, x, 2])
        kind = str(rng.choice(list(mix.kinds), p=_shares(mix.kinds)))
        label, glass = backgrounds.picture((48, 48), rng), rng.random() < share_of_glass
        group = _group(kind, points[y, x], table.up, size, label, rng, glass=glass)
        if not any(_collide(new, old) for _, new in group for _, old in placed):
            placed += group
    for y, x in rng.choice(spots, rng.integers(0, 5) if backgrounds.props else 0):
        prop = backgrounds.props[rng.integers(len(backgrounds.props))]
        scale = min(pixels * rng.uniform(0.5, 1.3) / max(prop.mask.shape), 1.6)
        centre, drawn = np.array([x, y - 0.4 * scale * len(prop.mask)]), np.zeros_like(surface)
        window, mask, relief = prop.paste(canvas.rgb, centre, scale)
        canvas.cover(mask, np.fmin(relief * points[y, x, 2], 0.99 * canvas.depth[window]), window)
        drawn[window] = mask
        table.add(drawn, {'glass': False})
    lighting = Lighting.random(canvas, table.up, backgrounds.picture((96, 64), rng), rng)
    cast_shadows(canvas, [vessel for _, vessel in placed], lighting)
    for kind, vessel in sorted(placed, key=lambda pair: _drawing_order(*pair)):
        drawn = draw_vessel(canvas, vessel, lighting)
        table.add(drawn, _record(kind, vessel, canvas.camera))
        shiny = vessel.material.metal or vessel.material.bands[-1, 2:5].max() < 0.05
        if not vessel.glass and rng.random() < (0.6 if shiny else 0.08):
            canvas.unreadable |= drawn & (smooth_noise(rng, drawn.shape, 14) > rng.uniform(-2, 0.8))


def _shares(weights: dict[str, float]) -> np.ndarray:
    return np.array(list(weights.values())) / sum(weights.values())


def _record(kind: str, vessel: Vessel, camera: Camera) -> dict[str, Any]:
    """Its class and solid. The ends of its axis are given lower first; lengths are in metres."""
    if not vessel.glass:
        return {'glass': False}
    shape, pose = vessel.shape, vessel.pose
    ends = pose.origin + np.outer([0, shape.height], pose.axes[1])
    rise = float(np.dot(pose.axes[1], pose.up))
    order = slice(None, None, -1 if rise < -0.5 else 1)
    return {
        'glass': True,
        'label': _LABELS.get(kind, 'other'),
        'ends': ends[order].tolist(),
        'pixels': camera.project(ends)[order].tolist(),
        'elevations': (ends @ pose.up - pose.ground)[order].tolist(),
        'radii': shapes.mean_radii(shape)[order].tolist(),
        'open': [False, bool(shape.ceiling > shape.height and not _capped(vessel.material))][order],
        'lying': abs(rise) < 0.5,
        'box': kind in ('block', 'box', 'bowl') and shape.squareness > 0,
    }


def _capped(material: Material) -> bool:
    return bool(((material.bands[:, 0] < 1) & (material.bands[:, 1] > 1)).any())


def _drawing_order(kind: str, vessel: Vessel) -> tuple[bool, float]:
    """Racks first, then the farthest."""
    up, centre = np.array(vessel.pose.up), vessel.outline().mean(0)
    return kind != 'rack', -round(float(np.linalg.norm(centre - up * (centre @ up))), 4)


def _collide(one: Vessel, other: Vessel) -> bool:
    gap = np.linalg.norm(one.outline().mean(0) - other.outline().mean(0))
    return bool(gap < 0.95 * (one.shape.radius + other.shape.radius))


def _group(
    kind: str,
    foot: np.ndarray,
    up: np.ndarray,
    size: float,
    label: np.ndarray,
    rng: np.random.Generator,
    *,
    glass: bool,
) -> list[tuple[str, Vessel]]:
    """One vessel, or a row of them that may stand in a rack, or a stack."""
    shape = shapes.random_shape(kind, size * (0.7 if kind in _LOW else 1), rng)
    material = opaque_material(label, rng)
    if glass:
        shape, material = _filled(kind, shape, glass_material(kind, label, rng), rng)
    lying, yaw = rng.random() < _LYING.get(kind, 0.12), rng.uniform(0, 7)
    posture = 'lying' if lying else 'inverted' if rng.random() < 0.1 else 'upright'
    count = 1 if lying else int(rng.choice([1, 2, 3, 4], p=[0.68, 0.22, 0.07, 0.03]))
    step = level_axes(up, yaw)[0] * (shape.radius + shape.handle) * rng.uniform(2, 2.5)
    if kind in ('tumbler', 'pint', 'bowl', 'dish', 'box') and rng.random() < 0.2:
        step = up * shape.height * (1 if kind in ('dish', 'box') else rng.uniform(0.2, 0.35))
    feet, group = foot + np.outer(np.arange(count), step), []
    racked = (
        not (lying or kind in _LOW or step @ up > 1e-6) and shape.radius * count < 0.15 * foot[2]
    )
    if racked and rng.random() < 0.3 - 0.24 * (count < 2):
        rack = shapes.plain_shape('block', shape.radius * rng.uniform(3, 4) * count, rng)
        height = min(rack.height, shape.radius * rng.uniform(0.3, 1.4))
        squareness = rng.uniform(0.2, 1)
        rack = rack._replace(height=height, floor=1.0, squareness=squareness, flatness=float(count))
        pose = resting_pose(rack, feet.mean(0), up, yaw=yaw)
        group.append(('rack', Vessel(rack, opaque_material(label, rng), pose, glass=False)))
        feet = feet + up * height * 0.9
    for place in feet:
        pose = resting_pose(shape, place, up, posture, yaw)._replace(ground=float(foot @ up))
        group.append((kind, Vessel(shape, material, pose, glass)))
    return group


def _filled(
    kind: str, shape: shapes.Shape, material: Material, rng: np.random.Generator
) -> tuple[shapes.Shape, Material]:
    """Perhaps with a drink in it, and for a bottle or jar a printed label."""
    if kind not in _LOW and rng.random() < 0.14:
        shape = shape._replace(floor=max(shape.floor, shape.height * rng.uniform(0.3, 0.85)))
        tint = np.sort(rng.uniform(0, 1, 3)) * log_uniform(rng, 0.1, 2.5)
        material = material._replace(absorption=vector(tint), refraction=1.35)
    if kind in ('bottle', 'wine bottle', 'jar') and rng.random() < 0.2:
        start = rng.uniform(0.15, 0.4)
        material.bands[-1] = start, start + rng.uniform(0.15, 0.35), *np.ones(6)
    return shape, material
