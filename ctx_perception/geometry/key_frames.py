"""Work on key frames, done beside the frames that follow them."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from ctx_perception.geometry.motion import KEY_PERIOD_NS, Motion
from ctx_perception.geometry.prepared import PreparedFrame
from ctx_perception.runtime.scheduling import Task

Value = TypeVar('Value')
_MIN_OVERLAP = 0.9  # with the last frame worked on; less brings the next one forward
_MAX_TRAVEL = 0.08  # metres; more does too, since carrying by a homography leaves out parallax


class _Job(NamedTuple):
    key: int
    time: int
    task: Task


class KeyFrameWork(Generic[Value]):
    """A value takes effect `lag` nanoseconds of stamps after its frame, however fast the machine.

    On stills, and where a video starts or jumps, it takes effect at once. While the view stays,
    key frames within `period` of the last are passed over.
    """

    def __init__(self, pool: ThreadPoolExecutor | None, lag: int, period: float = 0) -> None:
        self._pool, self._lag, self._period = pool, lag, period
        self._current: _Job | None = None
        self._pending: _Job | None = None

    def offer(self, seen: PreparedFrame, work: Callable[[], Value]) -> None:
        """Begin `work` if `seen` is due for it. Returns at once."""
        newest = self._pending or self._current
        if newest and not self._is_due(seen, newest):
            return
        if self._pending:
            self._pending.task.finish()
        self._current, self._pending = newest, _Job(seen.key, seen.time, Task(work, self._pool))

    def _is_due(self, seen: PreparedFrame, newest: _Job) -> bool:
        motion = seen.motion_since(newest.key)
        if not motion:
            return True
        aged = seen.time - newest.time > self._period - KEY_PERIOD_NS / 2
        moved = motion.overlap < _MIN_OVERLAP or math.hypot(*motion.transform[:3, 3]) > _MAX_TRAVEL
        return seen.is_key and (aged or moved or not seen.is_continuous)

    def latest(self, seen: PreparedFrame) -> tuple[Value, Motion | None]:
        """The value in effect, and the motion since its frame, which is None if that is `seen`."""
        current, pending = self._current, self._pending
        usable = current and seen.is_continuous and seen.motion_since(current.key)
        if pending and (not usable or seen.time - pending.time >= self._lag):
            self._current, self._pending = pending, None
        assert self._current
        try:
            return self._current.task.value, seen.motion_since(self._current.key)
        except BaseException:
            self._current = None  # so that one bad frame does not fail those after it
            raise
