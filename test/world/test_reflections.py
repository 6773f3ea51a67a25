import numpy as np
import pytest

from ctx_perception.frame import Camera
from ctx_perception.geometry.boxes import Box3D
from ctx_perception.results import (
    Box,
    Detection,
    Glass,
    GlassInstance,
    GlassObject,
    Inpainted,
    Mask,
    Source,
)
from ctx_perception.world.reflections import on_its_pane, without_reflections


def test_reflections_go_and_things_behind_a_pane_are_marked():
    def thing(label, x, hidden_by=()):
        box = Box(x, 10, 10, 10)
        mask = Mask(x, 10, np.ones((10, 10), bool))
        return Detection(label, 1, box, box, mask, 1, hidden_by=hidden_by)

    sheets = [
        GlassInstance(number, kind, 1, Mask(x, 0, np.ones((40, 40), bool)), np.zeros((1, 1)))
        for number, kind, x in ((1, 'mirror', 0), (2, 'pane', 40))
    ]
    glass = Glass(sheets, np.zeros((1, 1)), (100, 40))
    source = np.where(glass.mask, Source.GLASS, Source.MEASURED)
    source[:, 20:30] = source[:, 60:70] = Source.MEASURED
    things = [
        thing('reflected', 5),
        thing('before the mirror', 20),
        thing('behind the pane', 45, (0, 3)),
        thing('before the pane', 60),
        thing('beside both', 85),
    ]
    kept = without_reflections(things, glass, Inpainted(None, source, None, []))
    assert [(d.label, d.behind_glass, d.hidden_by) for d in kept] == [
        ('before the mirror', False, ()),
        ('behind the pane', True, (2,)),
        ('before the pane', False, ()),
        ('beside both', False, ()),
    ]


@pytest.mark.parametrize(
    ('label', 'foot', 'depth'),
    [('door', 90, 2), ('door', 70, 6), ('sofa', 90, 6)],
    ids=['its own door', 'a door further down the corridor', 'no door'],
)
def test_a_glass_door_lies_on_its_pane(label, foot, depth):
    upright = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
    camera, mask = Camera(100, 100, 100, 100, 50, 50), Mask(30, 10, np.ones((80, 40), bool))
    pane = GlassInstance(1, 'pane', 1, mask, np.zeros((1, 1)))
    sheet, beyond = (
        Box3D(np.array([0, 0, z]), np.array([0.8, 0.01, 1.6]), upright) for z in (2, 6)
    )
    box, shown = Box(30, 10, 40, foot - 10), Mask(30, 10, mask.pixels[: foot - 10])
    found = Detection(label, 1, box, box, shown, 1, beyond, behind_glass=True)
    placed = on_its_pane(found, [GlassObject(pane, sheet, 1)], camera)
    assert placed.box_3d.centre[2] == pytest.approx(depth)
    assert placed.box_3d.size == pytest.approx(sheet.size, abs=0.15)
    assert placed.behind_glass == (depth > 2)


def test_shared_pixels_equal_those_of_the_full_masks():
    rng = np.random.default_rng(0)
    for _ in range(200):
        one, other = (
            Mask(*rng.integers(0, 12, 2), rng.random(rng.integers(1, 9, 2)) < 0.7) for _ in 'ab'
        )
        assert one.shared_pixels(other) == (one.full((20, 20)) & other.full((20, 20))).sum()
