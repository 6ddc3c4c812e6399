"""Spends an account's grants, day by day. The one that expires soonest goes first.

At every date, granted = spent + remaining + expired - overdraft.
"""

import copy
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from cputally.cluster.accounting.calendar import LAST_DAY

ZERO = Decimal(0)


class Grant(NamedTuple):
    until: int  # the first day on which it no longer holds
    since: int
    amount: Decimal


class Balance:
    """Give it each day's cost in order, from the start of its first grant."""

    def __init__(self, grants: Iterable[Grant]) -> None:
        self.upcoming = sorted(grants, key=lambda grant: grant.since)
        self.granted = self.spent = self.expired = ZERO
        self.left: dict[Grant, Decimal] = {}  # of those that hold now
        self.ran_out_on: int | None = None  # set while all that was granted has been spent
        self._unpaid = ZERO  # negative for a credit that no grant could take

    @property
    def remaining(self) -> Decimal:
        return sum(self.left.values(), max(-self._unpaid, ZERO))

    @property
    def overdraft(self) -> Decimal:
        return max(self._unpaid, ZERO)

    def spend(self, day: int, cost: Decimal) -> None:
        """Move on to the day, and pay its cost. A credit is a negative cost."""
        while self.upcoming and self.upcoming[0].since <= day:
            grant = self.upcoming.pop(0)
            self._expire_by(grant.since)
            self.granted += grant.amount
            self.left[grant] = self.left.get(grant, ZERO) + grant.amount
            self._pay(grant.since, ZERO)  # an overdraft comes out of the next grant
        self._expire_by(day)
        self.spent += cost
        self._pay(day, cost)

    def _expire_by(self, day: int) -> None:
        for grant in [each for each in self.left if each.until <= day]:
            self.expired += self.left.pop(grant)

    def _pay(self, day: int, cost: Decimal) -> None:
        self._unpaid += cost
        was_due = self._unpaid > 0
        # A credit goes to the grant that lasts longest.
        for grant in sorted(self.left, reverse=not was_due):
            paid = min(self._unpaid, self.left[grant])
            self.left[grant] -= paid
            self._unpaid -= paid
        if self.remaining:
            self.ran_out_on = None
        elif was_due and self.ran_out_on is None:
            self.ran_out_on = day

    def runs_out(self, today: int, daily_cost: Decimal) -> int | None:
        """Return the first day that it cannot pay for, if each from tomorrow costs that much."""
        if self.ran_out_on or daily_cost <= 0 or not self.remaining:
            return self.ran_out_on
        future, day = copy.deepcopy(self), today + 1
        changes = {date for each in (*self.left, *self.upcoming) for date in each[:2] if date > day}
        for change in [*sorted(changes), LAST_DAY]:
            future.spend(day, ZERO)
            whole_days = int(future.remaining // daily_cost)
            if day + whole_days < change:
                return day + whole_days
            future.spend(day, daily_cost * (change - day))
            day = change
        return None
