from dataclasses import replace

import cv2
import drivers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ctx_perception.classic.crf.graph import slic
from ctx_perception.errors import InputError
from ctx_perception.frame import Camera, Frame, to_millimetres
from ctx_perception.geometry.boxes import Box3D, fit_box, without_strays
from ctx_perception.geometry.cloud import coordinates, make_cloud
from ctx_perception.geometry.grids import enlarge
from ctx_perception.geometry.planes import major_planes
from ctx_perception.geometry.registration import register
from ctx_perception.geometry.surface import Surface
from ctx_perception.io.decode.transforms import pose_matrix

SMALL = drivers.VGA.resized(160, 120)


def plane_depth(camera, plane):
    with np.errstate(divide='ignore'):
        depth = 1 / (camera.rays @ plane[:2] + plane[2])
    return np.where(depth > 0, depth, np.inf).astype(np.float32)


def test_the_cloud_equals_numpy_with_every_kind_of_missing_depth():
    rng = np.random.default_rng(0)
    rgb, depth = rng.integers(0, 256, (120, 160, 3), np.uint8), rng.uniform(0.5, 5, (120, 160))
    depth[0, :4] = np.nan, np.inf, -np.inf, 0
    frame = Frame(rgb, depth, SMALL)
    cloud = make_cloud(frame.depth, frame.rgb, SMALL)
    depth[0, :4] = np.nan
    rows, columns = np.indices(depth.shape)
    expected = (
        np.dstack([columns, rows, np.ones_like(depth)])
        @ np.linalg.inv(SMALL.matrix).T
        * depth[..., None]
    )
    np.testing.assert_allclose(coordinates(cloud), expected, atol=1e-5)
    np.testing.assert_array_equal(
        cloud[..., None].view(np.uint8)[..., 12:], np.pad(rgb[..., ::-1], ((0, 0), (0, 0), (0, 1)))
    )


def test_millimetres_survive_the_round_trip():
    every = np.arange(65535, dtype=np.uint16).reshape(255, 257)
    frame = Frame(np.zeros((255, 257, 3), np.uint8), every, Camera(257, 255, 200, 200, 128, 128))
    np.testing.assert_array_equal(to_millimetres(frame.depth), every)
    assert not to_millimetres(np.array([[np.inf, np.nan, 70]], np.float32)).any()


@pytest.mark.parametrize(
    ('change', 'complaint'),
    [
        ({'rgb': np.zeros((120, 160, 3))}, 'uint8'),
        ({'depth': np.ones((60, 80))}, 'sizes disagree'),
        ({'depth': np.ones((120, 160), int)}, 'uint16 millimetres'),
        ({'camera': drivers.VGA}, 'sizes disagree'),
    ],
)
def test_a_wrong_frame_is_refused(change, complaint):
    with pytest.raises(InputError, match=complaint):
        replace(Frame(*drivers.view(SMALL), SMALL), **change)


@pytest.mark.parametrize(('pitch', 'roll'), [(5, 0), (30, 12), (55, -10)])
def test_normals_planes_and_up_of_a_floor_and_two_walls(pitch, roll):
    turn = Rotation.from_euler('yxz', [25, pitch, roll], degrees=True).as_matrix()
    planes = np.array([[0, 1, 0], [0, 0, 1 / 1.6], [-1 / 1.3, 0, 0]]) @ turn.T
    depths = np.array([plane_depth(SMALL, plane) for plane in planes])
    surface = Surface.of(Frame(np.zeros((120, 160, 3), np.uint8), depths.min(0), SMALL), SMALL.size)
    normals = -planes / np.linalg.norm(planes, axis=1, keepdims=True)
    assert ((surface.normals * normals[depths.argmin(0)]).sum(2) > 0.999).mean() > 0.88
    assert surface.up @ normals[0] > 0.999
    found = major_planes(surface.points)
    for plane in planes[np.bincount(depths.argmin(0).ravel(), minlength=3) > 1000]:
        assert np.abs(found - plane).max(1).min() < 0.015


def test_registration_equals_the_view_from_the_other_camera():
    source = Camera(320, 288, 252, 252, 165, 140)
    target = replace(drivers.VGA, distortion=(0.1, -0.18, 0, 0, 0))
    pose = pose_matrix((0.03, 0.002, -0.004), Rotation.from_rotvec((0.1, 0.01, -0.02)))
    there = pose[:3, :3].T @ drivers.WALL / (1 - drivers.WALL @ pose[:3, 3])
    registered = register(plane_depth(source, there), source, target, pose)
    seen = np.isfinite(registered)
    assert seen.mean() > 0.9
    assert not np.isnan(registered).any()
    np.testing.assert_allclose(registered[seen], plane_depth(target, drivers.WALL)[seen], rtol=2e-3)


@given(st.lists(st.floats(-3.1, 3.1), min_size=3, max_size=3))
def test_a_box_is_recovered_from_its_corners(angles):
    turn = Rotation.from_euler('xyz', angles).as_matrix()
    box = fit_box(
        Box3D(np.array([0.1, 0.2, 2]), np.array([0.5, 0.2, 0.9]), turn).corners, turn[:, 2]
    )
    assert [*box.centre, *box.size] == pytest.approx([0.1, 0.2, 2, 0.5, 0.2, 0.9], abs=1e-3)
    assert Rotation.from_quat(box.quaternion).as_matrix() == pytest.approx(box.rotation, abs=1e-4)
    assert np.abs(box.rotation.T @ turn) == pytest.approx(np.eye(3), abs=1e-3)


def test_enlarging_a_window_equals_resizing_all():
    grid, window = np.random.default_rng(0).random((12, 16), np.float32), np.s_[0:70, 33:160]
    np.testing.assert_allclose(
        enlarge(grid, (160, 120), window), cv2.resize(grid, (160, 120))[window], atol=0.03
    )


def test_superpixels_are_connected_keep_to_the_mask_and_follow_edges():
    disc = cv2.circle(np.zeros((90, 120), np.uint8), (60, 44), 23, 1, -1)
    lab = (np.random.default_rng(0).integers(0, 6, (90, 120, 3)) + 100 * disc[..., None]).astype(
        np.uint8
    )
    mask = np.ones_like(disc)
    mask[:, :17] = 0
    labels = slic(lab, mask, 10)
    np.testing.assert_array_equal(labels >= 0, mask)
    pieces = [labels == number for number in range(labels.max() + 1)]
    assert 70 < len(pieces) < 130
    assert all(cv2.connectedComponents(p.view(np.uint8), connectivity=4)[0] == 2 for p in pieces)
    assert sum(min(disc[p].sum(), (1 - disc[p]).sum()) for p in pieces) < 0.01 * disc.size


def test_a_thin_layer_behind_a_deep_object_is_no_part_of_it():
    depths = np.concatenate([np.linspace(2, 2.8, 85), np.full(15, 3.0), [np.nan]])
    kept = without_strays(np.column_stack([0 * depths, 0 * depths, depths]))
    assert (len(kept), kept[:, 2].max()) == (85, 2.8)
