"""Turns meters' readings into joules, and divides those between the jobs and the node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class MeterReading(NamedTuple):
    """A counter of energy, or the power if there is none."""

    name: str
    joules: float | None = None
    watts: float | None = None
    wraps_at: float | None = None


def joules_between(
    before: Iterable[MeterReading], after: Iterable[MeterReading], seconds: float | None
) -> dict[str, float]:
    """Of each meter that can tell. `seconds` is None if too long has passed to integrate power."""
    earlier, used = {reading.name: reading for reading in before}, {}
    for now in after:
        if not (then := earlier.get(now.name)):
            continue
        if now.joules is not None and then.joules is not None:
            rise = now.joules - then.joules
            # A counter that fell has wrapped, or else it was reset.
            if (rise := rise if rise >= 0 else rise + (now.wraps_at or 0)) >= 0:
                used[now.name] = rise
                continue
        if seconds and now.watts is not None and then.watts is not None:
            used[now.name] = (now.watts + then.watts) / 2 * seconds
    return used


def host_shares(
    joules: float, cput: Mapping[int, float], core_seconds: float, busy_seconds: float
) -> dict[int, float]:
    """Each run gets the part of the cores' time that it used. What stood idle is the node's.

    With hardware threads, more CPU time can be used than the cores have.
    """
    whole = max(core_seconds, busy_seconds, sum(cput.values()))
    return {key: joules * seconds / whole for key, seconds in cput.items()}


@dataclass(frozen=True, slots=True)
class EnergyTotals:
    """Since the agent started, by part: "host" or "gpus"."""

    metered: Mapping[str, float] = field(default_factory=dict)
    unattributed: Mapping[str, float] = field(default_factory=dict)

    def plus(self, part: str, metered: float, given: float) -> "EnergyTotals":
        rest = max(metered - given, 0.0)  # below 0 only by rounding
        return EnergyTotals(
            {**self.metered, part: self.metered.get(part, 0.0) + metered},
            {**self.unattributed, part: self.unattributed.get(part, 0.0) + rest},
        )
