"""What a node reports on /diagnostics and, while something is wrong, in its log."""

import time
from collections import Counter, deque

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

_PATIENCE = 3  # reports before a problem is logged
_REPEAT = 15.0
_ERROR_AGE = 3.0


class Health:
    """Collects timings and faults from the worker; `report` publishes them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, '/diagnostics', 10)
        self._counts: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()
        self._timings: deque[tuple[float, float]] = deque(maxlen=30)
        self._error, self._error_time = '', -_REPEAT
        self._report_time = time.monotonic()
        self._bad_reports = 0
        self._logged_time = -_REPEAT

    def succeeded(self, arrival: float, stamp: int) -> None:
        """Count a frame, now published, that was complete at `arrival` on the steady clock."""
        self._counts['results'] += 1
        age = (self._node.get_clock().now().nanoseconds - stamp) / 1e6
        self._timings.append((1e3 * (time.monotonic() - arrival), age))

    def failed(self, reason: str) -> None:
        """Count a bad frame, and log it unless one has just been."""
        self._counts['bad'] += 1
        self._error, self._error_time = f'skipped a frame: {reason}', time.monotonic()
        self._node.get_logger().error(self._error, throttle_duration_sec=2)

    def errors(self) -> list[str]:
        """The last bad frame's reason, if it is recent."""
        return [self._error] if time.monotonic() - self._error_time < _ERROR_AGE else []

    def report(self, problems: list[str], inputs: Counter[str], drops: dict[str, int]) -> None:
        """Publish rates since the last report, totals and `problems`."""
        now, counts = time.monotonic(), self._counts + inputs
        recent, elapsed = counts - self._reported, now - self._report_time
        self._reported, self._report_time = counts, now
        values: dict[str, float] = {
            f'{key}_hz': recent[key] / elapsed for key in ('rgb', 'depth', 'results')
        }
        values |= {'frames': counts['results'], 'bad_frames': counts['bad'], **drops}
        if timings := list(self._timings):
            latencies, ages = map(sorted, zip(*timings, strict=True))
            values |= {
                'latency_ms': latencies[len(ages) // 2],
                'frame_age_ms': ages[len(ages) // 2],
            }
        faults = problems + self.errors()
        worst = DiagnosticStatus.WARN if recent['results'] else DiagnosticStatus.ERROR
        status = DiagnosticStatus(
            level=worst if faults else DiagnosticStatus.OK,
            name=self._node.get_fully_qualified_name(),
            hardware_id='ctx_perception',
            message='; '.join(faults) or 'running',
            values=[KeyValue(key=key, value=str(round(value, 1))) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
        self._bad_reports = self._bad_reports + 1 if problems else 0
        if self._bad_reports > _PATIENCE and now - self._logged_time > _REPEAT:
            self._logged_time = now
            self._node.get_logger().warning('waiting: ' + '; '.join(problems))
