"""Lays out a chart, which parts.html draws as SVG. page.js adds the cursor, legend and zoom."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

HEIGHT = 1000  # of a panel, in the units of its paths. Each step is one unit wide


class Series(NamedTuple):
    label: str
    values: Sequence[float | None]  # one for each step
    style: str = "used"  # a class of style.css


class Line(NamedTuple):
    """A level across a panel, or a moment down it."""

    label: str
    at: float
    style: str = "request"


def round_step(span: float, most: int) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten, of which `most` cover the span."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(each * power for each in (1, 2, 5, 10) if each * power * most >= span)


@dataclass
class Panel:
    title: str
    series: list[Series]
    levels: list[Line] = field(default_factory=list)
    moments: list[Line] = field(default_factory=list)

    @cached_property
    def ticks(self) -> list[float]:
        tops = [max(filter(None, each.values), default=0) for each in self.series]
        highest = max([*tops, *(level.at for level in self.levels), 0]) * 1.02 or 1
        step = round_step(highest, 4)
        return [number * step for number in range(math.ceil(highest / step) + 1)]

    def percent_from_top(self, value: float) -> str:
        return f"{100 - 100 * value / self.ticks[-1]:.2f}%"

    def heights(self, series: Series) -> list[int | None]:
        scale = HEIGHT / self.ticks[-1]
        return [None if value is None else round(value * scale) for value in series.values]

    def path(self, series: Series) -> str:
        """Return its steps as an SVG path, from which page.js also reads the values."""
        parts, place, is_drawing = [], 0, False
        for height, same in itertools.groupby(self.heights(series)):
            width = len(list(same))
            if height is not None:
                parts.append(f"{'V' if is_drawing else f'M{place} '}{HEIGHT - height}h{width}")
            place, is_drawing = place + width, height is not None
        return "".join(parts)


@dataclass
class Chart:
    """Panels that share one axis, from `start` to `end` of `unit`."""

    panels: list[Panel]
    start: float
    end: float
    steps: int
    unit: str
    seconds: int = 0  # in that unit, if it can be zoomed

    def ticks(self) -> Iterator[float]:
        step = round_step(self.end - self.start, 7)
        first, last = math.ceil(self.start / step), math.floor(self.end / step)
        return (number * step for number in range(first, last + 1))

    def percent_from_left(self, moment: float) -> str:
        return f"{100 * (moment - self.start) / (self.end - self.start):.2f}%"

    def legend(self) -> dict[str, str]:
        """Return the style of each series' label. A label in several panels is one entry."""
        return {each.label: each.style for panel in self.panels for each in panel.series}
