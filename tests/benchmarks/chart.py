"""Line charts as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle, product
from pathlib import Path

WIDTH, HEIGHT = 760, 380
LEFT, RIGHT, TOP, BOTTOM = 64, 560, 40, 328
# Okabe and Ito's, which colour-blind readers can tell apart. Further lines are dashed.
COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("none", "7 3", "2 2")

type Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    label: str
    log: bool = False

    def shows(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)


class Scale:
    """An axis that spans `values`, from the pixel `start` to the pixel `end`."""

    def __init__(self, axis: Axis, values: Sequence[float], start: int, end: int) -> None:
        self.log, self.start, self.end = axis.log, start, end
        least, most = self._stretch(min(values)), self._stretch(max(values))
        margin = (most - least) / 30 or 0.5
        self.least, self.most = least - margin, most + margin

    def _stretch(self, value: float) -> float:
        return math.log10(value) if self.log else value

    def pixel(self, value: float) -> float:
        share = (self._stretch(value) - self.least) / (self.most - self.least)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        span = self.most - self.least
        if self.log and span >= 1:
            powers = range(math.floor(self.least), math.ceil(self.most) + 1)
            factors = (1, 2, 5) if span < 3.5 else (1,)
            ticks = [factor * 10.0**power for power in powers for factor in factors]
            return [tick for tick in ticks if self.least <= math.log10(tick) <= self.most]
        least, most = (10**self.least, 10**self.most) if self.log else (self.least, self.most)
        unit = 10.0 ** math.floor(math.log10((most - least) / 8))
        step = next(unit * it for it in (1, 2, 5, 10) if (most - least) / (unit * it) <= 8)
        return [step * it for it in range(math.ceil(least / step), math.floor(most / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" {more}>{escape(text)}</text>'


def _stroke(pixels: Sequence[Point], style: str) -> str:
    points = " ".join(f"{x:g},{y:g}" for x, y in pixels)
    return f'<polyline points="{points}" fill="none" {style}/>'


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    # A value of y to mark with a line across the chart, and its caption.
    level: tuple[float, str] | None = None

    def write(self, path: Path, lines: Mapping[str, Sequence[Point]]) -> None:
        """`lines` are by their names in the legend. Points that no axis can show are left out."""
        shown = {
            name: [(x, y) for x, y in points if self.x.shows(x) and self.y.shows(y)]
            for name, points in lines.items()
        }
        xs, ys = zip(*(point for points in shown.values() for point in points), strict=True)
        across = Scale(self.x, xs, LEFT, RIGHT)
        up = Scale(self.y, (*ys, self.level[0]) if self.level else ys, BOTTOM, TOP)
        elements = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}"'
            f' viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">',
            f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
            *self._frame(across, up),
            *self._lines(across, up, shown),
            "</svg>\n",
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(elements))

    def _frame(self, across: Scale, up: Scale) -> Iterator[str]:
        yield _text(LEFT, TOP - 16, self.title, "start", 'font-size="14" font-weight="bold"')
        yield _text((LEFT + RIGHT) / 2, BOTTOM + 38, self.x.label)
        yield _text(-(TOP + BOTTOM) / 2, 18, self.y.label, more='transform="rotate(-90)"')
        for tick in across.ticks():
            x = across.pixel(tick)
            yield _stroke([(x, TOP), (x, BOTTOM)], 'stroke="#e4e4e4"')
            yield _text(x, BOTTOM + 17, f"{tick:g}")
        for tick in up.ticks():
            y = up.pixel(tick)
            yield _stroke([(LEFT, y), (RIGHT, y)], 'stroke="#e4e4e4"')
            yield _text(LEFT - 6, y + 4, f"{tick:g}", "end")
        yield _stroke([(LEFT, TOP), (LEFT, BOTTOM), (RIGHT, BOTTOM)], 'stroke="#666"')
        if self.level:
            y = up.pixel(self.level[0])
            yield _stroke([(LEFT, y), (RIGHT, y)], 'stroke="#666" stroke-dasharray="4 4"')
            yield _text(LEFT + 6, y - 5, self.level[1], "start", 'fill="#666"')

    def _lines(self, across: Scale, up: Scale, lines: dict[str, list[Point]]) -> Iterator[str]:
        styles = cycle(product(DASHES, COLOURS))
        for index, (name, points) in enumerate(lines.items()):
            dashes, colour = next(styles)
            style = f'stroke="{colour}" stroke-width="1.8" stroke-dasharray="{dashes}"'
            yield _stroke([(across.pixel(x), up.pixel(y)) for x, y in points], style)
            row = TOP + 8 + 19 * index
            yield _stroke([(RIGHT + 14, row), (RIGHT + 38, row)], style)
            yield _text(RIGHT + 44, row + 4, name, "start")
