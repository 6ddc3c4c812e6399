"""Show how much of the machine was there, allocated and truly used, and how long jobs waited.

What was available is the scheduler's word, less the hosts that were down or drained. A wait runs
from when a job was eligible, and counts in the period in which it started. It is for admins."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cputally.cluster.accounting.availability import Available, Machine
from cputally.cluster.accounting.calendar import Period, month_name, month_of
from cputally.cluster.accounting.measures import MEASURES, NONE, Amounts
from cputally.cluster.accounting.slices import UNKNOWN_WAIT
from cputally.cluster.reports.question import InPeriod, Text, flag, names_in, report
from cputally.model.efficiency import ratio
from cputally.model.table import Column, Json, Table, data_columns
from cputally.model.units import COUNT, CPU_SECONDS, SECONDS, SHARE
from cputally.output.gaps import period_in_words
from cputally.util.units import count, format_share

if TYPE_CHECKING:
    from cputally.cluster.reports.context import Context

EXAMPLES = """  cputally capacity --month 2026-11 --by queue
  cputally capacity --since 2026-01-01 --by queue,month --format csv
  cputally capacity --since 30d --by size"""

_SHOWN: dict[str, Callable[[Any], str | None]] = {
    "queue": lambda queue: queue or None,
    "month": month_name,
    "size": lambda most: f"{most // 4 + 1}-{most}" if most > 1 else str(most or "") or None,
}
# Each has its title, and the names of what was available, allocated and used.
_RESOURCES = {
    "cpu": ("CPUs", "available_cpu_seconds", "allocated_cpu_seconds", "cput"),
    "memory": ("Memory", "available_memory_gib_seconds", "memory_gib_seconds", "peak_gib_seconds"),
    "gpu": ("GPUs", "available_gpu_seconds", "gpu_seconds", "busy_gpu_seconds"),
}
_KNOWN_BY = {
    "cput": "judged_cpu_seconds",
    "peak_gib_seconds": "judged_gib_seconds",
    "busy_gpu_seconds": "measured_gpu_seconds",
}
_COLUMNS = [
    Column("available_cpu_seconds", "Available", CPU_SECONDS, is_optional=True),
    Column("allocated_cpu_seconds", "Allocated", CPU_SECONDS, is_optional=True),
    Column("cput", "Used", CPU_SECONDS, is_optional=True),
    *(
        Column(f"{name}_{kind}_share", f"{title} {kind}", SHARE, is_optional=True)
        for name, (title, *_) in _RESOURCES.items()
        for kind in ("allocated", "used")
    ),
    Column("jobs_started", "Started", COUNT),
    Column("wait_median_seconds", "Median wait", SECONDS),
    Column("wait_p90_seconds", "90% waited up to", SECONDS),
    *data_columns([*_RESOURCES["memory"][1:], *_RESOURCES["gpu"][1:], "complete"]),
]


class CapacityQuestion(InPeriod):
    by: Text = flag("LIST", "any of queue,month,size (default: month); size is in CPUs", "month")


@report("capacity")
def capacity(context: "Context", asked: CapacityQuestion) -> Table:
    context.viewer.must_be_admin("see the whole machine's figures")
    by, sums = names_in(asked.by, _SHOWN), context.sums(context.period(asked), asked)
    period = context.with_records(sums.period)
    machines, waits = context.machines(period), context.waits(sums.period, by)
    held, total = sums.with_total([] if "size" in by else by)
    groups = {*waits} if "size" in by else {*waits, *held, *_groups(context, period, machines, by)}

    def row(group: tuple[Any, ...]) -> Json:
        own = dict(zip(by, group, strict=True))
        shown = {name: _SHOWN[name](value) for name, value in own.items()}
        if "size" in by:  # a host has no size of job
            return shown | _figures(None, None) | _of_waits(waits[group])
        since, until = context.calendar.month(own["month"]) if "month" in by else period
        part = Period(max(since, period.since), min(until, period.until))
        available = _available(context, machines, own.get("queue"), part)
        return shown | _figures(available, held.get(group, {})) | _of_waits(waits[group])

    every_wait: Counter[int] = Counter()
    for each in waits.values():
        every_wait.update(each)
    whole = _figures(_available(context, machines, None, period), total) | _of_waits(every_wait)
    rows, about = list(map(row, sorted(groups))), context.described(sums.period) | {"by": by}
    found = context.gaps(sums, [], total)
    if any(
        each["available_cpu_seconds"] is None
        for each in ([whole] if "size" in by else [whole, *rows])
    ):
        found.append(context.gap("unknown_size", _why_unknown(context, machines, "queue" in by)))
    columns = [Column(name, name.capitalize(), unknown=NONE) for name in by]
    title = f"Capacity {period_in_words(about)}"
    notes = list(_notes(whole, total, every_wait))
    return Table([*columns, *_COLUMNS], rows, whole, found, title, notes, about)


def _groups(
    context: "Context", period: Period, machines: Sequence[Machine], by: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """Yield the groups that have hosts, whether or not any job ran there."""
    first, last = (context.calendar.day_of(each) for each in (period.since, period.until - 1))
    values: dict[str, set[Any]] = {
        "queue": {queue for machine in machines for queue in machine.sizes if queue},
        "month": set(map(month_of, range(first, last + 1))),
    }
    if any(machine.sizes for machine in machines):
        yield from itertools.product(*(values[name] for name in by))


def _available(
    context: "Context", machines: Sequence[Machine], queue: str | None, period: Period
) -> Available | None:
    """Return what a queue or the whole cluster had, if that is known for all of the period."""
    own = [each for each in machines if queue is None or queue in each.sizes]
    starts = [each.known_since(bool(queue)) for each in own]
    needed = max(period.since, context.first_start or 0)  # a new cluster had no size before
    if queue == "" or not own or any(start is None or start > needed for start in starts):
        return None
    parts = [each.available(queue or "", period) for each in own]
    return Available(*map(sum, zip(*parts, strict=True)))


def _figures(available: Available | None, amounts: Amounts | None) -> Json:
    figures: Json = {}
    for there, (name, (_, *names)) in zip(available or [None] * 3, _RESOURCES.items(), strict=True):
        allocated = used = None
        if amounts is not None:
            allocated, used = (MEASURES[each].value(amounts) for each in names[1:])
            if allocated and not (used or amounts.get(_KNOWN_BY[names[2]])):
                used = None
        if name != "cpu" and not there:  # the scheduler does not count them
            there = None
        figures |= dict(zip(names, (there, allocated, used), strict=True))
        figures[f"{name}_allocated_share"] = ratio(allocated, there)
        figures[f"{name}_used_share"] = ratio(used, there)
    return figures


def _of_waits(waits: Mapping[int, int]) -> Json:
    known = sorted(each for each in waits.items() if each[0] != UNKNOWN_WAIT)
    ranks = list(itertools.accumulate(number for _, number in known))

    def at_rank(rank: float) -> int:
        return known[bisect.bisect_left(ranks, math.ceil(rank))][0]

    median = p90 = None
    if ranks:
        median = (at_rank(ranks[-1] / 2) + at_rank((ranks[-1] + 1) / 2)) / 2
        p90 = at_rank(ranks[-1] * 9 / 10)
    started = sum(waits.values())
    return {"jobs_started": started, "wait_median_seconds": median, "wait_p90_seconds": p90}


def _why_unknown(context: "Context", machines: Sequence[Machine], by_queue: bool) -> str:
    if not (starts := [start for each in machines if (start := each.known_since(by_queue))]):
        return "the machine's size is not known; `cputally collect --scheduler` reads it"
    whose = "the sizes of the queues that have hosts of their own are" if by_queue else "sizes are"
    return f"{whose} known only since {context.calendar.show(max(starts))}"


def _notes(whole: Json, total: Amounts, waits: Counter[int]) -> Iterator[str]:
    for name, (title, _, held, used) in _RESOURCES.items():
        if (allocated := whole[f"{name}_allocated_share"]) is None:
            continue
        words = f"{title}: {format_share(allocated)} allocated"
        if (share := whole[f"{name}_used_share"]) is not None:
            words += f", {format_share(share)} used{' at the peaks' if name == 'memory' else ''}"
        known = ratio(total.get(_KNOWN_BY[used], 0), total.get(held))
        if known is not None and known < 0.99:
            words += f"; use is known for only {format_share(known)} of what was allocated"
        yield f"{words}."
    if unknown := waits[UNKNOWN_WAIT]:
        yield f"Waits leave out {count(unknown, 'job')} with no Eligible time from the scheduler."
