"""Classes that are added by name. Those marked `torch` run the real teachers."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import cli, write_coco, write_video

from ctx_perception.errors import InputError
from ctx_perception.io.decode.pictures import read_picture
from ctx_perception.pipeline import Pipeline, Settings
from ctx_perception.training import teaching
from ctx_perception.training.evaluation.glass import iou
from ctx_perception.training.labelling import Annotation, confirmed, outlined, select

needs_torch = pytest.mark.skipif(not find_spec('torch'), reason='needs the `train` extra')
BOXES = np.array([[10.0, 10, 110, 110], [12, 12, 112, 108], [20, 20, 50, 50], [300, 10, 400, 90]])


def test_a_teachers_repeats_are_dropped_and_its_parts_and_doubts_are_ignored():
    scores = np.array([[0.6, 0], [0.1, 0.5], [0.4, 0], [0, 0.08]])
    found = confirmed(select(BOXES, scores, ['a', 'b'], 0.05), {'a': 0.2, 'b': 0.2})
    assert [(a.label, a.box[0], a.crowd) for a in found] == [
        ('a', 10, False),
        ('a', 20, True),
        ('b', 300, True),
    ]


@pytest.mark.parametrize(('reach', 'area'), [(200, 10_000), (40, None)])
def test_an_outline_is_cut_to_its_box_and_must_span_it(reach, area):
    mask = np.zeros((200, 200), bool)
    mask[:reach, :reach] = True
    found = outlined(Annotation('a', 1, BOXES[0]), mask)
    assert (None if found.crowd else found.mask.sum()) == area


def test_a_box_that_a_known_class_explains_far_better_is_not_taken(frames):
    scores = np.array([[0.4, 0.5], [0, 0], [0, 0], [0.25, 0.7]])  # of a towel, and of a bed
    (found,) = teaching.find_by_name(frames[:1], ['towel'], lambda _: (BOXES, scores))
    assert [a.box[0] for a in found if not a.crowd] == [10]


def test_a_name_that_is_never_found_is_named_in_the_error(frames):
    scores = np.tile([0.6, 0.07], (4, 1))
    with pytest.raises(InputError, match="found no 'pallet' in 3 frames"):
        teaching.find_by_name(frames, ['stool', 'pallet'], lambda _: (BOXES, scores))


@pytest.mark.parametrize(('names', 'cause'), [(' , ', 'needs names'), ('pallet,Chair', "'Chair'")])
def test_no_name_or_a_shipped_one_is_refused(names, cause, tmp_path):
    outcome = cli('teach', tmp_path, '--classes', names, '--out', tmp_path / 'model')
    assert outcome.returncode == 1
    assert cause in outcome.stderr


@needs_torch
@pytest.mark.torch
def test_the_teachers_label_a_name_and_the_labels_can_be_given_back(shots, tmp_path):
    video, model = write_video(tmp_path / 'video', [shots[1].frame]), tmp_path / 'model'
    outcome = cli('teach', video, '--classes', 'wooden chair', '--out', model, '--steps', 1)
    assert outcome.returncode == 0, outcome.stderr
    labels = tmp_path / 'model.labels' / 'annotations.json'
    boxes = [a['bbox'] for a in json.loads(labels.read_text())['annotations'] if not a['iscrowd']]
    for chair in shots[1].chairs:
        left = np.flatnonzero(chair[:200].any(0))[0]  # of its back, which shows over the table
        assert min(abs(box[0] - left) for box in boxes) < 15
    assert read_picture(tmp_path / 'model.png').shape == (288, 1280, 3)
    options = '--classes', 'wooden chair', '--labels', labels, '--steps', 1
    outcome = cli('teach', video, *options, '--out', tmp_path / 'again')
    assert outcome.returncode == 0, outcome.stderr


@needs_torch
@pytest.mark.torch
def test_a_taught_class_is_found_beside_the_shipped_ones(shots, tmp_path):
    folder = write_coco(tmp_path / 'stills', shots[:2], lambda s: [s.truth.ids == 1], 'beaker')
    options = '--classes', 'beaker', '--labels', folder / 'annotations.json', '--steps', 60
    outcome = cli('teach', folder, *options, '--out', tmp_path / 'model')
    assert outcome.returncode == 0, outcome.stderr
    assert 'Learning from beaker 2, and leaving out 0 unsure boxes.' in outcome.stderr
    settings = Settings().updated({'detection.model': str(tmp_path / 'model')})
    found = Pipeline(settings, ['detections'])(shots[1].frame).detections
    beaker = next(d for d in found if d.label == 'beaker')
    assert iou(beaker.mask.full((640, 480)), shots[1].truth.ids == 1) > 0.5
    assert [d.label for d in found].count('chair') == 2
