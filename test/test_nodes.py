"""The nodes as processes, on real rclpy and Fast DDS."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path

import cv2
import drivers
import numpy as np
import pytest
from ctx_perception.srv import NextResult
from diagnostic_msgs.msg import DiagnosticArray
from helpers import (
    COMMAND,
    ROOT,
    TF,
    camera_messages,
    cli,
    compressed,
    image,
    info,
    packed,
    shared,
    write_bag,
)
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from pycocotools import mask as coco
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data

from ctx_perception.frame import to_millimetres
from ctx_perception.geometry.cloud import POINT
from ctx_perception.glass.scoring import iou
from ctx_perception.io.assembly import stamp_of
from ctx_perception.io.messages import OUTPUTS
from ctx_perception.io.recordings import open_recording
from ctx_perception.nodes.client import client
from ctx_perception.nodes.demo import through_nodes
from ctx_perception.nodes.listener import node_command, running
from ctx_perception.nodes.messages import fill, message_class
from ctx_perception.nodes.worker import Worker
from ctx_perception.settings import Settings, presets

pytestmark = pytest.mark.usefixtures('domain')
PATIENCE = 90  # seconds; only a failure waits this long


class Rig:
    """A camera and a listener around node processes."""

    def __init__(self, node, stack, folder):
        self.node, self._stack, self._log = node, stack, folder / 'log.txt'
        self._publishers, self._stamps = {}, itertools.count(10**9, 10**8)
        self.reports = self.listen('/diagnostics', DiagnosticArray)

    def start(self, name, *arguments):
        log = self._stack.enter_context(self._log.open('a'))
        return self._stack.enter_context(
            running(node_command(name, map(str, arguments)), stderr=log, stdout=log)
        )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def status(self):
        return self.reports[-1].status[0].message if self.reports else ''

    def listen(self, topic, kind=None):
        heard = []
        self.node.create_subscription(
            kind or message_class(OUTPUTS[topic.removeprefix('robot/')].type),
            topic,
            heard.append,
            50,
        )
        return heard

    def send(self, entries, qos=5):
        for topic, kind, fields in entries:
            if message_class(kind):
                if topic not in self._publishers:
                    self._publishers[topic] = self.node.create_publisher(
                        message_class(kind), topic, qos
                    )
                self._publishers[topic].publish(fill(message_class(kind)(), fields))

    def unplug(self):
        while self._publishers:
            self.node.destroy_publisher(self._publishers.popitem()[1])

    def plain(self, frame):
        entries = camera_messages([replace(frame, stamp=next(self._stamps))], '')
        return [(topic.removesuffix('_raw'), *rest) for topic, *rest in entries]

    def stream(self, entries, until, qos=5):
        deadline = time.monotonic() + PATIENCE
        while not self.node.wait(0.1, until):
            assert time.monotonic() < deadline, self.log
            self.send(entries(), qos)

    def call(self, kind, name, meanwhile=list, **fields):
        service = self.node.create_client(kind, name)
        assert service.wait_for_service(PATIENCE), self.log
        self.node.wait(0.3)
        future = service.call_async(kind.Request(**fields))
        self.stream(meanwhile, future.done)
        return future.result()


@pytest.fixture
def rig(domain, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(stack.enter_context(client('rig')), stack, tmp_path)


def test_three_processes_publish_what_run_writes(tmp_path):
    recording = shared('data/tum_desk')
    assert cli('run', recording, '--out', tmp_path).returncode == 0
    count = detections = 0
    with open_recording(recording) as source:
        for result in through_nodes(source.frames()):  # which matches messages to frames by stamp
            check_same(result, tmp_path)
            count, detections = count + 1, detections + len(result.detections)
    assert count == source.length > 100
    assert detections > 0


def check_same(result, folder):
    name, size = result.frame.name, result.frame.camera.size
    glass, depth, source = (
        cv2.imread(str(folder / layer / f'{name}.png'), -1)
        for layer in ('glass', 'depth', 'source')
    )
    np.testing.assert_array_equal(result.glass.mask, glass)
    np.testing.assert_array_equal(result.inpainted.source, source)
    np.testing.assert_array_equal(to_millimetres(result.inpainted.cloud['z'].copy()), depth)
    for heard, written in zip(
        result.detections,
        json.loads((folder / 'detections' / f'{name}.json').read_text()),
        strict=True,
    ):
        assert (heard.label, heard.track) == (written['label'], written['track'])
        assert [heard.score, *heard.box] == pytest.approx(
            [written['score'], *written['box']], abs=0.006
        )
        np.testing.assert_array_equal(heard.mask.full(size), coco.decode(written['mask']))


def test_in_the_demo_the_nodes_find_the_glassware_and_a_half_hidden_chair(shots, tmp_path):
    bag = write_bag(tmp_path / 'bag', camera_messages([shot.frame for shot in shots]))
    assert cli('run', bag, '--out', tmp_path / 'out').returncode == 0
    with open_recording(bag) as source:
        results = list(through_nodes(source.frames()))
    for shot, result in zip(shots, results, strict=True):
        check_same(result, tmp_path / 'out')
        for vessel in (1, 2, 3):
            truth = shot.truth.ids == vessel
            assert max(iou(i.mask.full((640, 480)), truth) for i in result.glass.instances) > 0.6
            assert np.nanmedian(np.abs(result.inpainted.depth - shot.truth.front)[truth]) < 0.04
        chairs = [d.mask.full((640, 480)) for d in result.detections if d.label == 'chair']
        assert max(iou(found, truth) for found in chairs for truth in shot.chairs) > 0.5


def test_the_demo_leaves_a_picture_and_a_movie(tmp_path):
    outcome = cli('demo', '--out', tmp_path, '--frames', 2, '--no-rviz')
    assert outcome.returncode == 0, outcome.stderr
    assert cv2.imread(str(tmp_path / 'demo.png')).shape == (960, 1280, 3)
    assert cv2.VideoCapture(str(tmp_path / 'demo.mp4')).get(cv2.CAP_PROP_FRAME_COUNT) == 2


@pytest.mark.parametrize('name', drivers.DRIVERS)
def test_each_preset_works_in_a_namespace_with_its_drivers_messages(name, rig):
    rig.start('perception', '--params-file', presets()[name], '-r', '__ns:=/robot')
    clouds, sources = rig.listen('robot/inpainted/points'), rig.listen('robot/inpainted/source')
    entries = [('/robot' + topic, *rest) for topic, *rest in drivers.DRIVERS[name]()]
    rig.stream(lambda: entries, lambda: clouds and sources)
    drivers.check_cloud(
        np.frombuffer(clouds[0].data, POINT)[np.frombuffer(sources[0].data, np.uint8) == 1]
    )
    assert stamp_of(clouds[0]) == drivers.STAMP
    assert (
        f"'{name}': '{clouds[0].header.frame_id}'"
        in (ROOT / 'launch' / 'perception.launch.py').read_text()
    )
    assert rig.log.count('paired as they arrive') == (name == 'kinect')


@pytest.mark.skipif(not message_class(TF), reason='tf2_msgs is not installed')
def test_live_tf_registers_depth_and_play_forwards_a_bags_tf(rig, tmp_path):
    rig.start('perception', '--params-file', presets()['orbbec'])
    clouds, sources = rig.listen('inpainted/points'), rig.listen('inpainted/source')
    entries = drivers.orbbec_unaligned()
    rig.stream(lambda: entries[:4], lambda: 'no transform joins' in rig.status)
    with running(
        [*COMMAND, 'play', str(write_bag(tmp_path / 'bag', entries)), '--loop', '--wait', '0']
    ):
        rig.stream(lambda: entries[:4], lambda: clouds and sources)
    drivers.check_cloud(
        np.frombuffer(clouds[0].data, POINT)[np.frombuffer(sources[0].data, np.uint8) == 1]
    )


def test_every_topic_comes_for_every_frame_even_an_empty_one(rig, frames):
    rig.start('perception', '-p', 'use_sim_time:=true')  # and no /clock ever comes
    heard = {
        topic: rig.listen(topic) for topic, output in OUTPUTS.items() if message_class(output.type)
    }
    rig.stream(lambda: rig.plain(frames[0]), lambda: all(heard.values()))
    assert (
        len(heard['glass/markers'][0].markers) == 1 + 2 * len(heard['glass/objects'][0].objects) > 1
    )
    assert heard['glass/points'][0].width == np.count_nonzero(heard['glass/mask'][0].data)
    blank = replace(
        frames[0], rgb=np.full_like(frames[0].rgb, 128), depth=np.full_like(frames[0].depth, 2)
    )
    rig.node.wait(1.5)
    counts, entries = {topic: len(messages) for topic, messages in heard.items()}, rig.plain(blank)
    rig.send(entries)
    assert rig.node.wait(
        PATIENCE, lambda: all(len(heard[topic]) > count for topic, count in counts.items())
    )
    assert not heard['detections'][-1].detections
    assert not heard['glass/instances'][-1].instances
    for topic, (*_, last) in heard.items():
        if topic.endswith('markers'):
            assert [(m.action, m.lifetime.sec) for m in last.markers] == [(3, 0)]
        else:
            assert fill(type(last.header)(), entries[1][2]['header']) == last.header


def test_it_follows_a_camera_through_every_change_and_says_what_is_missing(rig, frames):
    process, masks = (
        rig.start('glass_segmenter', '-p', 'glass.min_scor:=0.5'),
        rig.listen('glass/mask'),
    )
    assert rig.node.wait(PATIENCE, lambda: 'nothing publishes /depth/image' in rig.status)
    assert 'no setting glass.min_scor; the nearest is glass.min_score' in rig.log
    rig.stream(
        lambda: rig.plain(frames[0])[1:],
        lambda: rig.status.startswith('nothing publishes /rgb/camera_info'),
    )
    rig.unplug()

    rig.stream(lambda: rig.plain(frames[0]), lambda: len(masks) > 3, qos_profile_sensor_data)
    rig.stream(
        lambda: [
            *rig.plain(frames[0])[:1],
            ('/rgb/image', *image(frames[0].rgb, 'nv99')),
            ('/depth/image', *image(frames[0].depth, '32FC1')),
        ],
        lambda: "skipped a frame: /rgb/image: colour encoding 'nv99'" in rig.status,
        qos_profile_sensor_data,
    )
    rig.unplug()

    small = frames[0].resized(320, 240)
    restarted = [
        ('/rgb/camera_info', *info(small.camera)),
        (
            '/rgb/image/compressed',
            *compressed('rgb8; jpeg compressed bgr8', packed(small.rgb, '.jpg'), stamp=5),
        ),
        (
            '/depth/image/compressedDepth',
            *compressed(
                '16UC1; compressedDepth', bytes(12) + packed(to_millimetres(small.depth)), stamp=5
            ),
        ),
    ]
    rig.stream(lambda: restarted, lambda: masks[-1].width == 320 and rig.status == 'running')
    values = {entry.key: float(entry.value) for entry in rig.reports[-1].status[0].values}
    assert min(values[key] for key in ('rgb_hz', 'results_hz', 'latency_ms', 'bad_frames')) > 0
    assert process.poll() is None


def test_ten_megabyte_images_get_through_on_best_effort(rig, frames):
    rig.start('glass_segmenter')
    large, masks = frames[0].resized(2048, 1536), rig.listen('glass/mask')
    rig.stream(lambda: rig.plain(large), lambda: len(masks) > 4, qos_profile_sensor_data)
    assert (masks[-1].width, masks[-1].height, masks[-1].step) == (2048, 1536, 2048)


def test_a_cloud_is_filled_as_an_array_of_bytes():
    points = np.arange(5_000_000, dtype=np.uint8)
    data = fill(message_class('sensor_msgs/msg/PointCloud2')(), {'data': points}).data
    assert (data.typecode, data.tobytes()) == ('B', points.tobytes())


def test_a_forced_reliability_that_clashes_and_clocks_that_disagree_are_named(rig, frames):
    rig.start('detector', '-p', 'topics.reliability:=reliable')
    clash = '/rgb/image is best_effort but topics.reliability is reliable'
    rig.stream(lambda: rig.plain(frames[0]), lambda: clash in rig.status, qos_profile_sensor_data)
    rig.unplug()
    late = ('/depth/image', *image(frames[0].depth, '32FC1', stamp=500 * 10**9))
    rig.stream(lambda: [*rig.plain(frames[0])[:2], late], lambda: 's apart' in rig.status)
    assert 'camera.max_gap' in rig.status


def test_parameters_the_service_and_the_lifecycle(rig, frames):
    rig.start('detector', '-p', 'autostart:=false')
    heard = rig.listen('detections')

    def camera():
        return rig.plain(frames[0])

    def change(transition):
        return rig.call(
            ChangeState, '/detector/change_state', transition=Transition(id=transition)
        ).success

    def put(name, value):
        wanted = [Parameter(name, value=value).to_parameter_msg()]
        return rig.call(SetParameters, '/detector/set_parameters', parameters=wanted).results[0]

    refused = rig.call(NextResult, '/detector/next_result', camera)
    assert (refused.success, 'not active' in refused.message) == (False, True)
    assert change(Transition.TRANSITION_CONFIGURE)
    assert change(Transition.TRANSITION_ACTIVATE)
    rig.stream(camera, lambda: heard)
    assert rig.call(NextResult, '/detector/next_result', camera).detections.detections

    described = rig.call(
        DescribeParameters, '/detector/describe_parameters', names=list(Settings().flat())
    ).descriptors
    assert len([d for d in described if d.description]) == len(Settings().flat())
    assert not put('detection.min_score', 1.5).successful
    assert 'no such detector model' in put('detection.model', 'nowhere').reason
    assert put('camera.depth_fov', [75.0, 65.0]).successful
    assert put('detection.min_score', 1).successful
    answer = rig.call(NextResult, '/detector/next_result', camera)
    assert (answer.success, answer.detections.detections) == (True, [])

    assert change(Transition.TRANSITION_DEACTIVATE)
    assert rig.node.wait(PATIENCE, lambda: not rig.node.count_subscribers('/rgb/image'))
    assert change(Transition.TRANSITION_CLEANUP)


@pytest.mark.parametrize(
    ('moment', 'stop'),
    [
        ('start', signal.SIGINT),
        ('warm-up', signal.SIGINT),
        ('idle', signal.SIGTERM),
        ('busy', signal.SIGINT),
    ],
)
def test_a_signal_ends_it_quietly(moment, stop, rig, frames, monkeypatch, tmp_path):
    if moment == 'warm-up':
        monkeypatch.setenv('NUMBA_CACHE_DIR', str(tmp_path / 'empty'))
    process, heard = rig.start('perception'), rig.listen('inpainted/points')
    moments = {
        'start': lambda: 'numpy' in Path(f'/proc/{process.pid}/maps').read_text(),
        'warm-up': lambda: 'Compiling' in rig.log,
        'idle': lambda: 'ready' in rig.log,
        'busy': lambda: len(heard) > 2,
    }
    rig.stream(lambda: rig.plain(frames[0]) if moment == 'busy' else [], moments[moment])
    segments = re.findall(
        r'(/dev/shm/fastrtps_[0-9a-f]{16})_el',
        ' '.join(map(os.path.realpath, Path(f'/proc/{process.pid}/fd').iterdir())),
    )
    process.send_signal(stop)
    assert process.wait(PATIENCE) == 0
    assert segments or moment == 'start'
    assert not any(map(os.path.exists, segments))
    assert 'Traceback' not in rig.log
    assert 'ERROR' not in rig.log


def test_a_wrong_parameter_stops_it_with_one_line(rig):
    assert rig.start('detector', '-p', 'detection.min_score:=7.0').wait(PATIENCE) == 1
    assert rig.log.startswith('detector: detection.min_score cannot be 7.0')
    assert len(rig.log.splitlines()) == 1


@pytest.mark.flaky(reruns=2)  # under load, Fast DDS has been slow to discover the player
def test_play_loops_with_a_clock_and_doctor_sees_a_healthy_camera(rig, frames, tmp_path):
    assert 'problem: no image topic is published' in cli('doctor').stdout
    ticks, heard = (
        rig.listen('/clock', message_class('rosgraph_msgs/msg/Clock')),
        rig.listen('detections'),
    )
    rig.start('detector', '-p', 'use_sim_time:=true')
    bag = write_bag(tmp_path / 'bag', camera_messages(frames))
    with running(
        [*COMMAND, 'play', str(bag), '--loop', '--clock', '--rate', '0.5'], stderr=subprocess.PIPE
    ) as player:
        assert rig.node.wait(PATIENCE, lambda: len(heard) > 9 and len(ticks) > 9)
        report = cli('doctor')
        player.send_signal(signal.SIGINT)
        assert b'Traceback' not in player.communicate()[1]
    assert {stamp_of(message) for message in heard} == {frame.stamp for frame in frames}
    assert {tick.clock.sec * 10**9 + tick.clock.nanosec for tick in ticks} == {
        frame.stamp for frame in frames
    }
    assert (report.returncode, '/detector: running' in report.stdout) == (0, True), report.stdout


def test_a_slow_worker_takes_only_the_newest_job():
    worker, done, started, release, finished = Worker(), [], *(threading.Event() for _ in range(3))
    worker.offer(lambda: (started.set(), release.wait()))
    started.wait()
    for number in range(5):
        worker.offer(lambda number=number: (done.append(number), finished.set()))
    release.set()
    finished.wait()
    worker.stop()
    assert (done, worker.dropped) == ([4], 4)
