"""The depth of one piece of glass: a cardboard cut-out, a rounded body or a pane."""

from dataclasses import dataclass

import cv2
import numpy as np

from ctx_perception.depth.support import Surroundings
from ctx_perception.frame import Frame, resize_nearest
from ctx_perception.geometry.planes import fit_plane, normal_and_distance, plane_through
from ctx_perception.results import GlassInstance

_CELLS = 2500  # at most, in the grid on which an instance is placed
_MARGIN = 0.003  # metres toward the camera: a point behind glass would mark it as free space
_NEAREST = 0.05  # metres


@dataclass(frozen=True, eq=False)
class Silhouette:
    """An instance on a coarse grid over its window. `rays` are (rows, columns, 3), with z 1."""

    inside: np.ndarray
    rays: np.ndarray
    readings: np.ndarray
    elevation: np.ndarray

    @classmethod
    def of(cls, instance: GlassInstance, frame: Frame) -> 'Silhouette':
        """Sample `frame` under `instance`."""
        mask = instance.mask
        shrink = min(1.0, np.sqrt(_CELLS / mask.pixels.size))
        width, height = (max(round(side * shrink), 1) for side in mask.pixels.shape[::-1])
        grid = width, height
        rays = np.ones((height, width, 3), np.float32)
        rays[..., :2] = cv2.resize(frame.camera.rays[mask.window], grid)
        inside = resize_nearest(mask.pixels.view(np.uint8), grid) > 0
        return cls(
            inside if inside.any() else ~inside,
            rays,
            resize_nearest(frame.depth[mask.window], grid),
            cv2.resize(instance.elevation, grid),
        )

    def foot(self, up: np.ndarray) -> np.ndarray:
        """The ray to the lowest point of the outline."""
        rays = self.rays[self.inside]
        slopes = rays @ up / np.sqrt((rays * rays).sum(1))
        return rays[slopes <= slopes.min() + 0.03 * np.ptp(slopes)].mean(0)


@dataclass(frozen=True, eq=False)
class Placement:
    """Inverse depth over a silhouette's grid, how sure it is (0 to 1), and what it stands on."""

    inverse_depth: np.ndarray
    confidence: float
    support: np.ndarray | None = None


def place(
    instance: GlassInstance, shape: Silhouette, frame: Frame, scene: Surroundings, method: str
) -> Placement | None:
    """The best-anchored depth for an instance, or None where nothing anchors it."""
    foot = shape.foot(scene.up)
    reach = 0.6 * min(instance.mask.pixels.shape) + 0.015 * frame.camera.width
    found = scene.support(frame.camera.project(foot[None])[0], foot, reach)
    if found and found[0] @ foot <= 0:
        found = None
    if instance.kind == 'pane' and method != 'cardboard':
        framed = _framed_pane(instance, shape, frame, scene)
        # The rim of a pane without a frame is the room behind it, which its foot gives away.
        if framed and not (found and scene.is_floor(found[0]) and _beyond(framed, shape, found[0] @ foot)):
            return framed
    if found is None:
        return _unsupported(instance, shape, scene)
    support, share = found
    if method == 'cardboard' or np.isnan(instance.elevation).any():
        inverse = cardboard(shape, support)
    elif instance.kind == 'pane':
        inverse = _standing_pane(instance, shape, frame, support)
    else:
        inverse = _body(shape, support)
    return Placement(inverse, min(1.0, 0.4 + share), support)


def _beyond(placement: Placement, shape: Silhouette, inverse_depth: float) -> bool:
    """Whether all of a pane is farther away than `inverse_depth`."""
    return bool(placement.inverse_depth[shape.inside].max() < 0.9 * inverse_depth)


def cardboard(shape: Silhouette, support: np.ndarray) -> np.ndarray:
    """Section 4.2.4: a cut-out that stands on `support` at its foot and faces the camera."""
    up, _ = normal_and_distance(support)
    foot = shape.foot(up)
    contact = foot / (support @ foot)
    inverse = shape.rays @ plane_through(contact, contact - up * (contact @ up) + 1e-6)
    # Seen from straight above, an upright sheet is edge on and would run into the lens.
    return np.clip(inverse, shape.rays @ support, 2 / contact[2])


def _body(shape: Silhouette, support: np.ndarray) -> np.ndarray:
    """Lift each pixel off the support by its elevation, then heed the readings that agree."""
    _, camera_height = normal_and_distance(support)
    ground = shape.rays @ support
    lift = np.maximum(shape.elevation, 0) / camera_height
    inverse = ground + lift
    seen = 1 / shape.readings - ground
    # A reading that went through the glass lies on the support or beyond, and is no evidence.
    trusted = shape.inside & (seen > np.maximum(0.6 * lift, 0.04 * inverse)) & (seen < 1.7 * lift)
    if (count := trusted.sum()) > 4:
        belief = count / (count + 0.05 * shape.inside.sum())
        inverse = ground + lift * (1 + belief * (np.median(seen[trusted] / lift[trusted]) - 1))
    # No vessel is much deeper than it is wide or tall.
    typical = max(float(np.median(inverse[shape.inside])), 1e-2)
    extent = float(np.abs(shape.rays[-1, -1] - shape.rays[0, 0]).sum()) + 0.02
    depth = 1 / np.clip(inverse, typical / (1 + 0.6 * extent), typical * (1 + extent))
    return 1 / np.maximum(depth - _MARGIN, _NEAREST)


def _standing_pane(instance: GlassInstance, shape: Silhouette, frame: Frame, support: np.ndarray) -> np.ndarray:
    """An upright plane through the line along which the pane's lower edge meets the floor."""
    up, _ = normal_and_distance(support)
    pixels = instance.mask.pixels
    columns = np.flatnonzero(pixels.any(0))
    columns = columns[len(columns) // 8 : len(columns) - len(columns) // 8]
    rows = len(pixels) - 1 - pixels[::-1, columns].argmax(0)
    edge = np.column_stack([frame.camera.rays[instance.mask.window][rows, columns], np.ones(len(rows))])
    edge = edge[edge @ support > 0.05]
    if len(edge) < 4:
        return cardboard(shape, support)
    contacts = edge / (edge @ support)[:, None]
    left, right = (np.median(half, 0) for half in np.array_split(contacts, 2))
    return shape.rays @ plane_through(left, np.cross(right - left, up) + 1e-9)


def _framed_pane(
    instance: GlassInstance, shape: Silhouette, frame: Frame, scene: Surroundings
) -> Placement | None:
    """The plane that holds the most of the pane's rim and hides the least of it."""
    rim = _rim(instance, frame)
    if len(rim) < 12:
        return None
    triples = rim[np.random.default_rng(0).integers(len(rim), size=(3, 96))]
    upright = np.cross(triples[1] - triples[0], scene.up)
    free = np.cross(triples[1] - triples[0], triples[2] - triples[0])
    normals = np.where(np.arange(96)[:, None] % 3 > 0, upright, free)
    planes = normals / ((normals * triples[0]).sum(1, keepdims=True) + 1e-12)
    offsets = rim @ planes.T - 1  # above 0: the reading is behind the plane
    on = np.abs(offsets) < 0.02
    middle = shape.rays[shape.inside].mean(0)
    tilt = np.abs(planes @ scene.up) / (np.linalg.norm(planes, axis=1) + 1e-12)
    corners = shape.rays[[0, 0, -1, -1], [0, -1, 0, -1]]
    possible = ((tilt < 0.25) | (tilt > 0.95)) & (
        (corners @ planes.T).min(0) > 0.2 * (planes @ middle)
    )
    merit = np.where(possible, on.mean(0) - 0.7 * (offsets < -0.02).mean(0), -1)
    best = int(merit.argmax())
    if merit[best] < 0.15:
        return None
    plane = fit_plane(rim[on[:, best]], planes[best])
    return Placement(shape.rays @ plane, float(min(1, 0.3 + on[:, best].mean())))


def _rim(instance: GlassInstance, frame: Frame) -> np.ndarray:
    """(N, 3): at places along a mask's outline, the nearest reading close by."""
    mask, (width, height) = instance.mask, frame.camera.size
    contours, _ = cv2.findContours(
        mask.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
    )
    outline = np.vstack(contours)[:, 0] + (mask.x, mask.y)
    outline = outline[:: len(outline) // 150 + 1]
    steps = np.arange(-8, 9, 2) * max(width // 640, 1)
    x = np.clip(outline[:, :1] + np.tile(steps, len(steps)), 0, width - 1)
    y = np.clip(outline[:, 1:] + np.repeat(steps, len(steps)), 0, height - 1)
    depth = np.nan_to_num(frame.depth[y, x], nan=np.inf, posinf=np.inf)
    pick = np.arange(len(outline)), np.argpartition(depth, 4, axis=1)[:, 4]
    z, rays = depth[pick], frame.camera.rays[y[pick], x[pick]]
    seen = np.isfinite(z)
    return np.column_stack([rays[seen] * z[seen, None], z[seen]]).astype(np.float64)


def _unsupported(
    instance: GlassInstance, shape: Silhouette, scene: Surroundings
) -> Placement | None:
    """With no support in view: as near as the nearest readings on or beside the glass."""
    readings = shape.readings[shape.inside & np.isfinite(shape.readings)]
    nearest = [
        np.sort(depths)[len(depths) // 20]
        for depths in (readings, scene.around(instance.mask)[:, 2])
        if len(depths) > 3
    ]
    if not nearest:
        return None
    width = float(np.ptp(shape.rays[..., 0])) * (instance.kind == 'vessel')
    return Placement(np.full(shape.inside.shape, (1 + min(width, 0.3)) / min(nearest)), 0.2)
