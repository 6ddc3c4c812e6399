"""Counts how long attempts waited to start. Each month's counts are stored, for long periods."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import Calendar, Period, month_after, month_of
from cputally.cluster.accounting.slices import Slice
from cputally.cluster.store import rows
from cputally.cluster.store.tables import slices, waits

KEY = ("month", "queue", "size")
EXACT_UP_TO = 200_000  # attempts


def _rounded(wait: int) -> int:
    """Keep six binary digits, so that it is within 2%, and there are few different ones."""
    step = 1 << max(wait.bit_length() - 6, 0)
    return wait // step * step + step // 2


def note_starts(
    connection: sql.Connection, calendar: Calendar, gone: Iterable[Slice], new: Iterable[Slice]
) -> None:
    change: Counter[tuple[Any, ...]] = Counter()
    for sign, parts in (-1, gone), (1, new):
        for each in parts:
            if each["wait"] is not None and each["day"] >= calendar.first_kept_day:
                change[each["month"], each["queue"], each["size"], _rounded(each["wait"])] += sign
    names = *KEY, "wait", "attempts"
    changed = [dict(zip(names, (*key, n), strict=True)) for key, n in change.items() if n]
    rows.upsert(
        connection, waits, changed, lambda new: {"attempts": waits.c.attempts + new.attempts}
    )


def waits_in(
    connection: sql.Connection, calendar: Calendar, period: Period, by: Sequence[str]
) -> dict[tuple[Any, ...], Counter[int]]:
    """Return, for each group, how many of the attempts that started waited how many seconds."""
    first_day, last_day = calendar.day_of(period.since), calendar.day_of(period.until - 1)
    first = month_after(month_of(calendar.day_of(period.since - 1)))
    end = month_of(calendar.day_of(period.until))
    in_months = waits.c.month.between(first, end - 1)
    number = sql.func.sum(waits.c.attempts)
    if (connection.scalar(sql.select(number).where(in_months)) or 0) <= EXACT_UP_TO:
        end = min(end, calendar.first_kept_day)
    before = slices.c.day.between(first_day, min(first - 1, last_day))
    days = before | slices.c.day.between(max(first, end), last_day)
    started = slices.c.wait.is_not(None) & slices.c.start.between(period.since, period.until - 1)
    found: dict[tuple[Any, ...], Counter[int]] = defaultdict(Counter)
    for table, count, chosen in (
        (waits, number, waits.c.month.between(first, end - 1) & (waits.c.attempts != 0)),
        (slices, sql.func.count(), days & started),
    ):
        keys = [table.c[name] for name in (*by, "wait")]
        for row in connection.execute(sql.select(*keys, count).where(chosen).group_by(*keys)):
            found[row[:-2]][row[-2]] += int(row[-1])
    return found
