"""What a job used over time."""

import bisect
import math
import struct
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from pydantic import BaseModel

from cputally.model.machine import TICKS_PER_WINDOW
from cputally.model.run import FIGURES, Run
from cputally.util.units import whole_if_possible

# Monotonic nanoseconds, cput in microseconds, then memory and resident bytes or -1.
POINT = struct.Struct("<qqqq")
# Monotonic nanoseconds, minus the number of a figure that is InProfile, and its new value. The
# ledger keeps these among the points above, from which the sign tells them apart.
FIGURE_POINT = struct.Struct("<qqd8x")
PROFILE_FIGURES = {each.in_profile.number: each for each in FIGURES if each.in_profile}
PROFILE_NAMES = frozenset(each.name for each in PROFILE_FIGURES.values())
SHORTEST_WINDOW = 0.25
SAME_MOMENT_NS = 5_000_000


class Row(NamedTuple):
    elapsed_seconds: float
    cput_seconds: float
    cpu_utilization: float | None  # percent of one CPU
    memory_bytes: int | None
    memory_resident_bytes: int | None
    figures: Mapping[str, float] = MappingProxyType({})  # those InProfile that are known by then

    def by_column(self) -> dict[str, Any]:
        named = self._asdict() | dict(self.figures)
        return {column: named.get(column) for column in COLUMNS}


COLUMNS = [*Row._fields[:-1], *(PROFILE_FIGURES[number].name for number in sorted(PROFILE_FIGURES))]


class FigureChanges:
    """Adds to a run's points those of its other figures that have changed."""

    def __init__(self) -> None:
        self._written: dict[int, float] = {}

    def add_to(self, points: bytes, figures: Mapping[str, Any]) -> bytes:
        at = POINT.unpack_from(points, len(points) - POINT.size)[0]
        for number, figure in PROFILE_FIGURES.items():
            if (value := figures.get(figure.name)) not in (None, self._written.get(number)):
                self._written[number] = value
                points += FIGURE_POINT.pack(at, -number, value)
        return points


class Trace(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """Raw points, with what is needed to read them."""

    started: float
    tick: float
    points: bytes
    figure_points: bytes = b""

    @classmethod
    def of_mixed(cls, started: float, tick: float, mixed: bytes) -> "Trace":
        """From points of both kinds, as the ledger keeps them."""
        each = [mixed[at : at + POINT.size] for at in range(0, len(mixed), POINT.size)]
        points, figure_points = (
            b"".join(point for point in each if (point[15] > 127) == is_figure)
            for is_figure in (False, True)
        )
        return cls(started=started, tick=tick, points=points, figure_points=figure_points)

    def figures_at(self, moments: list[int], run: Run) -> Iterator[Mapping[str, float]]:
        """The figures at each of these rising moments. The last has the job's latest."""
        changes = sorted(FIGURE_POINT.iter_unpack(self.figure_points), reverse=True)
        figures: dict[str, float] = {}
        for moment in moments[:-1]:
            while changes and changes[-1][0] <= moment:
                _, number, value = changes.pop()
                if (figure := PROFILE_FIGURES.get(-number)) and math.isfinite(value):
                    figures = figures | {figure.name: whole_if_possible(value)}
            yield figures
        latest = {each.name: getattr(run, each.name) for each in PROFILE_FIGURES.values()}
        yield figures | {name: value for name, value in latest.items() if value is not None}

    def rows(self, run: Run) -> list[Row]:
        """The last row has the job's latest figures."""
        points = sorted({point[0]: point for point in POINT.iter_unpack(self.points)}.values())
        if points and run.cput is not None and run.walltime is not None:
            at = round((self.started + run.walltime + (run.suspended or 0)) * 1e9)
            last_at, last_usage, *memory = points[-1]
            usage = max(round(run.cput * 1e6), last_usage)
            if at - last_at < SAME_MOMENT_NS:
                at = points.pop()[0]
            points.append((at, usage, *memory))
        times = [point[0] / 1e9 for point in points]
        cputs = [point[1] / 1e6 for point in points]
        window = max(SHORTEST_WINDOW, TICKS_PER_WINDOW * self.tick)
        figures = self.figures_at([point[0] for point in points], run)
        return [
            Row(
                round(max(times[index] - self.started, 0.0), 6),
                cputs[index],
                _utilization(times, cputs, index, window),
                None if memory < 0 else memory,
                None if resident < 0 else resident,
                next(figures),
            )
            for index, (_, _, memory, resident) in enumerate(points)
        ]


def _utilization(times: list[float], cputs: list[float], index: int, window: float) -> float | None:
    """Over a trailing window, for the kernel charges time in ticks.

    Rows with less than a window behind them share the first window.
    """
    first = bisect.bisect_right(times, times[index] - window) - 1
    last = index
    if first < 0:
        first, last = 0, min(bisect.bisect_left(times, times[0] + window), len(times) - 1)
    span = times[last] - times[first]
    return round(100 * (cputs[last] - cputs[first]) / span, 3) if span > 0 else None


def cput_at(elapsed: list[float], cputs: list[float], moment: float) -> float:
    """Linear between points, which never shows a rate that the job did not reach."""
    after = bisect.bisect_left(elapsed, moment)
    if after == len(elapsed):
        return cputs[-1]
    if after == 0 or elapsed[after] == moment:
        return cputs[after]
    share = (moment - elapsed[after - 1]) / (elapsed[after] - elapsed[after - 1])
    return cputs[after - 1] + share * (cputs[after] - cputs[after - 1])
