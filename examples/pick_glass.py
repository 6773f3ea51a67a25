"""Asks for the nearest glass on the table, and prints its pose and width in `base_link`.

Run it beside `perception`: python examples/pick_glass.py ["wine glass"]
"""

import argparse
import json
import sys
import time

import numpy as np
import rclpy
from ctx_perception.msg import World, WorldSurface
from ctx_perception.srv import QueryWorld
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

REACH = 2.0  # metres from base_link
TABLE_HEIGHTS = 0.4, 1.2  # metres, in a fixed frame that lies on the floor


def is_table(surface: WorldSurface) -> bool:
    """Whether a level surface is at a table's height."""
    return TABLE_HEIGHTS[0] < np.mean([point.z for point in surface.outline]) < TABLE_HEIGHTS[1]


def find(node: Node, label: str, seconds: float) -> dict[str, object]:
    """Wait until something with `label` is known to stand on a table, and describe the nearest."""
    tables: list[int] = []

    def on_world(world: World) -> None:
        tables[:] = [surface.id for surface in world.surfaces if is_table(surface)]

    node.create_subscription(World, 'world', on_world, 1)
    query = node.create_client(QueryWorld, 'world/query')
    end, reason = time.monotonic() + seconds, 'nothing answers on world/query'
    while time.monotonic() < end:
        rclpy.spin_once(node, timeout_sec=1)
        if not query.service_is_ready():
            continue
        asked = query.call_async(QueryWorld.Request(label=label, frame='base_link', radius=REACH))
        rclpy.spin_until_future_complete(node, asked, timeout_sec=2)
        if not (answer := asked.result()):
            continue
        reason = answer.message or 'it is not on a table'
        node.get_logger().info(f'Waiting: {reason}', throttle_duration_sec=5, skip_first=True)
        for glass in (thing for thing in answer.objects if thing.supported_by in tables):
            place, turn = glass.box_3d.pose.position, glass.box_3d.pose.orientation
            return {
                'id': glass.id,
                'label': glass.label,
                'frame': answer.header.frame_id,
                'position': [place.x, place.y, place.z],
                'orientation': [turn.x, turn.y, turn.z, turn.w],
                'width': glass.box_3d.size.y,  # the shorter level side, for the fingers
                'height': glass.box_3d.size.z,
            }
    sys.exit(f'No {label}: {reason}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('label', nargs='?', default='vessel')
    parser.add_argument('--wait', type=float, default=120, help='seconds, at most')
    given = parser.parse_args(rclpy.utilities.remove_ros_args(sys.argv)[1:])
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    print(json.dumps(find(Node('pick_glass'), given.label, given.wait)))
