"""What a job used over time."""

import bisect
import math
import struct
from collections import defaultdict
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
# Monotonic nanoseconds, a task's id or -1 for a whole step, PART_MARK, the cput of that in
# microseconds, and the beginning of the step's id. They are kept among the figures' points.
PART_POINT = struct.Struct("<qiiq8s")
PART_MARK = -(1 << 30)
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


class PartRow(NamedTuple):
    """A step's, or one task's, CPU time at one moment."""

    elapsed_seconds: float
    step: str
    task: int | None
    cput_seconds: float
    cpu_utilization: float | None  # since its previous row, in percent of one CPU


def part_point(at: float, step: str, task: int | None, cput: float) -> bytes:
    number = -1 if task is None else task
    return PART_POINT.pack(round(at * 1e9), number, PART_MARK, round(cput * 1e6), step.encode())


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

    def part_rows(self, run: Run, by_task: bool) -> list[PartRow]:
        """Return the rows of each step, or of each task."""
        ids = {step.id.encode()[:8]: step.id for step in run.steps}
        series: dict[tuple[str, int | None], dict[int, int]] = defaultdict(dict)
        for at, task, mark, usage, step in PART_POINT.iter_unpack(self.figure_points):
            if mark == PART_MARK:
                name = ids.get(step := step.rstrip(b"\0")) or step.decode(errors="replace")
                series[name, None if task < 0 else task][at] = usage
        began = {name: min(each) for (name, task), each in series.items() if task is None}
        for (name, _), points in series.items():
            if name in began and not series[name, None][began[name]]:  # its start was seen
                points.setdefault(began[name], 0)
        rows = [
            row
            for (name, task), points in series.items()
            if (task is not None) == by_task
            for row in self._rows_of_part(name, task, sorted(points.items()))
        ]
        return sorted(rows, key=lambda row: (row.elapsed_seconds, row.step, row.task))

    def _rows_of_part(
        self, step: str, task: int | None, points: list[tuple[int, int]]
    ) -> Iterator[PartRow]:
        times, cputs = [at / 1e9 for at, _ in points], [usage / 1e6 for _, usage in points]
        for index, (moment, cput) in enumerate(zip(times, cputs, strict=True)):
            elapsed = round(max(moment - self.started, 0.0), 6)
            yield PartRow(elapsed, step, task, cput, _utilization(times, cputs, index, self.window))

    @property
    def window(self) -> float:
        return max(SHORTEST_WINDOW, TICKS_PER_WINDOW * self.tick)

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
        figures = self.figures_at([point[0] for point in points], run)
        return [
            Row(
                round(max(times[index] - self.started, 0.0), 6),
                cputs[index],
                _utilization(times, cputs, index, self.window),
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
