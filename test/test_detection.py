from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ctx_perception.detection import features
from ctx_perception.detection.tracks import Tracker
from ctx_perception.detection.votes import accumulate, find_peaks
from ctx_perception.glass.scoring import iou
from ctx_perception.pipeline import Pipeline
from ctx_perception.results import Box, Detection, Mask


def voting(*objects):
    """A network output in which each mask's cells vote, a little wrongly, for its class and box."""
    output, rng = (
        np.zeros((2 + features.VOTE_CHANNELS, 24, 32), np.float32),
        np.random.default_rng(0),
    )
    y, x = (np.indices((24, 32)) + 0.5) * features.VOTE_STRIDE
    for label, mask, (left, top, right, bottom) in objects:
        sides = np.array([x - left, y - top, right - x, bottom - y]) * rng.uniform(
            0.9, 1.1, (4, 24, 32)
        )
        output[label, mask] = 0.9
        output[2:6, mask] = sides[:, mask]
        output[6:, mask] = np.array([0, 0, 0, 0.5, 0.9, 0.6])[:, None]
    return output


def test_touching_objects_of_one_class_are_two_peaks_with_their_own_cells():
    one, other = np.zeros((2, 24, 32), bool)
    one[4:14, 2:12], other[6:20, 12:24] = True, True
    one[4:14, 6:8] = False  # an occluder cuts it in two
    peaks = find_peaks(voting((1, one, (16, 32, 96, 112)), (1, other, (96, 48, 192, 160))), 0.2)
    order = np.argsort(peaks.visible[:, 0])
    assert peaks.labels.tolist() == [1, 1]
    np.testing.assert_allclose(
        peaks.visible[order], [(16, 32, 96, 112), (96, 48, 192, 160)], atol=2
    )
    np.testing.assert_allclose(peaks.whole[order, 3], [152, 216], atol=3)
    np.testing.assert_array_equal(peaks.visibility[order] > 0.5, [one, other])


def test_a_lone_vote_for_a_large_box_scores_little_and_no_votes_give_nothing():
    lone = np.zeros((24, 32), bool)
    lone[10, 10] = True
    assert find_peaks(voting((0, lone, (0, 0, 200, 150))), 0).scores.max() < 0.05
    assert not len(find_peaks(voting(), 0).scores)


def test_the_accumulator_equals_a_dictionary():
    rng = np.random.default_rng(0)
    boxes, weights = np.sort(rng.uniform(0, 190, (400, 2, 2)), 1).reshape(-1, 4), rng.random(400)
    scales = np.log2(np.maximum((boxes[:, 2:] - boxes[:, :2]).prod(1) / 256, 1)) // 2
    bins = [(s, *((b[:2] + b[2:]) / 2 // (8 * 2**s))) for s, b in zip(scales, boxes, strict=True)]
    totals = Counter()
    for key, weight in zip(bins, weights, strict=True):
        totals[key] += weight
    np.testing.assert_allclose(
        accumulate(boxes, weights, 256, 192), [totals[key] for key in bins], rtol=1e-5
    )


def test_a_track_survives_a_second_out_of_sight_but_not_two():
    def seen(label, x):
        return Detection(
            label, 1, Box(x, 0, 50, 50), Box(x, 0, 50, 50), Mask(0, 0, np.ones((1, 1), bool)), 1
        )

    tracker = Tracker()
    assert [d.track for d in tracker([seen('cup', 0), seen('cup', 200)], 0)] == [1, 2]
    assert [d.track for d in tracker([seen('cup', 210), seen('bowl', 0)], 10**9)] == [2, 3]
    assert [d.track for d in tracker([seen('cup', 0), seen('cup', 215)], 2 * 10**9)] == [4, 2]


def test_tracks_follow_a_video_restart_with_its_clock_and_leave_stills_alone(frames):
    pipeline = Pipeline(only=['detections'])
    first, again, looped, still = (
        {d.track for d in pipeline(replace(frames[0], stamp=stamp)).detections}
        for stamp in (9 * 10**9, 9 * 10**9 - 1000, 10**9, None)
    )
    assert first == again
    assert not first & looped
    assert still == {None}


def test_a_chair_behind_a_table_is_known_to_be_half_hidden(shots):
    detections = Pipeline(only=['detections'])(shots[1].frame).detections
    for truth in shots[1].chairs:
        chair = max(detections, key=lambda d: iou(d.mask.full((640, 480)), truth))
        assert chair.label == 'chair'
        assert 0.25 < chair.visible_fraction < 0.7
        assert chair.box.height > 1.4 * chair.visible_box.height
        assert chair.box_3d.size[0] == pytest.approx(0.44, abs=0.15)


def test_without_depth_there_is_no_3d_box(frames):
    settings = Pipeline().settings.updated({'detection.min_score': 0.05})
    detections = Pipeline(settings, ['detections'])(
        replace(frames[0], depth=np.zeros((480, 640)))
    ).detections
    assert {detection.box_3d for detection in detections} == {None}
