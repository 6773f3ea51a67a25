"""Depth images of random rooms of boxes and cylinders, from any robot's point of view.

The world has y up, in metres.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from ctx_perception.frame import Camera, Frame
from ctx_perception.training.simulation.numerics import log_uniform
from ctx_perception.training.simulation.room import cast_rays
from ctx_perception.training.simulation.sensor import Sensor

_YAWS = np.arange(6) * 30  # degrees; a cylinder is a thin box at each
_CLEAR = 1  # a block's material: it gives no reading


class _Room:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.blocks: list[list[list[float]]] = [[] for _ in _YAWS]
        self.near, self.far = -rng.uniform(0.4, 3, 2), rng.uniform(0.4, 4, 2)
        self.add((0, -1, 0), (30, 1, 30))
        self.add((0, rng.uniform(2.3, 3.5), 0), (30, 1, 30))
        for x, z in (self.near - 0.1, self.far + 0.1):
            self.add((x, 0, 0), (0.2, 4, 30))
            self.add((0, 0, z), (30, 4, 0.2))

    def add(self, foot: tuple, size: tuple, yaw: int = 0, material: int = 0) -> None:
        centre = Rotation.from_euler('y', _YAWS[yaw], degrees=True).apply(foot)
        half = np.multiply(size, (0.5, 0, 0.5))
        self.blocks[yaw].append([*centre - half, *centre + half + (0, size[1], 0), material, 0])

    def table(self, x: float, z: float, half: np.ndarray, top: float) -> None:
        self.add((x, top - 0.03, z), (2 * half[0], 0.03, 2 * half[1]))
        for a, b in 0.9 * half * [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
            self.add((x + a, 0, z + b), (0.05, top - 0.03, 0.05))

    def things(self, top: float, reach: np.ndarray, count: int) -> None:
        rng, clear = self.rng, float(self.rng.choice([0, 0, 0.4, 1]))
        for x, z in reach * rng.uniform(-1, 1, (count, 2)):
            width, material = log_uniform(rng, 0.04, 0.25), _CLEAR * (rng.random() < clear)
            height = min(width * log_uniform(rng, 0.3, 3), 0.35)
            if rng.random() < 0.5:
                size = width, height, width * rng.uniform(0.4, 1.3)
                self.add((x, top, z), size, int(rng.integers(len(_YAWS))), material)
            else:
                for yaw in range(len(_YAWS)):
                    self.add((x, top, z), (0.6 * width, height, 0.16 * width), yaw, material)

    def furnish(self, count: int) -> None:
        """Cupboards, tables and hanging things, along the walls."""
        rng = self.rng
        for _ in range(count):
            place, axis = rng.uniform(self.near, self.far), rng.integers(2)
            place[axis] = (self.near, self.far)[rng.integers(2)][axis]
            half, kind = rng.uniform(0.15, 0.7, 2), rng.random()
            if kind < 0.25:
                self.table(place[0], place[1], half, rng.uniform(0.4, 1))
            elif kind < 0.65:
                self.add((place[0], 0, place[1]), (2 * half[0], rng.uniform(0.3, 2.1), 2 * half[1]))
            else:
                half[axis] = log_uniform(rng, 0.01, 0.35)
                size = 2 * half[0], log_uniform(rng, 0.03, 1), 2 * half[1]
                self.add((place[0], rng.uniform(0.7, 1.8), place[1]), size, 0, int(kind > 0.9))

    def depth(self, eye: np.ndarray, headings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along each heading, and whether it ends on something clear."""
        depth, clear = np.full(len(headings), np.inf, np.float32), np.zeros(len(headings), bool)
        for yaw, blocks in zip(_YAWS, map(np.array, self.blocks), strict=True):
            if len(blocks):
                turn = Rotation.from_euler('y', yaw, degrees=True).as_matrix()
                hits = cast_rays(blocks, turn @ eye, headings @ turn.T, eye)
                nearer = hits[:, 0] < depth
                depth[nearer] = hits[nearer, 0]
                clear[nearer] = blocks[hits[nearer, 1].astype(int), 6] == _CLEAR
        return depth, clear


def interior(rng: np.random.Generator, pitch: float | None = None) -> tuple[Frame, np.ndarray]:
    """A grey 160x120 frame, and its up. With `pitch`, in degrees, it looks down on a table."""
    room, tabletop = _Room(rng), pitch is not None
    pitch = float(np.clip(rng.normal(10, 15), -25, 60)) if pitch is None else pitch
    angles = rng.uniform(0, 360), -pitch, rng.normal(0, 4 if pitch < 70 else 30)
    if rng.random() < 0.4:  # squarely at a wall
        angles = 90 * rng.integers(4) + rng.normal(0, 4), *angles[1:]
    axes = Rotation.from_euler('YXZ', angles, degrees=True).as_matrix() * (1, -1, -1)
    room.furnish(int(rng.integers(10)))
    if tabletop:
        half, top = rng.uniform(0.25, 1, 2), rng.uniform(0.6, 0.95)
        distance = log_uniform(rng, 0.35, 1.6)
        room.table(0, 0, half, top)
        room.things(top, np.minimum(0.9 * half, 0.45 * distance), int(rng.integers(1, 10)))
        eye = np.array([0, top + rng.uniform(0.03, 0.2), 0]) - distance * axes[:, 2]
    else:
        room.things(0, room.far, int(rng.integers(4)))
        x, z = 0.5 * rng.uniform(room.near, room.far)
        eye = np.array([x, log_uniform(rng, 0.2, 1.8), z])
        if rng.random() < 0.3:  # close to whatever is ahead
            ahead = axes[:, 2] * (1, 0, 1) / np.hypot(axes[0, 2], axes[2, 2])
            eye += ahead * max(room.depth(eye, ahead[None])[0][0] - log_uniform(rng, 0.35, 1.2), 0)
    focal = rng.uniform(85, 175)
    camera, grey = Camera(160, 120, focal, focal, 79.5, 59.5), np.full((120, 160, 3), 128, np.uint8)
    rays = np.dstack([camera.rays, np.ones((120, 160))]).reshape(-1, 3)
    depth, clear = (layer.reshape(120, 160) for layer in room.depth(eye, rays @ axes.T))
    if rng.random() < 0.8:
        sensor = Sensor(rng.uniform(-8, 8), log_uniform(rng, 2e-4, 4e-3), 2, 3.5, 0.3, 0.3, 0)
        depth = sensor.measure(depth, grey, rng)
    depth[clear | (depth > log_uniform(rng, 2.5, 15))] = np.nan
    return Frame(grey, depth, camera), axes[1].copy()
