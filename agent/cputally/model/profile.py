"""A job's CPU and memory over time."""

import bisect
import struct
from typing import NamedTuple

from pydantic import BaseModel

from cputally.model.job import Job
from cputally.model.machine import TICKS_PER_WINDOW

# Monotonic nanoseconds, cput in microseconds, then memory and resident bytes or -1.
POINT = struct.Struct("<qqqq")
SHORTEST_WINDOW = 0.25
SAME_MOMENT_NS = 5_000_000


class Row(NamedTuple):
    elapsed_seconds: float
    cput_seconds: float
    cpu_utilization: float | None  # percent of one CPU
    memory_bytes: int | None
    memory_resident_bytes: int | None


class Trace(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """Raw points, with what is needed to read them."""

    started: float
    tick: float
    points: bytes

    def rows(self, job: Job) -> list[Row]:
        """The last row has the job's latest cput."""
        points = sorted({point[0]: point for point in POINT.iter_unpack(self.points)}.values())
        if points and job.cput is not None and job.walltime is not None:
            at = round((self.started + job.walltime + (job.suspended or 0)) * 1e9)
            last_at, last_usage, *memory = points[-1]
            usage = max(round(job.cput * 1e6), last_usage)
            if at - last_at < SAME_MOMENT_NS:
                at = points.pop()[0]
            points.append((at, usage, *memory))
        times = [point[0] / 1e9 for point in points]
        cputs = [point[1] / 1e6 for point in points]
        window = max(SHORTEST_WINDOW, TICKS_PER_WINDOW * self.tick)
        return [
            Row(
                round(max(times[index] - self.started, 0.0), 6),
                cputs[index],
                _utilization(times, cputs, index, window),
                None if memory < 0 else memory,
                None if resident < 0 else resident,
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
