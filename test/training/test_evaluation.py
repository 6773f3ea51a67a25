"""`eval`: figures that can be worked out by hand, and agreement with an independent scorer."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import cli, shared

from ctx_perception.errors import InputError
from ctx_perception.io.decode.pictures import write_picture
from ctx_perception.pipeline import Box, Camera, Frame, Result
from ctx_perception.results import Detection, Glass, GlassInstance, Mask
from ctx_perception.training.data.labels import read_up
from ctx_perception.training.evaluation.glass import score_depth
from ctx_perception.training.evaluation.report import Report

FRAME = Frame(
    np.zeros((40, 50, 3), np.uint8), np.ones((40, 50)), Camera(50, 40, 9, 9, 25, 20), name='a.1'
)


def square(x, y):
    return Mask(x, y, np.ones((10, 10), bool))


def scored(folder, product, **parts):
    report = Report(folder, [product])
    report.add(Result(FRAME, **parts))
    return report.summary()


def glass_at(*masks):
    instances = [GlassInstance(1, 'vessel', 1, mask, np.zeros((1, 1))) for mask in masks]
    return Glass(instances, np.zeros((4, 5), np.float32), (50, 40))


def test_a_mask_that_is_half_off_has_an_iou_of_a_third(tmp_path):
    write_picture(tmp_path / 'glass' / 'a.1.png', square(10, 10).full((50, 40)) * np.uint8(255))
    figures = scored(tmp_path, 'glass', glass=glass_at(square(15, 10)))
    assert [figures[name] for name in ('frames', 'iou', 'found_percent')] == [1, 0.3333, 50]
    assert figures['false_glass_percent'] == 2.5


def test_a_folder_without_glass_has_no_iou(tmp_path):
    write_picture(tmp_path / 'glass' / 'a.1.png', np.zeros((40, 50), np.uint8))
    figures = scored(tmp_path, 'glass', glass=glass_at(square(15, 10)))
    assert (figures['iou'], figures['false_glass_percent']) == (None, 5)


@pytest.mark.parametrize(('found', 'matched'), [([], 0), ([square(11, 10)], 50)])
def test_vessels_are_matched_to_boxes(found, matched, tmp_path):
    (tmp_path / 'vessels.json').write_text('{"a.1": [[10, 10, 10, 10], [30, 10, 10, 10]]}')
    assert scored(tmp_path, 'glass', glass=glass_at(*found))['matched_percent'] == matched


def test_unknown_depth_counts_as_zero():
    figures = dict(score_depth(np.array([0, 1000, 1030, 7]), np.array([1000, 1000, 1000, 0])))
    assert figures['mae_m'] == pytest.approx(1.03 / 3)
    assert figures['within_5_percent'] == figures['empty_or_2cm_behind_percent']
    assert figures['within_5_percent'] == pytest.approx(200 / 3)


@pytest.mark.parametrize(('places', 'precision'), [([], 0), ([10], 100), ([30, 10], 50)])
def test_a_better_scored_false_detection_halves_the_precision(places, precision, tmp_path):
    coco = {
        'images': [{'id': 7, 'file_name': 'a.1.png'}],
        'categories': [{'id': 3, 'name': 'cup'}],
        'annotations': [{'image_id': 7, 'category_id': 3, 'bbox': [10, 10, 10, 10]}],
    }
    (tmp_path / 'annotations.json').write_text(json.dumps(coco))
    found = [
        Detection('cup', x / 50, *[Box(x, 10, 10, 10)] * 2, square(x, 10), 1.0) for x in places
    ]
    figures = scored(tmp_path, 'detections', detections=found)
    assert figures['visible_box_ap'] == figures['mask_ap'] == {'cup': precision}


def test_labels_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(InputError, match='to score depth, it needs true_depth'):
        Report(tmp_path, ['depth'])
    write_picture(tmp_path / 'glass' / 'other.png', np.zeros((40, 50), np.uint8))
    with pytest.raises(InputError, match='no label has the name of a frame'):
        scored(tmp_path, 'glass', glass=glass_at())
    (tmp_path / 'vessels.json').write_text('{"a.1": [[10, 10]]}')
    with pytest.raises(InputError, match=r'vessels\.json: a\.1\.0'):
        Report(tmp_path, ['glass'])


def excerpt(source, folder, step):
    """Every `step`th frame of a labelled folder."""
    if step == 1:
        return source
    (folder / 'rgb').mkdir(parents=True)
    for file in sorted((source / 'rgb').iterdir())[::step]:
        (folder / 'rgb' / file.name).symlink_to(file)
        for depth in source.glob(f'depth/{file.stem}.png'):
            (folder / 'depth').mkdir(exist_ok=True)
            (folder / 'depth' / depth.name).symlink_to(depth)
    for entry in source.iterdir():
        if entry.name == 'annotations.json':
            coco = json.loads(entry.read_text())
            kept = [i for i in coco['images'] if list(folder.glob(f'rgb/*{i["file_name"][-8:]}'))]
            ids = {image['id'] for image in kept}
            objects = [a for a in coco['annotations'] if a['image_id'] in ids]
            (folder / entry.name).write_text(
                json.dumps(coco | {'images': kept, 'annotations': objects})
            )
        elif entry.name not in ('rgb', 'depth'):
            (folder / entry.name).symlink_to(entry)
    return folder


@pytest.mark.parametrize(
    ('name', 'step', 'tasks'),
    [
        ('nyu_test', 16, ['detections', 'classes', 'scene', 'panes']),
        ('glass/tracebot', 8, ['glass', 'instances', 'depth']),
        ('glass/wild', 1, ['instances']),
        ('orbits/001', 1, ['world']),
    ],
)
def test_eval_agrees_with_the_independent_scorer(name, step, tasks, tmp_path):
    folder, out = excerpt(shared(f'data/{name}'), tmp_path / 'set', step), tmp_path / 'out'
    assert cli('run', folder, '--out', out).returncode == 0
    ours = json.loads(cli('eval', folder).stdout)
    for task in tasks:
        command = [sys.executable, shared('tools/score.py'), task, folder, out]
        theirs = json.loads(subprocess.check_output(command))
        theirs.pop('objects', None)
        for figure, value in theirs.items():
            own = ours[figure.replace('visible_box', 'classes') if task == 'classes' else figure]
            if isinstance(value, dict):  # if nothing is found, it lists absent classes too
                own = dict.fromkeys(value, 0) | own
            # It rounds AP to a tenth, and takes floor.csv's five digits for an exact unit vector.
            coarse = task in ('detections', 'classes') or figure == 'up_median_deg'
            rounding = 0.06 if coarse else 2e-3
            assert own == pytest.approx(value, abs=rounding), figure


def test_up_is_read_as_spreadsheets_save_it_and_must_be_a_unit_vector(tmp_path):
    rows = 'frame;up_x;up_y;up_z\na;0;\u22120,8;-0,6\nb;nan;-1;0\n'
    (tmp_path / 'floor.csv').write_text(rows, encoding='utf-8')
    assert read_up(tmp_path)('a').tolist() == [0, -0.8, -0.6]
    with pytest.raises(InputError, match='frame b is not a unit vector'):
        read_up(tmp_path)('b')


def test_a_detection_in_a_frame_without_objects_is_false(tmp_path):
    coco = {
        'images': [{'id': 7, 'file_name': 'a.1.png'}, {'id': 8, 'file_name': 'b.png'}],
        'categories': [{'id': 3, 'name': 'cup'}],
        'annotations': [{'image_id': 7, 'category_id': 3, 'bbox': [10, 10, 10, 10]}],
    }
    (tmp_path / 'annotations.json').write_text(json.dumps(coco))
    report = Report(tmp_path, ['detections'])
    for frame, score in ((FRAME, 0.5), (replace(FRAME, name='b'), 0.9)):
        cup = Detection('cup', score, *[Box(10, 10, 10, 10)] * 2, square(10, 10), 1.0)
        report.add(Result(frame, detections=[cup]))
    assert report.summary()['mask_ap'] == {'cup': 50}
