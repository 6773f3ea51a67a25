"""Results as ROS messages, written once for the nodes and for bags.

A message is described by a dict of its fields. `nodes.messages` turns that into an rclpy message
and `io.result_bag` into a bag's. Fields that are left out keep their defaults.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ctx_perception import drawing
from ctx_perception.frame import Frame
from ctx_perception.geometry.boxes import Box3D
from ctx_perception.geometry.cloud import POINT
from ctx_perception.results import (
    Box,
    Detection,
    Glass,
    GlassInstance,
    Inpainted,
    Mask,
    Result,
    Source,
)

Fields = dict[str, Any]

_FLOAT32 = 7
_LINE_LIST, _TEXT, _DELETE_ALL = 5, 9, 3
_EDGES = [(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]


def stamp(nanoseconds: int) -> Fields:
    """builtin_interfaces/Time."""
    return dict(zip(('sec', 'nanosec'), divmod(nanoseconds, 10**9), strict=True))


def header(frame: Frame) -> Fields:
    """The header of everything made from `frame`."""
    return {'stamp': stamp(frame.stamp or 0), 'frame_id': frame.frame_id}


def image(frame: Frame, pixels: np.ndarray) -> Fields:
    """sensor_msgs/Image with tight rows: rgb8, mono8 or 32FC1."""
    encoding = 'rgb8' if pixels.ndim == 3 else '32FC1' if pixels.dtype == np.float32 else 'mono8'
    return {
        'header': header(frame),
        'height': pixels.shape[0],
        'width': pixels.shape[1],
        'encoding': encoding,
        'step': pixels[0].nbytes,
        'data': _bytes(pixels),
    }


def camera_info(frame: Frame) -> Fields:
    """sensor_msgs/CameraInfo of the frame's own pixels."""
    camera = frame.camera
    model = 'rational_polynomial' if len(camera.distortion) > 5 else 'plumb_bob'
    return {
        'header': header(frame),
        'height': camera.height,
        'width': camera.width,
        'distortion_model': 'equidistant' if camera.fisheye else model,
        'd': np.array(camera.distortion or (0.0,) * 5),
        'k': camera.matrix.ravel(),
        'r': np.eye(3).ravel(),
        'p': np.column_stack([camera.matrix, np.zeros(3)]).ravel(),
    }


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _cloud(frame: Frame, points: np.ndarray, *, dense: bool) -> Fields:
    return {
        'header': header(frame),
        'height': points.shape[0],
        'width': points.shape[1],
        'fields': [
            {'name': name, 'offset': 4 * index, 'datatype': _FLOAT32, 'count': 1}
            for index, name in enumerate(POINT.names or ())
        ],
        'point_step': POINT.itemsize,
        'row_step': POINT.itemsize * points.shape[1],
        'data': _bytes(points),
        'is_dense': dense,
    }


def _vector(values: np.ndarray) -> Fields:
    return dict(zip('xyzw', values.tolist(), strict=False))


def _pose(box: Box3D) -> Fields:
    return {'position': _vector(box.centre), 'orientation': _vector(box.quaternion)}


def _box_3d(box: Box3D) -> Fields:
    return {'pose': _pose(box), 'size': _vector(box.size)}


def _mask(mask: Mask) -> Fields:
    height, width = mask.pixels.shape
    data = _bytes(mask.pixels * np.uint8(255))
    return {'x': mask.x, 'y': mask.y, 'width': width, 'height': height, 'data': data}


def _detections(frame: Frame, detections: list[Detection]) -> Fields:
    described = [
        {
            'label': d.label,
            'score': d.score,
            'box': d.box._asdict(),
            'visible_box': d.visible_box._asdict(),
            'mask': _mask(d.mask),
            'visible_fraction': d.visible_fraction,
            'track': d.track or 0,
            **({'has_box_3d': True, 'box_3d': _box_3d(d.box_3d)} if d.box_3d else {}),
        }
        for d in detections
    ]
    return {'header': header(frame), 'detections': described}


def _markers(frame: Frame, boxes: list[tuple[str, Box3D, drawing.Colour]]) -> Fields:
    """Each array first deletes the last one's markers, so that none needs a lifetime."""
    markers: list[Fields] = [{'header': header(frame), 'ns': 'clear', 'action': _DELETE_ALL}]
    for number, (text, box, colour) in enumerate(boxes):
        rgba = dict(zip('rgba', [*(c / 255 for c in colour), 1.0], strict=True))
        shared = {'header': header(frame), 'id': number, 'color': rgba}
        corners = [_vector(corner) for corner in box.corners]
        points = [corners[end] for edge in _EDGES for end in edge]
        above = box.centre + box.rotation[:, 2] * (box.size[2] / 2 + 0.04)
        markers += [
            shared | {'ns': 'boxes', 'type': _LINE_LIST, 'scale': {'x': 0.005}, 'points': points},
            shared | {'ns': 'labels', 'type': _TEXT, 'scale': {'z': 0.05}, 'text': text,
                      'pose': {'position': _vector(above)}},
        ]  # fmt: skip
    return {'markers': markers}


def _detection_markers(frame: Frame, detections: list[Detection]) -> Fields:
    return _markers(
        frame, [(d.label, d.box_3d, drawing.colour_of(d.label)) for d in detections if d.box_3d]
    )


def _glass_markers(frame: Frame, inpainted: Inpainted) -> Fields:
    return _markers(
        frame, [(o.instance.kind, o.box_3d, drawing.GLASS_COLOUR) for o in inpainted.objects]
    )


def _vision_detection(frame: Frame, detection: Detection, box: Fields) -> Fields:
    guess = {'hypothesis': {'class_id': detection.label, 'score': detection.score}}
    pose = {'pose': {'pose': _pose(detection.box_3d)}} if detection.box_3d else {}
    return {
        'header': header(frame),
        'results': [guess | pose],
        'bbox': box,
        'id': str(detection.track or ''),
    }


def _vision_2d(frame: Frame, detections: list[Detection]) -> Fields:
    described = []
    for detection in detections:
        x, y, width, height = detection.box
        centre = {'position': {'x': x + width / 2, 'y': y + height / 2}}
        described.append(
            _vision_detection(
                frame, detection, {'center': centre, 'size_x': width, 'size_y': height}
            )
        )
    return {'header': header(frame), 'detections': described}


def _vision_3d(frame: Frame, detections: list[Detection]) -> Fields:
    described = [
        _vision_detection(frame, d, {'center': _pose(d.box_3d), 'size': _vector(d.box_3d.size)})
        for d in detections
        if d.box_3d
    ]
    return {'header': header(frame), 'detections': described}


def _instances(frame: Frame, glass: Glass) -> Fields:
    described = [
        {
            'id': instance.id,
            'kind': instance.kind,
            'score': instance.score,
            'mask': _mask(instance.mask),
            'elevation_columns': instance.elevation.shape[1],
            'elevation': instance.elevation.ravel(),
        }
        for instance in glass.instances
    ]
    return {'header': header(frame), 'instances': described}


def _read_mask(mask: Any) -> Mask:
    return Mask(
        mask.x, mask.y, np.frombuffer(mask.data, np.uint8).reshape(mask.height, mask.width) > 0
    )


def read_detections(message: Any) -> list[Detection]:
    """The inverse of what `detections` carries, less the 3D boxes."""

    def box(entry: Any) -> Box:
        return Box(entry.x, entry.y, entry.width, entry.height)

    return [
        Detection(d.label, d.score, box(d.box), box(d.visible_box), _read_mask(d.mask),
                  d.visible_fraction, track=d.track or None)
        for d in message.detections
    ]  # fmt: skip


def read_instances(message: Any) -> list[GlassInstance]:
    """The inverse of what `glass/instances` carries."""
    instances = []
    for entry in message.instances:
        elevation = np.array(entry.elevation, np.float32).reshape(-1, entry.elevation_columns)
        mask = _read_mask(entry.mask)
        instances.append(GlassInstance(entry.id, entry.kind, entry.score, mask, elevation))
    return instances


def _objects(frame: Frame, inpainted: Inpainted) -> Fields:
    described = [
        {'id': i.id, 'kind': i.kind, 'score': i.score, 'confidence': sure, 'box_3d': _box_3d(box)}
        for i, box, sure in inpainted.objects
    ]
    return {'header': header(frame), 'objects': described}


def _glass_points(frame: Frame, inpainted: Inpainted) -> Fields:
    return _cloud(frame, inpainted.cloud[inpainted.source == Source.GLASS.value][None], dense=True)


class Output(NamedTuple):
    """A topic's product, its type, and its message from the frame and that product's result."""

    product: str
    type: str
    make: Callable[[Frame, Any], Fields]

    def describe(self, result: Result) -> Fields:
        """The message for `result`."""
        parts = {'detections': result.detections, 'glass': result.glass, 'depth': result.inpainted}
        return self.make(result.frame, parts[self.product])


_IMAGE, _CLOUD = 'sensor_msgs/msg/Image', 'sensor_msgs/msg/PointCloud2'
_MARKERS = 'visualization_msgs/msg/MarkerArray'

# In order of publication: what a robot acts on comes before what people look at.
OUTPUTS = {
    'glass/instances': Output('glass', 'ctx_perception/msg/GlassInstances', _instances),
    'detections': Output('detections', 'ctx_perception/msg/Detections', _detections),
    'detections/boxes_2d': Output('detections', 'vision_msgs/msg/Detection2DArray', _vision_2d),
    'detections/boxes_3d': Output('detections', 'vision_msgs/msg/Detection3DArray', _vision_3d),
    'glass/objects': Output('depth', 'ctx_perception/msg/GlassObjects', _objects),
    'glass/points': Output('depth', _CLOUD, _glass_points),
    'glass/mask': Output('glass', _IMAGE, lambda f, glass: image(f, glass.mask)),
    'inpainted/camera_info': Output(
        'depth', 'sensor_msgs/msg/CameraInfo', lambda f, _: camera_info(f)
    ),
    'inpainted/depth': Output('depth', _IMAGE, lambda f, filled: image(f, filled.depth)),
    'inpainted/source': Output('depth', _IMAGE, lambda f, filled: image(f, filled.source)),
    'inpainted/points': Output(
        'depth', _CLOUD, lambda f, filled: _cloud(f, filled.cloud, dense=False)
    ),
    'glass/probability': Output('glass', _IMAGE, lambda f, glass: image(f, glass.probability)),
    'detections/markers': Output('detections', _MARKERS, _detection_markers),
    'glass/markers': Output('depth', _MARKERS, _glass_markers),
    'detections/image': Output(
        'detections', _IMAGE, lambda f, found: image(f, drawing.draw_detections(f.rgb, found))
    ),
    'glass/image': Output(
        'glass', _IMAGE, lambda f, glass: image(f, drawing.draw_glass(f.rgb, glass))
    ),
}
