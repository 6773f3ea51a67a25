"""The public entry: frames in, results out.

pipeline = Pipeline()
result = pipeline(Frame(rgb, depth, camera))
"""

import logging
import threading
from collections.abc import Iterable

import numpy as np

from ctx_perception.depth.inpainter import inpaint
from ctx_perception.detection.detector import Detector
from ctx_perception.detection.tracks import Tracker
from ctx_perception.errors import InputError
from ctx_perception.frame import Camera, Frame
from ctx_perception.geometry.coverage import mark_unseen
from ctx_perception.glass.segmenter import GlassSegmenter
from ctx_perception.io.pairing import RESTART_NS
from ctx_perception.results import Box, Detection, GlassInstance, Result
from ctx_perception.settings import Settings
from ctx_perception.warm_up import exercise_kernels

__all__ = ['PRODUCTS', 'Camera', 'Frame', 'Pipeline', 'Result', 'Settings']

PRODUCTS = ('detections', 'glass', 'depth')


class Pipeline:
    """Finds objects and glass, and repairs depth. Use one for each camera, from one thread."""

    def __init__(
        self,
        settings: Settings | None = None,
        only: Iterable[str] = PRODUCTS,
        *,
        glass_given: bool = False,
    ) -> None:
        """Load what the products in `only` need. With `glass_given`, the caller finds the glass."""
        self.settings = settings = settings or Settings()
        self.products = frozenset([only] if isinstance(only, str) else only)
        if unknown := sorted(self.products - set(PRODUCTS)):
            raise InputError(f'{unknown[0]!r} is not a product; choose from {", ".join(PRODUCTS)}')
        finds_glass = self.products & {'glass', 'depth'} and not glass_given
        self._segmenter = GlassSegmenter(settings.glass, settings.threads) if finds_glass else None
        detects = 'detections' in self.products
        self._detector = Detector(settings.detection, settings.threads) if detects else None
        self.tracker = Tracker()
        self._stamp: int | None = None
        self._skipped: Frame | None = None

    def __call__(self, frame: Frame, glass: list[GlassInstance] | None = None) -> Result:
        """Process one frame. `glass` stands in for the pipeline's own, with `glass_given`."""
        self._follow_clock(frame.stamp)
        skipped, self._skipped = self._skipped, None
        if skipped and self._segmenter:  # the glass of a frame is steadied by the one before
            self._segmenter(mark_unseen(skipped, self.settings.camera.depth_fov))
        seen = mark_unseen(frame, self.settings.camera.depth_fov)
        detections = self._detect(seen)
        found = self._segmenter(seen) if self._segmenter else None
        instances = found.instances if found else glass or []
        inpainted = (
            inpaint(seen, instances, self.settings.depth) if 'depth' in self.products else None
        )
        return Result(frame, detections, found, inpainted)

    def skip(self, frame: Frame, tracks: Iterable[tuple[int, str, Box]]) -> None:
        """Go past a frame that was processed before, given each track's number, label and box."""
        self._follow_clock(frame.stamp)
        self._skipped = frame
        for number, label, box in tracks:
            self.tracker.remember(number, label, box, frame.stamp or 0)

    def warm_up(self) -> None:
        """Compile or load every kernel now, so that no frame has to wait for one."""
        notice = threading.Timer(
            3,
            logging.getLogger(__name__).warning,
            ['Compiling kernels, which takes about half a minute and happens once.'],
        )
        notice.daemon = True
        notice.start()
        try:
            exercise_kernels(self.products)
            blank = np.zeros((48, 64, 3), np.uint8)
            self(Frame(blank, np.ones((48, 64)), Camera(64, 48, 50, 50, 32, 24)))
        finally:
            notice.cancel()

    def _detect(self, frame: Frame) -> list[Detection] | None:
        if not self._detector:
            return None
        detections = self._detector(frame)
        return detections if frame.stamp is None else self.tracker(detections, frame.stamp)

    def _follow_clock(self, stamp: int | None) -> None:
        if stamp is None or (self._stamp is not None and stamp < self._stamp - RESTART_NS):
            self.tracker.reset()
        self._stamp = stamp
