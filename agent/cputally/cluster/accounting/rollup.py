"""Totals by day and by month, which make a period's usage quick however many runs it has.

A job can be active on several days, and must still count once in any period. So each total also
names the job's `previous` active day or month: a job counts in the one row of the period whose
`previous` lies before the period.
"""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from cputally.cluster.accounting.amounts import Amounts, by_day
from cputally.cluster.accounting.calendar import Calendar, month_of
from cputally.cluster.accounting.grouping import JobRow
from cputally.cluster.accounting.run import Run

COUNTS = ("jobs", "lower_bounds", "unregistered", "lacking_hosts")
SUMS = (*COUNTS, *Amounts._fields)
Numbers = tuple[int, ...]


class View(IntEnum):
    """Stored by number."""

    OWNER_BY_DAY = 0
    OWNER_BY_MONTH = 1
    HOST_BY_DAY = 2
    HOST_BY_MONTH = 3


class TotalKey(NamedTuple):
    view: int
    bucket: int  # the day or the month
    previous: int  # 0 if there is none
    measured: bool
    # An owner's view has the first three, and a host's the last. Empty is unknown.
    account: str
    user: str
    queue: str
    host: str


def add(one: Sequence[int] | None, other: Sequence[int]) -> Numbers:
    return tuple(map(operator.add, one, other) if one else other)


class Changes:
    """What a batch of jobs adds to the totals, or takes from them."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self._parts: dict[tuple[object, ...], list[Numbers]] = defaultdict(list)

    def add(self, job: JobRow, runs: Sequence[Run], sign: int = 1) -> None:
        owner = job.account or "", job.user or "", job.queue or "", ""
        cells: dict[tuple[object, ...], dict[int, Numbers]] = defaultdict(dict)
        for run in runs:
            for day, amounts in by_day(run, self._calendar) if run.is_counted else ():
                for cell in (
                    (View.OWNER_BY_DAY, run.measured, *owner),
                    (View.HOST_BY_DAY, run.measured, "", "", "", run.host),
                ):
                    cells[cell][day] = add(cells[cell].get(day), amounts)
        counts = 1, int(job.is_lower_bound), int(job.is_unregistered), int(job.lacks_hosts)
        for (view, *names), days in cells.items():
            months: dict[int, Numbers] = {}
            for day, numbers in days.items():
                months[month_of(day)] = add(months.get(month_of(day)), numbers)
            for grain, buckets in enumerate((days, months)):
                previous = 0
                for bucket in sorted(buckets):
                    part = (*counts, *buckets[bucket])
                    key = (view + grain, bucket, previous, *names)  # type: ignore[operator]
                    self._parts[key].append(part if sign > 0 else tuple(map(operator.neg, part)))
                    previous = bucket

    def rows(self) -> Iterator[tuple[TotalKey, Numbers]]:
        for key, parts in self._parts.items():
            if any(numbers := tuple(map(sum, zip(*parts, strict=True)))):
                yield TotalKey._make(key), numbers
