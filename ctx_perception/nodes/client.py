"""A plain node for the commands that talk to ROS."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from ctx_perception.nodes.environment import prepare_process


class Client(Node):
    """A node in a context of its own, whose callbacks run while it waits."""

    def __init__(self, name: str, context: rclpy.Context) -> None:
        super().__init__(name, context=context)
        self._spinner = SingleThreadedExecutor(context=context)
        self._spinner.add_node(self)

    def wait(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Run callbacks for `seconds`, or `until` something holds. Returns whether it does."""
        deadline = time.monotonic() + seconds
        while not until() and (left := deadline - time.monotonic()) > 0:
            self._spinner.spin_once(min(left, 0.05))
        return bool(until())


@contextmanager
def client(name: str, arguments: list[str] | None = None) -> Iterator[Client]:
    """Join the ROS graph for a `with` block. `arguments` are ROS's, from `--ros-args` on."""
    prepare_process()
    context = rclpy.Context()
    rclpy.init(
        args=arguments or [], context=context, signal_handler_options=SignalHandlerOptions.NO
    )
    node = Client(name, context)
    try:
        yield node
    finally:
        node.destroy_node()
        context.try_shutdown()
