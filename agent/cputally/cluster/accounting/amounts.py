"""What a run used and held between two moments.

Every amount is the difference of a whole number that depends only on the moment. So adjoining
periods add up exactly. That number is known at the run's start, at each midnight and at its end.
Between those, CPU time follows the profile, and all else is spread evenly.
"""

import bisect
import operator
import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from cputally.cluster.accounting.calendar import SECOND, Calendar, Period, microseconds
from cputally.cluster.accounting.run import COUNTERS, MILLI, Run, counters_of
from cputally.model.profile import POINT, Trace

MIDNIGHT = struct.Struct(f"<{3 + len(COUNTERS)}q")  # a Progress
MIB = 1 << 20


class Amounts(NamedTuple):
    """CPUs and GPUs in microseconds, and memory in MiB-seconds."""

    cput: int = 0
    allocated: int = 0
    used: int = 0  # the cput of runs whose CPUs are known
    idle: int = 0
    memory_held: int = 0
    memory_judged: int = 0  # held by runs whose peak is known
    memory_needed: int = 0  # their peak, for as long as they ran
    gpus_held: int = 0
    metered_cput: int = 0  # that of runs whose energy is known
    # The run's COUNTERS, in their order.
    gpus_measured: int = 0
    gpus_busy: int = 0
    gpus_idle: int = 0
    energy: int = 0
    io_read: int = 0
    io_written: int = 0


class Progress(NamedTuple):
    moment: int
    walltime: int
    cput: int
    counters: tuple[int, ...] = (0,) * len(COUNTERS)


def amounts_of(run: Any, walltime: Any, cput: Any, counters: Any, choose: Any = None) -> Amounts:
    """Those of a run that has come this far.

    The same arithmetic makes the SQL: `run` is then the table's columns, and `choose` is CASE.
    """
    choose = choose or _choose
    allocated = _times(run.held_cpus, walltime, MILLI)
    held = _times(run.held_memory // MIB, walltime, SECOND)
    peak = choose(run.memory_peak != None, run.memory_peak, 0)  # noqa: E711
    needed = choose(peak < run.held_memory, peak, run.held_memory)
    # A job that used more than it held does not make up for the idleness of others.
    has_idle = _times(run.held_cpus, run.walltime, MILLI) > run.cput
    return Amounts(
        cput,
        allocated,
        choose(run.held_cpus > 0, cput, 0),
        choose(has_idle, allocated - cput, 0),
        held,
        choose(peak > 0, held, 0),
        _times(needed // MIB, walltime, SECOND),
        _times(run.held_gpus, walltime, MILLI),
        choose(run.energy > 0, cput, 0),
        *counters,
    )


def _choose(condition: bool, one: int, other: int) -> int:
    return one if condition else other


def _times(amount: Any, time: Any, unit: int) -> Any:
    """amount * time // unit, with no product that overflows SQL's 64 bits."""
    return amount * (time // unit) + amount * (time % unit) // unit


def whole(run: Run) -> Amounts:
    return amounts_of(run, run.walltime, run.cput, counters_of(run))


def _known(run: Run) -> list[Progress]:
    midnights = (
        Progress._make((*each[:3], each[3:])) for each in MIDNIGHT.iter_unpack(run.midnights)
    )
    return [Progress(run.start, 0, 0), *midnights, _end_of(run)]


def _end_of(run: Run) -> Progress:
    return Progress(run.end, run.walltime, run.cput, counters_of(run))


def _between(moment: int, points: Sequence[tuple[int, int]]) -> int:
    """On the straight line between the two points around the moment."""
    after = bisect.bisect_right(points, moment, key=operator.itemgetter(0))
    if after in (0, len(points)):
        return points[-bool(after)][1]
    (early, low), (late, high) = points[after - 1 : after + 1]
    return low + (high - low) * (moment - early) // (late - early)


def profile_points(run: Run, trace: Trace | None) -> list[tuple[int, int]]:
    """Each moment of the profile, and the cput by then, which never falls."""
    if not trace:
        return []
    offset = run.start - microseconds(trace.started)
    points, highest = [], 0
    for at, cput, _, _ in sorted(POINT.iter_unpack(trace.points)):
        highest = max(highest, cput)
        points.append((at // 1000 + offset, highest))
    return points


def _cput_at(moment: int, early: Progress, late: Progress, profile: list[tuple[int, int]]) -> int:
    after = bisect.bisect_right(profile, moment, key=operator.itemgetter(0))
    near = [
        (at, min(max(cput, early.cput), late.cput))
        for at, cput in profile[max(after - 1, 0) : after + 1]
        if early.moment < at < late.moment
    ]
    return _between(moment, [(early.moment, early.cput), *near, (late.moment, late.cput)])


def _progress(moment: int, known: list[Progress], profile: list[tuple[int, int]]) -> Progress:
    after = bisect.bisect_right(known, moment, key=operator.itemgetter(0))
    if after in (0, len(known)):
        return known[-bool(after)]._replace(moment=moment)
    early, late = known[after - 1 : after + 1]
    walltime = _between(moment, [early[:2], late[:2]])
    counters = tuple(
        _between(moment, [(early.moment, low), (late.moment, high)]) if high else 0
        for low, high in zip(early.counters, late.counters, strict=True)
    )
    return Progress(moment, walltime, _cput_at(moment, early, late, profile), counters)


def with_midnights(run: Run, earlier: Run | None, trace: Trace | None, calendar: Calendar) -> Run:
    """What was seen of the run earlier stays, so a later suspension does not change past days."""
    days = range(calendar.day_of(run.start) + 1, calendar.day_of(run.end - 1) + 1)
    if not days:
        return run
    first, last = Progress(run.start, 0, 0), _end_of(run)
    seen = _known(earlier)[1:] if earlier and earlier.start == run.start else []
    if earlier and not earlier.measured:  # nothing was seen
        seen = []
    kept = [
        Progress(
            at,
            min(walltime, run.walltime),
            min(cput, run.cput),
            tuple(map(min, counters, last.counters)),
        )
        for at, walltime, cput, counters in seen
        if at < run.end
    ]
    profile, packed = profile_points(run, trace), []
    for day in days:
        point = _progress(calendar.start_of(day), [first, *kept, last], [])
        if profile:
            point = point._replace(cput=_cput_at(point.moment, first, last, profile))
        packed.append(MIDNIGHT.pack(*point[:3], *point.counters))
    return run._replace(midnights=b"".join(packed))


def _difference(run: Run, early: Progress, late: Progress) -> Amounts:
    before, after = (amounts_of(run, *point[1:]) for point in (early, late))
    return Amounts._make(map(operator.sub, after, before))


def within(run: Run, period: Period, trace: Trace | None) -> Amounts:
    known, profile = _known(run), profile_points(run, trace)
    return _difference(run, *(_progress(moment, known, profile) for moment in period))


def by_day(run: Run, calendar: Calendar) -> Iterator[tuple[int, Amounts]]:
    if not run.midnights:
        yield calendar.day_of(run.start), whole(run)
        return
    for early, late in pairwise(_known(run)):
        yield calendar.day_of(early.moment), _difference(run, early, late)
