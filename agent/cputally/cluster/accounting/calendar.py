"""Days and months in the site's time zone.

A moment is whole microseconds since the epoch. A day is its date's ordinal, and a month is its
first day.
"""

import math
import re
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cputally.util.dates import parse_moment
from cputally.util.errors import UsageError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
FIRST_DAY, LAST_DAY = date(1900, 1, 1).toordinal(), date(2200, 1, 1).toordinal()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_DAY = _EPOCH.toordinal()


class Period(NamedTuple):
    since: int
    until: int  # not included


def microseconds(seconds: float) -> int:
    """Round as `datetime` does, so that a run's end equals the same time typed as a bound."""
    # A whole date times a million is too large for a float to keep its fraction exactly.
    fraction, whole = math.modf(seconds)
    return int(whole) * SECOND + round(fraction * SECOND)


def seconds(moment: int) -> float:
    return moment / SECOND


@cache
def month_of(day: int) -> int:
    return day - date.fromordinal(day).day + 1


def month_after(month: int) -> int:
    return month_of(month + 31)


def month_before(month: int) -> int:
    return month_of(month - 1)


def month_name(month: int) -> str:
    return date.fromordinal(month).isoformat()[:7]


def parse_month(text: str) -> int:
    if not re.fullmatch(r"(19|2[01])\d\d-(0[1-9]|1[0-2])", text, re.ASCII):
        raise UsageError(f"{text[:80]!r} is not a month; write it as in 2026-11")
    return date.fromisoformat(f"{text}-01").toordinal()


def _moment(when: datetime) -> int:
    return (when - _EPOCH) // timedelta(microseconds=1)


class Calendar:
    def __init__(self, zone: str, kept: tuple[int, int] | None = None) -> None:
        """`kept` is the first day whose jobs are kept, and its start, which no new zone moves."""
        self.zone = ZoneInfo(zone)
        self.first_kept_day, self._kept = kept[0] if kept else FIRST_DAY, kept
        self.start_of = cache(self._start_of)
        self.all_time = Period(self.start_of(FIRST_DAY), self.start_of(LAST_DAY))

    def _start_of(self, day: int) -> int:
        if self._kept and day == self.first_kept_day:
            return self._kept[1]
        return _moment(datetime.combine(date.fromordinal(day), time(), self.zone))

    def day_of(self, moment: int) -> int:
        """Return the moment's day. A clock that is set back across midnight repeats no day."""
        day = _EPOCH_DAY + moment // DAY
        while self.start_of(day + 1) <= moment:
            day += 1
        while self.start_of(day) > moment:
            day -= 1
        return day

    def month(self, month: int) -> Period:
        return Period(self.start_of(month), self.start_of(month_after(month)))

    def parse(self, text: str, now: int) -> int:
        """Return the moment that a user typed. Raises ValueError."""
        moment = _moment(parse_moment(text, now / SECOND, self.zone))
        return min(max(moment, self.all_time.since), self.all_time.until)

    def period(self, month: str | None, since: str | None, until: str | None, now: int) -> Period:
        """Return the period that a user typed. An end that is not given is open."""
        if month is not None and (since or until):
            raise UsageError("give either --month, or --since and --until")
        if month is not None:
            return self.month(parse_month(month))
        try:
            first = self.parse(since, now) if since else self.all_time.since
            last = self.parse(until, now) if until else self.all_time.until
        except (ValueError, OverflowError) as error:
            raise UsageError(str(error)) from error
        if first > last:
            raise UsageError("--since is later than --until")
        return Period(first, last)

    def local(self, moment: int) -> datetime:
        return (_EPOCH + timedelta(microseconds=moment)).astimezone(self.zone)

    def show(self, moment: int | None) -> str | None:
        """Return the moment as text, or None for a period's open end."""
        if moment is None or moment in self.all_time:
            return None
        return self.local(moment).isoformat(timespec="seconds")
