"""Panes in the world, their occupancy grid, and the saved file."""

import contextlib
import itertools
import json

import cv2
import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from staging import CUP, DOOR, RATE, TABLE, Stage, Thing, pose_at

from ctx_perception.errors import InputError
from ctx_perception.geometry.glass_grid import glass_grid
from ctx_perception.io.world_file import load_world, save_world, to_json


def marked(world):
    """The centres of the cells that are glass."""
    origin, resolution, cells = glass_grid(world)
    assert set(np.unique(cells)) <= {-1, 100}
    return origin + resolution * (np.argwhere(cells == 100)[:, ::-1] + 0.5)


def assert_door_alone(world):
    x, y = marked(world).T
    assert len(world.find('pane')) == 1
    assert abs(x - 2.5).max() < 0.06
    assert (y.min(), y.max()) == pytest.approx((-0.45, 0.45), abs=0.08)


def test_one_bad_key_frame_neither_adds_a_pane_nor_removes_or_moves_one():
    stage = Stage()
    assert not stage.show([DOOR], frames=4).world.objects
    assert not len(marked(stage.show([], frames=RATE).world))
    stage.show([DOOR], frames=RATE + 2)
    assert_door_alone(stage.show([], frames=4).world)
    stage.show([DOOR], frames=4)
    assert_door_alone(stage.show([DOOR._replace(centre=(1.0, 0, 1))], frames=4).world)


def test_a_door_whose_depth_jumps_about_stays_in_place_under_one_id():
    stage, depths = Stage(), itertools.cycle([2.5, 2.52, 2.2, 2.48, 1.0, 2.5, 2.8])
    for _ in range(3 * RATE):
        result = stage.show([DOOR], edit=lambda door: door._replace(centre=(next(depths), 0, 1)))
    assert_door_alone(result.world)
    (glass,) = stage.show([DOOR]).inpainted.objects
    assert glass.instance.track == result.world.objects[0].id == 1


@pytest.mark.parametrize('spoil', [np.zeros_like, lambda rgb: cv2.blur(rgb, (15, 1))])
def test_black_or_blurred_frames_erase_nothing(spoil):
    stage = Stage()
    stage.show([DOOR], frames=RATE)
    assert_door_alone(stage.show([DOOR], frames=RATE, missed=[DOOR], spoil=spoil).world)


@pytest.mark.parametrize(('unrecognised', 'stop'), [(1.75, 2.2), (1.3, 1.5)])
def test_a_door_stays_while_it_fills_the_view_or_its_height_unrecognised(unrecognised, stop):
    stage = Stage()
    for x in [*np.arange(0, stop, 0.08), *[stop] * RATE]:
        missed = [DOOR] * bool(x > unrecognised)
        world = stage.show([DOOR], pose_at(x, pitch=0), missed=missed).world
    assert_door_alone(world)


def test_a_glass_wall_runs_through_the_centres_of_its_panes_however_they_seem_turned():
    stage = Stage()
    panes = [Thing('pane', (3.5, y, 1), (0.01, 0.7, 2), yaw=0.12) for y in np.arange(-2, 2, 0.75)]
    stage.show([Thing('pane', (3.5, 0, 1), (0.01, 4, 2))], pose_at(pitch=0), frames=2)
    x, y = marked(stage.show(panes, pose_at(pitch=0), frames=RATE).world).T
    assert abs(x - 3.5).max() < 0.06 < 3.5 < np.ptp(y)


def test_an_opened_door_clears_within_a_second_and_its_glass_wall_stays():
    stage, wall = Stage(), DOOR._replace(size=(0.01, 2.4, 2))
    sides = [Thing('pane', (2.5, y, 1), (0.01, 0.75, 2)) for y in (-0.825, 0.825)]
    stage.show([wall], frames=RATE + 2)
    _, y = marked(stage.show(sides, frames=RATE * 2 // 3).world).T
    assert (abs(y).min(), abs(y).max()) == pytest.approx((0.45, 1.2), abs=0.08)
    assert len(stage.show([wall], frames=RATE).world.objects) == 1
    assert not len(marked(stage.show([], frames=RATE * 2 // 3).world))


def test_a_door_that_fills_the_view_stays_while_its_rail_does_and_clears_when_that_goes():
    stage, rail = Stage(), Thing('', (2.5, 0, 1.1), (0.04, 0.9, 0.08))
    for x in [*np.arange(0, 1.9, 0.08), *[1.9] * RATE]:
        world = stage.show([DOOR, rail], pose_at(x, pitch=0), missed=[DOOR] * bool(x > 1.5)).world
    assert_door_alone(world)
    _, y = marked(stage.show([], pose_at(1.9, pitch=0), frames=RATE * 2 // 3).world).T
    assert (abs(y) > 0.3).all()


def test_a_glass_wall_beside_the_path_is_mapped_and_a_plane_seen_edge_on_is_not():
    stage = Stage()
    wall, sliver = (
        Thing('pane', (2.5, 0.7, 1), (3, 0.01, 2)),
        Thing('pane', (4, -0.2, 1), (2, 0.01, 2)),
    )
    for x in np.arange(-1, 1.5, 0.05):
        world = stage.show([wall, sliver], pose_at(x, pitch=0)).world
    x, y = marked(world).T
    assert abs(y - 0.7).max() < 0.06
    assert x.min() < 1.1 < 3 < x.max()


def test_a_door_stays_behind_someone_who_stands_before_it():
    stage, blocker = Stage(), Thing('', (1.5, 0, 1), (0.2, 0.8, 2))
    stage.show([DOOR], frames=RATE)
    assert_door_alone(stage.show([DOOR, blocker], frames=RATE).world)


def test_glass_on_a_table_or_overhead_is_not_in_the_grid():
    skylight = Thing('pane', (4, 0, 2.4), (0.01, 1, 0.6))
    things = [skylight, CUP._replace(label='vessel')]
    world = Stage().show(things, pose_at(pitch=0), frames=RATE).world
    assert (len(world.objects), len(marked(world))) == (2, 0)


@pytest.fixture(scope='module')
def world():
    return Stage().show([TABLE, CUP, DOOR], frames=RATE + 2).world


def test_a_saved_world_goes_on_where_it_ended(world, tmp_path):
    save_world(world, file := tmp_path / 'floor 1.json')
    assert to_json(load_world(file)) == json.loads(file.read_text()) == to_json(world)
    stage = Stage(file=file)
    away = stage.show([], pose_at(yaw=180)).world
    assert_door_alone(away)
    assert [o.id for o in away.resting_on(world.surfaces[0].id)] == [world.find('cup')[0].id]
    stage = Stage(file=file)
    again = stage.show([TABLE, CUP, DOOR], frames=RATE).world
    assert [o[:3] for o in again.objects] == [o[:3] for o in world.objects]
    assert not stage.show([TABLE, CUP], frames=RATE).world.find('pane')


def test_it_says_what_it_loaded_or_that_there_was_nothing(world, tmp_path, caplog):
    caplog.set_level('INFO', 'ctx_perception')
    Stage(file=(file := tmp_path / 'floor.json'))
    save_world(world, file)
    Stage(file=file)
    assert caplog.messages == [
        f'world.file: {file} does not exist, so the world starts empty.',
        f'Loaded {file} (objects: 2, panes: 1, surfaces: 1).',
        'It is in odom, so it fits only until odometry restarts. See world.frame.',
    ]


def test_a_stored_world_of_format_1_opens_whole():
    file = ROOT / 'test' / 'stored' / 'world-1.json'
    assert to_json(load_world(file)) == json.loads(file.read_text())
    world = Stage(file=file).show([], pose_at(yaw=180)).world
    assert_door_alone(world)
    assert [o.label for o in world.resting_on(world.find('table')[0].id)] == ['cup']


def test_a_saved_world_waits_for_poses_in_its_own_frame(world, tmp_path, caplog):
    save_world(world, tmp_path / 'world.json')
    stage = Stage(file=tmp_path / 'world.json')
    stage.fixed_frame = 'map'
    held = stage.show([], frames=RATE).world
    assert (held.frame, held.pose_source, len(held.objects)) == ('odom', 'lost', 3)
    assert 'no pose in odom' in caplog.text


def test_saving_replaces_no_other_file(world, tmp_path):
    (file := tmp_path / 'camera.json').write_text('{"fx": 1}')
    with pytest.raises(InputError, match='not a world'):
        save_world(world, file)
    assert file.read_text() == '{"fx": 1}'


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        ({'format': 2}, 'newer release'),
        ({'frame': 'visual_odom'}, 'without poses'),
        ({}, 'more than'),
    ],
)
def test_a_world_that_cannot_be_used_says_why(change, message, world, tmp_path):
    (tmp_path / 'world.json').write_text(json.dumps(to_json(world) | change))
    with pytest.raises(InputError, match=message):
        Stage(file=tmp_path / 'world.json', max_objects=2)


@given(
    st.sampled_from(['id', 'label', 'glass', 'centre', 'size', 'orientation', 'outline', 'pose']),
    st.recursive(st.none() | st.integers(-1, 3) | st.floats() | st.text(max_size=1), st.lists),
)
def test_a_damaged_file_gives_a_world_or_a_message(world, tmp_path, key, value):
    def damage(entry):
        return entry | {key: value} if key in entry else entry

    damaged = json.loads(json.dumps(to_json(world)), object_hook=damage)
    (tmp_path / 'world.json').write_text(json.dumps(damaged))
    with contextlib.suppress(InputError):
        assert len(load_world(tmp_path / 'world.json').objects) == 3
        Stage(file=tmp_path / 'world.json')
