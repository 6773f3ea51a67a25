"""Matching `glass/instances` to the frames that they were found in."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from ctx_perception.io.assembly import Pair, stamp_of
from ctx_perception.io.messages import OUTPUTS
from ctx_perception.nodes.messages import message_class

_TOPIC = 'glass/instances'
_BUFFERED = 15
_SILENCE = 3.0  # seconds


class GlassInput:
    """Calls `on_match` with a pair and its glass, whichever of the two came first."""

    def __init__(self, node: Node, on_match: Callable[[Pair, Any], None]) -> None:
        self._node, self._on_match = node, on_match
        self._pairs: dict[int, Pair] = {}
        self._glass: dict[int, Any] = {}
        self._matched = -_SILENCE
        kind = message_class(OUTPUTS[_TOPIC].type)
        self._subscription = node.create_subscription(
            kind, _TOPIC, lambda message: self._add(self._glass, stamp_of(message), message), 4
        )

    def close(self) -> None:
        """Unsubscribe."""
        self._node.destroy_subscription(self._subscription)

    def add_pair(self, pair: Pair) -> None:
        """Keep a frame until its glass comes."""
        self._add(self._pairs, pair.stamp, pair)

    def problems(self) -> list[str]:
        """What keeps frames from being matched, with its fix."""
        topic = self._subscription.topic_name
        if not self._node.count_publishers(topic):
            return [f'nothing publishes {topic}: start glass_segmenter']
        if self._pairs and time.monotonic() - self._matched > _SILENCE:
            return [f'no message on {topic} has the stamp of a recent frame: check glass_segmenter']
        return []

    def _add(self, buffer: dict[int, Any], stamp: int, item: Any) -> None:
        buffer.pop(stamp, None)
        buffer[stamp] = item
        if len(buffer) > _BUFFERED:
            del buffer[next(iter(buffer))]
        if stamp in self._pairs and stamp in self._glass:
            self._matched = time.monotonic()
            self._on_match(_take(self._pairs, stamp), _take(self._glass, stamp))


def _take(buffer: dict[int, Any], stamp: int) -> Any:
    """Remove an item, and those before it, whose partners were skipped."""
    while (oldest := next(iter(buffer))) != stamp:
        del buffer[oldest]
    return buffer.pop(stamp)
