"""Frame folders of simulated glass in real rooms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctx_perception.frame import Camera, to_millimetres
from ctx_perception.io.folders import write_frame
from ctx_perception.io.pictures import write_picture
from ctx_perception.simulation import panes, tabletops
from ctx_perception.simulation.backgrounds import Backgrounds
from ctx_perception.simulation.canvas import Canvas
from ctx_perception.simulation.sensor import Sensor

UNSCORED = 128
_FOCAL = 520.0


def random_scene(
    backgrounds: Backgrounds, camera: Camera, rng: np.random.Generator, *, pane_only: bool = False
) -> Canvas:
    """A staged table, a real surface with glassware, or a room with a pane or a lookalike."""
    kind = rng.random()
    with_pane = pane_only or kind < 0.2
    canvas = backgrounds.canvas(camera, 0.9 if with_pane else 1.5, rng)
    up, surface = tabletops.real_surface(canvas, rng)
    if with_pane:
        kinds = panes.PANES if pane_only else panes.PANES + panes.LOOKALIKES
        panes.draw_pane(canvas, up, str(rng.choice(kinds)), backgrounds, rng)
    elif kind > 0.26:
        if kind > 0.62 or surface.sum() < 2000:
            up, surface = tabletops.stage_table(canvas, backgrounds, rng)
        elif (distance := np.median(canvas.depth[surface])) > 1.5:
            canvas.depth *= rng.uniform(0.6, 2) / distance
        tabletops.lay_table(canvas, up, surface, backgrounds, rng)
    return canvas


def simulate(
    sources: Sequence[Path], out: Path, numbers: range, size: tuple[int, int], *, pane_only: bool
) -> Iterator[str]:
    """Write one frame for each of `numbers`, which seeds it, and yield its name."""
    backgrounds = Backgrounds(sources)
    camera = Camera(*size, _FOCAL, _FOCAL, (size[0] - 1) / 2, (size[1] - 1) / 2)
    for number in numbers:
        rng, name = np.random.default_rng(number), f'{number:06d}'
        canvas = random_scene(backgrounds, camera, rng, pane_only=pane_only)
        layers = {
            'glass': np.where(canvas.ids, 255, UNSCORED * canvas.unlabelled).astype(np.uint8),
            'instances': canvas.ids,
            'true_depth': to_millimetres(canvas.front),
            'elevation': to_millimetres(canvas.elevation),
        }
        for layer, pixels in layers.items():
            write_picture(out / layer / f'{name}.png', pixels)
        write_frame(out, replace(canvas.capture(Sensor.random(rng), rng), name=name))
        yield name
