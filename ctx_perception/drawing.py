"""Results drawn over their frame, in Okabe and Ito's colour-blind-safe palette."""

import itertools
import zlib

import cv2
import numpy as np

from ctx_perception.frame import resize_colour, resize_nearest
from ctx_perception.results import Box, Detection, Glass, Mask, Result

Colour = tuple[int, int, int]

GLASS_COLOUR = (86, 180, 233)
_PALETTE = ((230, 159, 0), (0, 158, 115), (240, 228, 66), (213, 94, 0), (204, 121, 167))
_PANEL_WIDTH = 640
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def colour_of(label: str) -> Colour:
    """A class's colour, the same in every picture and marker."""
    return _PALETTE[zlib.crc32(label.encode()) % len(_PALETTE)]


def draw_detections(rgb: np.ndarray, detections: list[Detection]) -> np.ndarray:
    """Visible parts tinted, with a dashed box around the whole of each partly hidden object."""
    picture = rgb.copy()
    for detection in detections[::-1]:
        _tint(picture, detection.mask, colour_of(detection.label), 0.22)
    for detection in detections[::-1]:
        colour, text = colour_of(detection.label), f'{detection.label} {detection.score:.2f}'
        if detection.visible_fraction < 0.85:
            _dashed(picture, detection.box, colour)
            text += f', {detection.visible_fraction:.0%} seen'
        _caption(picture, text, detection.visible_box[:2], colour)
    return picture


def draw_glass(rgb: np.ndarray, glass: Glass) -> np.ndarray:
    """Each instance tinted and outlined."""
    picture = rgb.copy()
    for instance in glass.instances:
        _tint(picture, instance.mask, GLASS_COLOUR, 0.35)
        if instance.kind == 'pane':
            _caption(picture, 'pane', (instance.mask.x, instance.mask.y), GLASS_COLOUR)
    return picture


def sheet(result: Result) -> np.ndarray:
    """Colour, what was found in it, and depth before and after, as one RGB picture."""
    frame, found = result.frame, result.frame.rgb
    if result.detections is not None:
        found = draw_detections(found, result.detections)
    if result.glass:
        found = draw_glass(found, result.glass)
    size = (
        _PANEL_WIDTH,
        2 * max(1, round(_PANEL_WIDTH * frame.camera.height / frame.camera.width / 2)),
    )
    panels = {'camera': resize_colour(frame.rgb, size), 'found': resize_colour(found, size)}
    if result.inpainted:
        before, after = (resize_nearest(d, size) for d in (frame.depth, result.inpainted.depth))
        known = after[::8, ::8][np.isfinite(after[::8, ::8])]
        limits = np.percentile(1 / known, (1, 99.5)) if known.size else np.array([0, 1])
        panels |= {
            'sensor depth': _shaded(before, limits),
            'inpainted depth': _shaded(after, limits),
        }
    titled = [panel.copy() for panel in panels.values()]
    for title, panel in zip(panels, titled, strict=True):
        _caption(panel, title, (0, size[1]), (255, 255, 255))
    return np.vstack([np.hstack(titled[i : i + 2]) for i in range(0, len(titled), 2)])


def _shaded(depth: np.ndarray, limits: np.ndarray) -> np.ndarray:
    level = np.nan_to_num((1 / depth - limits[0]) / max(limits[1] - limits[0], 1e-6))
    picture = cv2.applyColorMap(
        (level.clip(0, 1) * 235 + 20).astype(np.uint8), cv2.COLORMAP_VIRIDIS
    )
    picture[~np.isfinite(depth)] = 0
    return picture[..., ::-1]


def _pen(picture: np.ndarray) -> int:
    return max(1, round(picture.shape[1] / _PANEL_WIDTH))


def _tint(picture: np.ndarray, mask: Mask, colour: Colour, strength: float) -> None:
    part, pixels = picture[mask.window], mask.pixels.view(np.uint8)
    tinted = cv2.transform(
        part, np.column_stack([np.eye(3) * (1 - strength), np.multiply(colour, strength)])
    )
    part[:] = cv2.copyTo(tinted, pixels, part.copy())
    contours, _ = cv2.findContours(
        pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.x, mask.y)
    )
    cv2.drawContours(picture, contours, -1, colour, _pen(picture), cv2.LINE_AA)


def _dashed(picture: np.ndarray, box: Box, colour: Colour) -> None:
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * box[2:] + box[:2]
    for start, end in itertools.pairwise(corners):
        dashes = int(np.abs(end - start).sum() / (14 * _pen(picture))) + 1
        ends = np.linspace(start, end, 2 * dashes).astype(np.int32).reshape(-1, 2, 2)
        cv2.polylines(picture, list(ends), False, colour, 2 * _pen(picture))


def _caption(picture: np.ndarray, text: str, corner: tuple[float, ...], colour: Colour) -> None:
    pen = _pen(picture)
    (width, height), descent = cv2.getTextSize(text, _FONT, 0.5 * pen, pen)
    x = int(max(min(corner[0], picture.shape[1] - width - 6), 0))
    y = int(min(max(corner[1], height + descent + 3), picture.shape[0]))
    cv2.rectangle(picture, (x, y - height - descent - 3), (x + width + 6, y), colour, -1)
    cv2.putText(picture, text, (x + 3, y - descent), _FONT, 0.5 * pen, (0, 0, 0), pen, cv2.LINE_AA)
