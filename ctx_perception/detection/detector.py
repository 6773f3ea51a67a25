"""From a frame to detections."""

import numpy as np

from ctx_perception.detection import features
from ctx_perception.detection.furniture import down_to_the_floor
from ctx_perception.detection.votes import Peaks, find_peaks
from ctx_perception.frame import Frame, resize_colour, resize_nearest
from ctx_perception.geometry.boxes import fit_box, without_strays
from ctx_perception.geometry.grids import enlarge, window_around
from ctx_perception.geometry.surface import Surface
from ctx_perception.network import Network, input_size
from ctx_perception.results import Box, Detection, Mask
from ctx_perception.settings import DetectionSettings

_VISIBLE = 0.35  # of a peak's strongest cell


class Detector:
    """Learned votes, accumulated into objects and traced back to visibility masks."""

    def __init__(self, settings: DetectionSettings, threads: int) -> None:
        self._settings = settings
        self._network = Network('detector', settings.model, threads)
        self.classes: list[str] = self._network.metadata['classes']

    def __call__(self, frame: Frame) -> list[Detection]:
        """The objects in `frame`, best first."""
        size = input_size(frame.camera.size, features.INPUT_PIXELS)
        surface = features.surface_for(frame, size)
        geometry = features.geometry_input(surface, frame.camera.resized(*size).fx)
        output = self._network(resize_colour(frame.rgb, size), geometry)
        peaks = find_peaks(output, self._settings.min_score)
        scale = np.tile(np.divide(frame.camera.size, size), 2)
        peaks = peaks._replace(visible=peaks.visible * scale, whole=peaks.whole * scale)
        return [self._describe(peaks, i, frame, surface) for i in range(len(peaks.labels))]

    def _describe(self, peaks: Peaks, index: int, frame: Frame, surface: Surface) -> Detection:
        visibility, window = (
            peaks.visibility[index],
            window_around(peaks.visible[index], frame.camera.size),
        )
        pixels = enlarge(visibility, frame.camera.size, window) > _VISIBLE
        points = _points(visibility, surface)
        detection = Detection(
            label=self.classes[peaks.labels[index]],
            score=float(peaks.scores[index]),
            box=_box(peaks.whole[index]),
            visible_box=_box(peaks.visible[index]),
            mask=Mask(window[1].start, window[0].start, pixels),
            visible_fraction=float(peaks.fractions[index]),
            box_3d=fit_box(points, surface.up),
        )
        return (
            down_to_the_floor(detection, points, surface, frame) if detection.box_3d else detection
        )


def _box(edges: np.ndarray) -> Box:
    left, top, right, bottom = edges.tolist()
    return Box(left, top, right - left, bottom - top)


def _points(visibility: np.ndarray, surface: Surface) -> np.ndarray:
    rows, columns, _ = surface.points.shape
    inside = np.flatnonzero(resize_nearest(visibility, (columns, rows)) > 0.6)
    points = surface.points.reshape(-1, 3)[inside[:: len(inside) // 400 + 1]]
    return without_strays(points)
