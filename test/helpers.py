"""Messages as drivers send them, recordings of those, and the command line."""

import json
import struct
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from forks import Fork
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ctx_perception.cli.main import main
from ctx_perception.frame import to_millimetres
from ctx_perception.geometry.cloud import coordinates, make_cloud
from ctx_perception.io.export import messages, rle
from ctx_perception.io.export.result_bag import build, message_types
from ctx_perception.io.recordings import open_recording
from ctx_perception.io.recordings.folders import write_frame

ROOT = Path(__file__).parents[1]
IMAGE, COMPRESSED = 'sensor_msgs/msg/Image', 'sensor_msgs/msg/CompressedImage'
INFO, TF = 'sensor_msgs/msg/CameraInfo', 'tf2_msgs/msg/TFMessage'
COMMAND = [str(Path(sys.executable).with_name('ctx-perception'))]


def shared(name):
    path = ROOT.parent / 'shared' / name
    if not path.exists():
        pytest.skip(f'the real data in {path} is not here')
    return path


def cli(*arguments, **options):
    """Run a command in a fork or, given `subprocess.run`'s options, from the executable."""
    command = [*COMMAND, *map(str, arguments)]
    if options:
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, 'stdout'), Path(folder, 'stderr')
        with Fork(main, command, *streams) as process:
            status = process.wait(600)
        return subprocess.CompletedProcess(command, status, *map(Path.read_text, streams))


def repeated(frames, count):
    """A video that jumps to the next of `frames` after every four, so it has carried frames too."""
    return [
        replace(frames[i // 4 % len(frames)], stamp=10**9 + i * 4 * 10**7) for i in range(count)
    ]


def header(stamp=10**9, frame_id='optical'):
    return {'stamp': messages.stamp(stamp), 'frame_id': frame_id}


def image(pixels, encoding, padding=0, big_endian=False, **head):
    """Type and fields of an Image."""
    ordered = pixels.astype(pixels.dtype.newbyteorder('>' if big_endian else '<'), order='C')
    rows = np.pad(
        ordered.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=7
    )
    return IMAGE, {
        'header': header(**head),
        'height': pixels.shape[0],
        'width': pixels.shape[1],
        'encoding': encoding,
        'is_bigendian': int(big_endian),
        'step': rows.shape[1],
        'data': rows.ravel(),
    }


def compressed(form, data, **head):
    return COMPRESSED, {
        'header': header(**head),
        'format': form,
        'data': np.frombuffer(data, np.uint8),
    }


def info(camera, changes=None, **head):
    projection = np.column_stack([camera.matrix, np.zeros(3)])
    fields = {
        'header': header(**head),
        'width': camera.width,
        'height': camera.height,
        'distortion_model': 'plumb_bob',
        'd': np.array(camera.distortion or [0.0] * 5),
        'k': camera.matrix.ravel(),
        'p': projection.ravel(),
    }
    return INFO, fields | (changes or {})


def cloud_message(frame, *, body=False, rows=None):
    """As PCL lays it out: 32 bytes a point, with the colour at 16."""
    cloud = make_cloud(frame.depth, frame.rgb, frame.camera)
    points = np.zeros((*cloud.shape, 8), np.float32)
    points[..., :3] = (
        coordinates(cloud)[..., [2, 0, 1]] * (1, -1, -1) if body else coordinates(cloud)
    )
    points.view(np.uint32)[..., 4] = cloud['rgb']
    rows, offsets = rows or len(cloud), {'x': 0, 'y': 4, 'z': 8, 'rgb': 16}
    return 'sensor_msgs/msg/PointCloud2', {
        'header': header(),
        'height': rows,
        'width': cloud.size // rows,
        'fields': [{'name': n, 'offset': o, 'datatype': 7, 'count': 1} for n, o in offsets.items()],
        'point_step': 32,
        'row_step': 32 * cloud.size // rows,
        'data': points.view(np.uint8).ravel(),
    }


def transform(parent, child, translation, rotation=(0.0, 0.0, 0.0, 1.0), stamp=0):
    pose = {
        'translation': dict(zip('xyz', translation, strict=True)),
        'rotation': dict(zip('xyzw', rotation, strict=True)),
    }
    return TF, {
        'transforms': [
            {'header': header(stamp, parent), 'child_frame_id': child, 'transform': pose}
        ]
    }


def message(described):
    return build(message_types(), *described)


def packed(pixels, suffix='.png'):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def rvl(depth):
    """A plain RVL encoder."""
    nibbles, previous, values, at = [], 0, depth.ravel().tolist(), 0

    def put(number):
        while number > 7:
            nibbles.append(number & 7 | 8)
            number >>= 3
        nibbles.append(number)

    while at < len(values):
        start = at
        while at < len(values) and not values[at]:
            at += 1
        put(at - start)
        start = at
        while at < len(values) and values[at]:
            at += 1
        put(at - start)
        for value in values[start:at]:
            put(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    digits = ''.join(f'{n:x}' for n in nibbles + [0] * (-len(nibbles) % 8))
    words = [int(digits[i : i + 8], 16) for i in range(0, len(digits), 8)]
    return struct.pack(f'<{2 + len(words)}I', depth.shape[1], depth.shape[0], *words)


def camera_messages(frames, prefix='/camera', colour=None, depth=None):
    """(topic, type, fields) of a plain registered camera, with millimetre depth."""
    colour = colour or (lambda rgb, **head: image(rgb, 'rgb8', **head))
    depth = depth or (lambda mm, **head: image(mm, '16UC1', **head))
    entries = []
    for frame in frames:
        entries += [
            (f'{prefix}/rgb/camera_info', *info(frame.camera, stamp=frame.stamp)),
            (f'{prefix}/rgb/image_raw', *colour(frame.rgb, stamp=frame.stamp)),
            (f'{prefix}/depth/image_raw', *depth(to_millimetres(frame.depth), stamp=frame.stamp)),
        ]
    return entries


def write_bag(path, entries, storage='MCAP', compression=None):
    """A ROS 2 bag. Record times only keep the order, as they are not the headers' times."""
    store, connections = message_types(), {}
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        for time, (topic, kind, fields) in enumerate(entries, 1):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(
                connections[topic], time, store.serialize_cdr(message((kind, fields)), kind)
            )
    return path


def write_ros1_bag(path, entries, compression=None):
    store, connections, writer = get_typestore(Stores.ROS1_NOETIC), {}, rosbag1.Writer(path)
    store.register(
        get_types_from_msg('geometry_msgs/TransformStamped[] transforms', 'tf/msg/tfMessage')
    )
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        for time, (topic, kind, fields) in enumerate(entries, 1):
            kind = 'tf/msg/tfMessage' if kind == TF else kind
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            fields = {
                name.upper() if len(name) == 1 else name: value for name, value in fields.items()
            }
            writer.write(
                connections[topic], time, store.serialize_ros1(build(store, kind, fields), kind)
            )
    return path


def write_video(folder, frames):
    """A lossless folder in TUM's layout."""
    for layer in ('rgb', 'depth'):
        (folder / layer).mkdir(parents=True)
        lines = [
            f'{f.stamp // 10**9}.{f.stamp % 10**9:09d} {layer}/{i:06d}.png'
            for i, f in enumerate(frames)
        ]
        (folder / f'{layer}.txt').write_text('\n'.join(['# timestamp filename', *lines]))
    for index, frame in enumerate(frames):
        cv2.imwrite(str(folder / 'rgb' / f'{index:06d}.png'), frame.rgb[..., ::-1])
        cv2.imwrite(str(folder / 'depth' / f'{index:06d}.png'), to_millimetres(frame.depth) * 5)
    camera = {key: value for key, value in asdict(frames[0].camera).items() if value}
    (folder / 'camera.json').write_text(json.dumps(camera).replace('"fx"', '\n"fx"'))
    return folder


def chair_back(shot):
    """The mask of what shows of a chair over the table."""
    return shot.chairs[0] & (np.arange(480) < 230)[:, None]


def write_coco(folder, shots, masks, category, *, boxes_only=False):
    """Stills with annotations.json. `masks` gives each shot's objects."""
    coco = {'categories': [{'id': 1, 'name': category}], 'images': [], 'annotations': []}
    for number, shot in enumerate(shots):
        write_frame(folder, shot.frame)
        coco['images'].append({'id': number, 'file_name': f'{shot.frame.name}.jpg'})
        for mask in masks(shot):
            entry = {'bbox': cv2.boundingRect(mask.astype(np.uint8))}
            if not boxes_only:
                entry['segmentation'] = rle.encode(mask, (0, 0), shot.frame.camera.size)
            coco['annotations'].append({'image_id': number, 'category_id': 1, **entry})
    (folder / 'annotations.json').write_text(json.dumps(coco))
    return folder


def read_all(path, settings=None):
    with open_recording(path, settings) as source:
        return list(source.frames())


def files(folder):
    """The bytes of each result file."""
    found = (f for f in folder.rglob('*') if f.is_file() and f.name != 'run.json')
    return {str(f.relative_to(folder)): f.read_bytes() for f in found}
