import csv
import itertools
import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import (
    COMMAND,
    camera_messages,
    cli,
    files,
    image,
    packed,
    repeated,
    transform,
    write_bag,
    write_ros1_bag,
    write_video,
)
from pycocotools import mask as coco
from rosbags.highlevel import AnyReader

from ctx_perception.io.decode.images import decode_colour, decode_depth
from ctx_perception.io.export.outputs import OUTPUTS
from ctx_perception.io.recordings.folders import write_frame

pytestmark = pytest.mark.usefixtures('warm')


@pytest.fixture(scope='module')
def bag(frames, tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp('in') / 'bag', camera_messages(repeated(frames, 24)))


@pytest.fixture(scope='module')
def reference(bag, warm, tmp_path_factory):
    out = tmp_path_factory.mktemp('reference')
    assert cli('run', bag, '--out', out).returncode == 0
    return out


def test_the_result_folder_has_its_documented_layout(reference):
    assert (reference / 'frames.csv').read_text().splitlines()[:2] == [
        'name,stamp',
        '000000,1.000000000',
    ]
    glass, depth, source = (
        cv2.imread(str(reference / layer / '000023.png'), -1)
        for layer in ('glass', 'depth', 'source')
    )
    assert (depth.dtype, depth.shape, set(np.unique(glass))) == (np.uint16, (480, 640), {0, 255})
    assert (glass[source == 3] == 255).all()
    assert set(source[glass == 255]) <= {1, 3}  # a reading in front of the glass stands
    assert (source[glass == 255] == 3).mean() > 0.95
    np.testing.assert_array_equal(source == 0, depth == 0)
    objects = json.loads((reference / 'glass_objects' / '000023.json').read_text())
    np.testing.assert_array_equal(sum(coco.decode(o['mask']) for o in objects), glass == 255)
    detection = json.loads((reference / 'detections' / '000023.json').read_text())[0]
    assert list(detection) == [
        'label',
        'score',
        'box',
        'visible_box',
        'mask',
        'visible_fraction',
        'track',
        'box_3d',
        'cut_by_frame',
        'behind_glass',
        'hidden_by',
        'supported_by',
    ]


def test_a_folder_and_a_ros_1_bag_give_the_same_files_as_a_ros_2_bag(frames, reference, tmp_path):
    video = repeated(frames, 24)
    inputs = (
        write_video(tmp_path / 'tum', video),
        write_ros1_bag(tmp_path / 'old.bag', camera_messages(video)),
    )
    assert cli('run', *inputs, '--out', tmp_path / 'out').returncode == 0
    assert files(tmp_path / 'out' / 'tum') == files(tmp_path / 'out' / 'old') == files(reference)


def test_only_writes_what_it_names_and_overwrite_leaves_nothing_stale(frames, tmp_path):
    write_frame(tmp_path / 'in', replace(frames[0], name='=cmd'))
    arguments = 'run', tmp_path / 'in', '--out', tmp_path / 'out'
    assert cli(*arguments, '--only', 'detections', '--video').returncode == 0
    assert cv2.VideoCapture(str(tmp_path / 'out' / 'overlay.mp4')).read()[1].shape == (480, 1280, 3)
    (tmp_path / 'out' / 'notes.txt').write_text('mine')
    assert '--overwrite' in cli(*arguments).stderr
    assert cli(*arguments, '--only', 'depth', '--overwrite').returncode == 0
    written = files(tmp_path / 'out')
    assert written.keys() == {'depth/=cmd.png', 'source/=cmd.png', 'frames.csv', 'notes.txt'}
    assert written['frames.csv'] == b"name,stamp\n'=cmd,\n"


def test_an_input_folder_is_never_overwritten(frames, tmp_path):
    write_frame(tmp_path / 'a', frames[0])
    write_frame(tmp_path / 'b', frames[0])
    before = files(tmp_path)
    for out in 'ab':
        assert cli('run', tmp_path / 'a', '--out', tmp_path / out, '--overwrite').returncode == 1
    assert files(tmp_path) == before


def _junk(path):
    path.write_text('not a bag')
    return path


BAD_INPUTS = {
    'no such file': lambda p, f: p,
    'not a bag': lambda p, f: _junk(p.with_suffix('.mcap')),
    'no camera info': lambda p, f: write_bag(
        p, [e for e in camera_messages(f) if 'info' not in e[0]]
    ),
    'no depth topic': lambda p, f: write_bag(
        p, [e for e in camera_messages(f) if 'depth' not in e[0]]
    ),
    'sizes disagree': lambda p, f: write_bag(
        p, camera_messages(f, depth=lambda mm, **h: image(mm[:99], '16UC1', **h))
    ),
}


@pytest.mark.parametrize('fault', BAD_INPUTS)
def test_bad_input_gets_one_line_and_overwrites_nothing(fault, frames, reference, tmp_path):
    before, path = files(reference), BAD_INPUTS[fault](tmp_path / 'input', frames)
    outcome = cli('run', path, '--out', reference, '--overwrite')
    [line] = outcome.stderr.splitlines()
    assert outcome.returncode == 1
    assert fault in line
    assert files(reference) == before
    assert f'problem: {line.removeprefix("error: ")}' in cli('doctor', path).stdout


def test_doctor_passes_a_good_recording(bag):
    outcome = cli('doctor', bag)
    assert outcome.returncode == 0
    assert 'topics.depth: /camera/depth/image_raw' in outcome.stdout
    assert '24 frames of 640x480' in outcome.stdout


@pytest.mark.parametrize('stop', [signal.SIGINT, signal.SIGKILL])
def test_resume_finishes_an_interrupted_run(stop, bag, reference, tmp_path):
    with subprocess.Popen(
        [*COMMAND, 'run', bag, '--out', tmp_path], stderr=subprocess.PIPE, text=True
    ) as process:
        while not (tmp_path / 'source' / '000003.png').exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        assert 'Traceback' not in process.communicate()[1]
    assert process.returncode != 0
    assert {k: v for k, v in files(tmp_path).items() if '.partial-' not in k}.items() < files(
        reference
    ).items()
    kept = (tmp_path / 'depth' / '000000.png').stat().st_ino
    assert 'min_score' in cli('run', bag, '--out', tmp_path, '--resume', '--min-score', 0.1).stderr
    assert cli('run', bag, '--out', tmp_path, '--resume').returncode == 0
    assert files(tmp_path) == files(reference)
    assert (tmp_path / 'depth' / '000000.png').stat().st_ino == kept


def test_resume_refuses_another_recording_of_the_same_name(frames, tmp_path):
    monday, tuesday, out = tmp_path / 'a' / 'in', tmp_path / 'b' / 'in', tmp_path / 'out'
    write_frame(monday, frames[0])
    write_frame(tuesday, replace(frames[1], name=frames[0].name))
    assert cli('run', monday, '--out', out).returncode == 0
    before, refused = files(out), cli('run', tuesday, '--out', out, '--resume')
    assert (refused.returncode, 'another recording' in refused.stderr) == (1, True)
    assert cli('run', monday.rename(tmp_path / 'in'), '--out', out, '--resume').returncode == 0
    assert files(out) == before


def test_a_write_that_fails_leaves_only_whole_files(bag, reference, tmp_path):
    outcome = cli(
        'run',
        bag,
        '--out',
        tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000,) * 2),
    )
    assert (outcome.returncode, len(outcome.stderr.splitlines())) == (1, 1)
    assert files(tmp_path).items() < files(reference).items()
    assert cli('run', bag, '--out', tmp_path, '--resume').returncode == 0
    assert files(tmp_path) == files(reference)


def heard_in(bag):
    heard = {}
    with AnyReader([bag]) as reader:
        for c, _, data in reader.messages():
            heard.setdefault(c.topic[1:], []).append(reader.deserialize(data, c.msgtype))
    return heard


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob('*.*'))


def test_a_result_bag_may_hold_all_the_nodes_topics_and_the_inputs_tf(frames, reference, tmp_path):
    mount = '/tf_static', *transform('camera_link', 'optical', (0.0, 0.02, 0.0))
    bag = write_bag(tmp_path / 'in', [mount, *camera_messages(frames[:1])])
    assert (
        cli('run', bag, '--out', tmp_path / 'out', '--format', 'bag', '--all-topics').returncode
        == 0
    )
    heard = heard_in(tmp_path / 'out')
    assert heard.keys() >= {*OUTPUTS, 'rgb/image/compressed', 'rgb/camera_info', 'tf_static'}
    assert heard['tf_static'][0].transforms[0].transform.translation.y == 0.02
    mask = cv2.imread(str(reference / 'glass' / '000000.png'), -1)
    assert heard['glass/mask'][0].data.tobytes() == mask.tobytes()
    [cloud] = heard['inpainted/points']
    assert (cloud.header.stamp.sec, cloud.data.size) == (1, 640 * 480 * 16)


def test_a_result_bag_stands_alone_in_twice_the_size_of_a_compressed_input(frames, tmp_path):
    video, out = write_video(tmp_path / 'in', frames), tmp_path / 'out'
    for file in video.glob('rgb/*'):
        file.write_bytes(packed(cv2.imread(str(file)), '.jpg'))
    poses = (f'{frame.stamp / 1e9} 1 2 3 -0.6 0 0 0.8' for frame in frames)
    (video / 'groundtruth.txt').write_text('\n'.join(poses))
    assert cli('run', video, '--out', out, '--format', 'bag').returncode == 0
    assert size_of(out) < 2 * size_of(video)
    heard = heard_in(out)
    labels = [d.label for d in heard['detections'][0].detections]
    assert labels and labels == [
        d.results[0].hypothesis.class_id for d in heard['detections/boxes_2d'][0].detections
    ]
    assert (
        np.abs(decode_colour(heard['rgb/image/compressed'][2]) - frames[2].rgb.astype(int)).mean()
        < 4
    )
    assert np.nanmedian(np.abs(decode_depth(heard['inpainted/depth'][2]) - frames[2].depth)) < 0.001
    [pose] = heard['tf'][0].transforms
    assert (pose.header.frame_id, pose.child_frame_id, pose.transform.translation.z) == (
        'odom',
        heard['glass/mask'][0].header.frame_id,
        3,
    )


def test_a_run_keeps_its_last_world_and_never_replaces_the_one_it_starts_from(bag, reference):
    last = reference / 'world.json'
    assert last.read_bytes() == (reference / 'world' / '000023.json').read_bytes()
    for start in (last, reference / 'world' / '000005.json'):
        outcome = cli('run', bag, '--out', reference, '--overwrite', '--set', f'world.file={start}')
        assert (outcome.returncode, 'which it starts from' in outcome.stderr) == (1, True)


@pytest.mark.parametrize(
    ('only', 'said'),
    [('detections', 'Frames that show each class: '), ('world', 'The world holds: ')],
)
def test_a_run_says_what_it_found(only, said, frames, tmp_path):
    video = write_video(tmp_path / 'in', repeated(frames, 4))
    line = cli('run', video, '--out', tmp_path / 'out', '--only', only).stderr.splitlines()[-2]
    assert line.startswith(said)
    assert {'detections': 'chair 4', 'world': 'chair 2'}[only] in line


def test_a_run_ends_with_what_it_read_and_fails_if_most_was_lost(frames, tmp_path):
    entries = camera_messages(repeated([frames[0].resized(160, 120)], 12))
    cut = [entry for i, entry in enumerate(entries) if 'depth' not in entry[0] or i < 6]
    arguments = '--out', tmp_path / 'out', '--only', 'detections'
    whole = cli('run', write_bag(tmp_path / 'whole', entries), *arguments)
    assert whole.stderr.splitlines()[-1].startswith(
        f'{tmp_path}/out: 12 of 12 frames from /camera/rgb/image_raw and '
        '/camera/depth/image_raw; depth in millimetres; '
    )
    assert whole.stderr.endswith('no poses given\n')
    bag = write_bag(tmp_path / 'cut', cut)
    for mode in ('--overwrite', '--resume'):
        lost = cli('run', bag, *arguments, mode)
        assert (lost.returncode, '2 of 12 frames' in lost.stderr.splitlines()[-1]) == (1, True)
    assert len(list(tmp_path.glob('out/detections/*'))) == 2
    assert 'problem: most frames were lost' in cli('doctor', bag).stdout


def test_doctor_names_what_run_would_correct(frames, tmp_path):
    write_frame(tmp_path, frames[0])
    depth = cv2.imread(str(file := tmp_path / 'depth' / '000000.png'), -1)
    cv2.imwrite(str(file), np.where(depth, depth, 65535).astype(np.uint16))
    outcome = cli('doctor', tmp_path)
    assert outcome.stdout.endswith('corrected: depth of 65535 is taken as a hole\n')
    assert outcome.returncode == 0


def test_resume_refuses_a_changed_calibration(frames, tmp_path):
    arguments = 'run', tmp_path / 'in', '--out', tmp_path / 'out', '--only', 'detections'
    write_frame(tmp_path / 'in', frames[0])
    assert cli(*arguments).returncode == 0
    write_frame(tmp_path / 'in', replace(frames[0], camera=replace(frames[0].camera, fx=600)))
    assert 'another calibration' in cli(*arguments, '--resume').stderr


def test_any_name_gives_one_row_and_files_of_its_own(frames, tmp_path):
    write_frame(tmp_path / 'in', frames[0].resized(160, 120))
    names = 'a\rb', 'a\nb', 'a_b', 'x' * 250 + '1', 'x' * 250 + '2', 'é' * 125, 'c,"d'
    for name, file in itertools.product(names, list(tmp_path.glob('in/*/000000.*'))):
        shutil.copy(file, file.with_stem(name))
    assert (
        cli('run', tmp_path / 'in', '--out', tmp_path / 'out', '--only', 'detections').returncode
        == 0
    )
    rows = list(csv.reader((tmp_path / 'out' / 'frames.csv').read_text().splitlines()))[1:]
    assert len(rows) == len(names) + 1
    assert sorted(name for name, _ in rows) == sorted(
        f.stem for f in tmp_path.glob('out/detections/*')
    )


def test_a_recording_ten_times_as_long_takes_no_more_memory(frames, tmp_path):
    peaks = []
    for count in (20, 200):
        recording = write_bag(tmp_path / f'{count}', camera_messages(repeated(frames, count)))
        # Started from a small process, since a child's peak begins at its parent's size.
        script = 'import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:]); '
        script += 'print(os.wait4(child.pid, 0)[2].ru_maxrss)'
        command = [*COMMAND, 'run', recording, '--out', tmp_path / f'out{count}']
        peaks.append(int(subprocess.check_output([sys.executable, '-c', script, *command])))
        assert (tmp_path / f'out{count}' / 'frames.csv').exists()
    assert peaks[1] < 1.05 * peaks[0]


def test_bench_reports_every_frame(bag):
    figures = json.loads(cli('bench', bag, '--only', 'glass', '--threads', 1, '--json').stdout)
    assert (figures['frames'], figures['threads']) == (24, 1)
    assert min(figures['mean_ms'], figures['p95_ms']) > 0


@pytest.mark.parametrize(
    ('arguments', 'complaint'),
    [
        (['--only', 'glas'], "'glas' is not a product"),
        (['--glass-model', __file__], 'not an ONNX model'),
        (['--detector-model', 'nowhere'], 'no such detector model'),
        (['--min-score', 2], 'detection.min_score cannot be 2'),
        (['--camera', 'kinekt'], 'choose from azure'),
    ],
)
def test_a_wrong_option_is_named(arguments, complaint, bag, tmp_path):
    outcome = cli('run', bag, '--out', tmp_path / 'out', *arguments)
    assert complaint in outcome.stderr
    assert (outcome.returncode, (tmp_path / 'out').exists()) == (1, False)
