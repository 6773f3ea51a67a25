"""Key frames, and what is carried between them."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ctx_perception.geometry.key_frames import KeyFrameWork
from ctx_perception.geometry.prepared import Preprocessor
from ctx_perception.pipeline import Pipeline, Settings

PERIOD = 33_333_333


def panned(frame, count, step=0.4):
    """A 30 Hz video from a camera that turns `step` degrees a frame, and each turn."""
    k = frame.camera.matrix
    for index in range(count):
        turn = cv2.Rodrigues(np.radians([0, step * index, 0]))[0]
        along = frame.depth * (frame.camera.rays @ turn[2, :2] + turn[2, 2]).astype(np.float32)
        warp = k @ turn @ np.linalg.inv(k)
        rgb = cv2.warpPerspective(frame.rgb, warp, (640, 480), borderMode=cv2.BORDER_REPLICATE)
        depth = cv2.warpPerspective(along, warp, (640, 480), flags=cv2.INTER_NEAREST)
        yield replace(frame, rgb=rgb, depth=depth, stamp=10**9 + index * PERIOD), turn


def test_motion_is_followed_across_key_frames(frames):
    prepare, keys = Preprocessor(Settings()), []
    for index, (frame, turn) in enumerate(panned(frames[0], 20)):
        seen = prepare(frame)
        keys += [index] * seen.is_key
        if index:
            motion, k = seen.motion_since(1), frame.camera.matrix
            np.testing.assert_allclose(motion.transform[:3, :3], turn, atol=0.01)
            middle = motion.homography @ k[:, 2]
            np.testing.assert_allclose(middle / middle[2], k @ turn[:, 2] / turn[2, 2], atol=2)
    assert keys == [0, 6, 12, 18]


@pytest.mark.parametrize('stamp', [0, 5])
def test_key_frames_come_even_where_stamps_stand_still(stamp, frames):
    prepare = Preprocessor(Settings())
    keys = [prepare(replace(frames[0], stamp=stamp)).is_key for _ in range(10)]
    assert np.flatnonzero(keys).tolist() == [0, 6]


def test_a_new_view_is_a_key_frame_and_one_black_frame_is_not(frames):
    prepare, rgb = Preprocessor(Settings()), frames[0].rgb
    pictures = rgb, 0 * rgb, rgb, 255 - rgb[::-1]
    seen = [prepare(replace(frames[0], rgb=p, stamp=i * PERIOD)) for i, p in enumerate(pictures)]
    assert [s.is_key for s in seen] == [True, False, False, True]
    assert [s.is_continuous for s in seen] == [False, True, True, False]


@pytest.mark.parametrize('delay', [None, 0, 0.05], ids=['no pool', 'quick', 'slow'])
def test_deferred_work_takes_effect_by_stamps_and_not_by_the_clock(delay, frames):
    pool = None if delay is None else ThreadPoolExecutor(1)
    prepare, work, values = Preprocessor(Settings()), KeyFrameWork(pool, 2 * PERIOD), []
    for index in range(12):
        seen = prepare(replace(frames[0], stamp=index * PERIOD))
        work.offer(seen, lambda index=index: time.sleep(delay or 0) or index)
        values.append(work.latest(seen)[0])
    assert values == [0] * 8 + [6] * 4


@pytest.mark.parametrize(('speed', 'values'), [(0, [0]), (0.2, [0, 18]), (0.5, [0, 6, 12, 18])])
def test_travel_brings_slow_work_forward(speed, values, frames):
    prepare, work, used = Preprocessor(Settings()), KeyFrameWork(None, 0, 10**9), set()
    for index in range(19):
        pose = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1], [0, 0, 0, 1]])
        pose[1, 3] = speed * index / 31
        seen = prepare(replace(frames[0], stamp=index * PERIOD, pose=pose))
        work.offer(seen, lambda index=index: index)
        used.add(work.latest(seen)[0])
    assert sorted(used) == values


def test_a_carried_scene_lies_where_a_fresh_one_does(frames):
    pipeline = Pipeline(only=['scene'])
    *_, last = [pipeline(frame) for frame, _ in panned(frames[0], 7, step=0.8)]
    carried, fresh = last.scene, Pipeline(only=['scene'])(last.frame).scene
    assert carried.stamp == 10**9
    tables = [next(p for p in s.planes if p.level and p.height > 0.3) for s in (carried, fresh)]
    assert tables[0].normal @ tables[1].normal > 0.9998
    assert tables[0].distance == pytest.approx(tables[1].distance, abs=0.015)
    one, other = carried.ids == tables[0].region, fresh.ids == tables[1].region
    assert (one & other).sum() > 0.85 * (one | other).sum()


def test_videos_that_start_at_different_frames_soon_have_the_same_key_frames(frames):
    small, keys = frames[0].resized(160, 120), []
    for first in range(6):
        prepare, video = Preprocessor(Settings()), range(first, 30)
        stamps = (1_700_000_000_071_000_000 + index * PERIOD for index in video)
        keys += [[s for s in stamps if prepare(replace(small, stamp=s)).is_key][-3:]]
    assert keys == keys[:1] * 6
    assert np.diff(keys[0]).tolist() == [6 * PERIOD] * 2
