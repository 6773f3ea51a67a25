"""Publishes the nearest point of glass on `nearest_glass`, from the inpainter's images.

Run it beside `perception`: python examples/nearest_glass.py
"""

import contextlib

import numpy as np
import rclpy
from cv_bridge import CvBridge
from geometry_msgs.msg import Point, PointStamped
from message_filters import Subscriber, TimeSynchronizer
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

GLASS = 3  # in inpainted/source


class NearestGlass(Node):
    """Every output has its frame's stamp, so an exact synchroniser pairs them."""

    def __init__(self) -> None:
        super().__init__('nearest_glass')
        self._bridge = CvBridge()
        self._publisher = self.create_publisher(PointStamped, 'nearest_glass', 5)
        inputs = [
            Subscriber(self, Image, 'inpainted/depth'),
            Subscriber(self, Image, 'inpainted/source'),
            Subscriber(self, CameraInfo, 'inpainted/camera_info'),
        ]
        self._synchroniser = TimeSynchronizer(inputs, 10)
        self._synchroniser.registerCallback(self._on_frame)

    def _on_frame(self, depth: Image, source: Image, info: CameraInfo) -> None:
        glass = self._bridge.imgmsg_to_cv2(source, 'mono8') == GLASS
        if not glass.any():
            return
        metres = np.where(glass, self._bridge.imgmsg_to_cv2(depth, '32FC1'), np.inf)
        row, column = np.unravel_index(metres.argmin(), metres.shape)
        ray = np.linalg.solve(np.reshape(info.k, (3, 3)), (column, row, 1))  # ignores distortion
        x, y, z = (ray * metres[row, column]).tolist()
        self._publisher.publish(PointStamped(header=depth.header, point=Point(x=x, y=y, z=z)))


if __name__ == '__main__':
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(NearestGlass())
