"""One self-contained HTML page about a recording: a map, what was seen when, and frames."""

import base64
import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ctx_perception.io.export.drawing import sheet
from ctx_perception.io.export.plan_view import PlanView, css_colour
from ctx_perception.io.export.tally import labels_in
from ctx_perception.results import Result, Source, WorldObject

_THUMBNAILS = 48  # evenly spread, and at most as many again of things seen for the first time
_MOST_ROWS, _MOST_SPANS = 300, 200
_WIDTH = 800
_STYLE = """
body{font:16px/1.4 system-ui,sans-serif;margin:2em auto;padding:0 1em;max-width:1200px;
color:#1a1a1a;background:#fff}
h1,p,figcaption{overflow-wrap:anywhere}.note{color:#555;font-size:14px}
.map{width:100%;max-height:78vh;border:1px solid #ccc}
.scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}
td,th{padding:.25em 1.2em .25em 0;text-align:left;white-space:nowrap;border-bottom:1px solid #eee}
td:last-child,th:last-child{width:50%;min-width:240px;padding-right:0}
.line{position:relative;height:16px;background:#f3f3f3}
.line a{position:absolute;height:100%;min-width:4px;background:#555}
.line a:hover{outline:2px solid #000;z-index:1}:target{background:#fff3c4}
main{display:grid;gap:1.5em;grid-template-columns:repeat(auto-fill,minmax(min(520px,100%),1fr))}
figure{margin:0}img{width:100%}
"""


@dataclass
class _Row:
    """One of the world's objects or, without a world, one class."""

    label: str
    glass: str | None
    thing: WorldObject | None = None
    frames: int = 0
    most_at_once: int = 0
    spans: list[list[float]] = field(default_factory=list)

    def seen(self, time: float, count: int, bridged: float) -> None:
        """Add a sighting. It joins the last span across a gap of up to `bridged`."""
        self.frames, self.most_at_once = self.frames + 1, max(self.most_at_once, count)
        if not self.spans or time - self.spans[-1][1] > bridged:
            self.spans.append([time, time])
        self.spans[-1][1] = time
        if len(self.spans) > _MOST_SPANS:
            shortest = int(np.argmin(np.diff(np.ravel(self.spans))[1::2]))
            self.spans[shortest][1] = self.spans.pop(shortest + 1)[1]


class _Figure(NamedTuple):
    time: float
    number: int
    markup: str


def _table_row(cells: Iterable[object], last: str, anchor: str = '', tag: str = 'td') -> str:
    """`cells` are text, and `last` is markup."""
    escaped = ''.join(f'<{tag}>{html.escape(str(cell))}' for cell in cells)
    return (f'<tr id="{anchor}">' if anchor else '<tr>') + f'{escaped}<{tag}>{last}'


class Report:
    """Follows what is found in every frame, and keeps pictures of some.

    Its time is seconds from the start of a video, or the number of a still.
    """

    def __init__(self, title: str) -> None:
        self._title, self._count, self._step = title, 0, 1
        self._time = 0.0
        self._stamp: int | None = None
        self._even: list[_Figure] = []
        self._firsts: list[_Figure] = []
        self._rows: dict[int | str, _Row] = {}
        self._present: set[int | str] = set()
        self._plan, self._sources = PlanView(), np.zeros(len(Source))

    def add(self, result: Result) -> None:
        """Take in one frame."""
        stamp = result.frame.stamp
        passed = 1.0 if stamp is None else max(stamp - (self._stamp or 0), 0) / 1e9
        self._time, self._stamp = (self._time + passed) * bool(self._count), stamp
        anything_new = self._follow(result, max(0.5, 1.01 * passed))
        self._plan.add(result)
        if result.inpainted and result.frame.has_depth:
            sample = result.inpainted.source[::4, ::4].ravel()
            self._sources += np.bincount(sample, minlength=len(Source))
        if len(self._even) == _THUMBNAILS:
            self._even, self._step = self._even[::2], 2 * self._step
        if self._count % self._step == 0:
            self._even.append(self._figure(result))
        elif anything_new and len(self._firsts) < _THUMBNAILS:
            self._firsts.append(self._figure(result))
        self._count += 1

    def _follow(self, result: Result, bridged: float) -> bool:
        """Note what is in view, and say whether any of it is new."""
        known = len(self._rows)
        if world := result.world:
            self._present = {thing.id for thing in world.objects}
            for thing in world.objects:
                row = self._rows.setdefault(thing.id, _Row(thing.label, thing.glass))
                row.label, row.glass, row.thing = thing.label, thing.glass, thing
                if thing.last_seen == world.stamp:
                    row.seen(self._time, 1, bridged)
        else:
            for label, count in labels_in(result).items():
                row = _Row(label, 'glass' if label.startswith('glass ') else None)
                self._rows.setdefault(label, row).seen(self._time, count, bridged)
        grown = len(self._rows) > known
        if len(self._rows) > len(self._present) + 2 * _MOST_ROWS:
            kept = self._present.union(self._ranked()[:_MOST_ROWS])
            self._rows = {key: row for key, row in self._rows.items() if key in kept}
        return grown

    def _ranked(self) -> list[int | str]:
        """Glass first, and then what was seen longest."""
        return sorted(self._rows, key=lambda k: (not self._rows[k].glass, -self._rows[k].frames))

    def _when(self, time: float) -> str:
        return f'no. {time + 1:.0f}' if self._stamp is None else f'{time:.1f} s'

    def _figure(self, result: Result) -> _Figure:
        picture = sheet(result)[..., ::-1]
        size = _WIDTH, max(len(picture) * _WIDTH // picture.shape[1], 1)
        small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        coded = base64.b64encode(cv2.imencode('.jpg', small, [cv2.IMWRITE_JPEG_QUALITY, 80])[1])
        name, found = html.escape(result.frame.name), labels_in(result).most_common()
        caption = html.escape(', '.join(f'{label} ({n})' for label, n in found))
        markup = (
            f'<figure id="frame-{self._count}"><img alt="Frame {name}" '
            f'src="data:image/jpeg;base64,{coded.decode()}"><figcaption><b>{self._when(self._time)}'
            f'</b> {name}: {caption or "nothing found"} <a href="#timeline">timeline</a>'
            '</figcaption></figure>'
        )
        return _Figure(self._time, self._count, markup)

    def _timeline(self, spans: list[list[float]], figures: list[_Figure], style: str = '') -> str:
        """Bars, each of which leads to the first picture within it, or else to the nearest."""
        bars, tail = [], float(self._stamp is None)
        percent = 99.5 / max(self._time + tail, 1e-9)
        for start, end in spans:
            nearest = min(figures, key=lambda f: max(start - f.time, f.time - end, 0))
            when = self._when(start) + f' to {self._when(end)}' * (end > start)
            bars.append(
                f'<a href="#frame-{nearest.number}" title="{when}" style="{style};'
                f'left:{start * percent:.2f}%;width:{(end + tail - start) * percent:.2f}%"></a>'
            )
        return f'<div class="line">{"".join(bars)}</div>'

    def _table(self, figures: list[_Figure]) -> Iterator[str]:
        placed = any(row.thing for row in self._rows.values())
        columns = ('Position (m)', 'Size (m)') if placed else ('In frames', 'Most at once')
        yield _table_row(
            ('Found', *columns, 'First and last seen'),
            f'{self._when(0)} to {self._when(self._time)}',
            tag='th',
        )
        ticks = [[figure.time] * 2 for figure in figures]
        yield _table_row(('pictures', '', '', ''), self._timeline(ticks, figures))
        for key in self._ranked()[:_MOST_ROWS]:
            row, cells = self._rows[key], self._cells(self._rows[key])
            bars = self._timeline(
                row.spans, figures, f'background:{css_colour(row.label, row.glass)}'
            )
            yield _table_row(cells, bars, f'object-{key}' if row.thing else '')

    def _cells(self, row: _Row) -> list[object]:
        ends = (row.spans[0][0], row.spans[-1][1]) if row.spans else ()
        seen = ', '.join(map(self._when, ends)) or 'before this recording'
        if not (thing := row.thing):
            return [row.label, row.frames, row.most_at_once, seen]
        notes = ['glass'] * (thing.glass == 'vessel') + ['gone'] * (thing.id not in self._present)
        name = f'{thing.label} {thing.id}' + f' ({", ".join(notes)})' * bool(notes)
        place = ', '.join(f'{value:.2f}' for value in thing.box_3d.centre)
        return [name, place, ' \u00d7 '.join(f'{side:.2f}' for side in thing.box_3d.size), seen]

    def map(self) -> str:
        """The world from above as SVG, or nothing where there is no world."""
        rows = (row for key, row in self._rows.items() if key in self._present)
        return self._plan.svg([row.thing for row in rows if row.thing])

    def page(self, summary: str) -> str:
        """The HTML. `summary` says what was read."""
        title, figures = html.escape(self._title), sorted(self._even + self._firsts)
        plan, frame = self.map(), html.escape(self._plan.frame)
        plan += bool(plan) * (
            f'<p class="note">From above, in metres in <code>{frame}</code>. Glass is blue. The '
            "black line is the camera's path, from the open dot to the filled one.</p>"
        )
        shares = self._sources / max(self._sources.sum(), 1)
        depth = ', '.join(f'{shares[source]:.1%} {source.name.lower()}' for source in Source)
        cut = f' The first {_MOST_ROWS} things are listed.' * (len(self._rows) > _MOST_ROWS)
        return (
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
            f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
            f'<h1>{title}</h1><p>{html.escape(summary)}</p>{plan}'
            '<h2 id="timeline">What was seen, and when</h2>'
            f'<div class="scroll"><table>{"".join(self._table(figures))}</table></div>'
            f'<p class="note">A bar leads to its picture.{cut}</p><h2>Frames</h2>'
            + f'<p class="note">Depth: {depth}.</p>' * bool(shares.any())
            + f'<main>{"".join(figure.markup for figure in figures)}</main></html>\n'
        )
