"""Learns a safe request from what like jobs needed. `make backtest` is the judge of its numbers."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Literal, NamedTuple

from cputally.policy.advice.use import Demand, Use
from cputally.util.units import count, format_size, format_span

if TYPE_CHECKING:
    from cputally.config.schema import Advice

MIB, GIB, HOUR = 1 << 20, 1 << 30, 3600
MOST_JOBS = 200  # a kind learns from its latest jobs only, so that an old mishap is forgotten
MOST_SEARCHED = 2000  # of a user's latest jobs, to find those that are like one job
TOO_VARIED = 8  # times the lower quartile
GROWING = 1.1  # times, from each third of the jobs to the next
LEAST_AFTER_GLIMPSES = 256 * MIB


class Resource(NamedTuple):
    name: str
    margin: Callable[["Advice"], float]
    least_saving: Callable[["Advice"], float]
    trust: float  # the margin shrinks with this power of the number of jobs
    first_spare: float  # added after a single job; it shrinks as the margin does
    spare: float  # always added
    first_share: float  # of its own limit, which a single job is not enough to take away
    noise: float  # differences smaller than this say nothing of a kind
    rounded_up: Callable[[float], int]
    show: Callable[[float], str]


def _rounded_memory(size: float) -> int:
    step = GIB if size > 4 * GIB else 256 * MIB if size > GIB else 64 * MIB
    return max(math.ceil(size / step), 1) * step


def _rounded_time(seconds: float) -> int:
    step = HOUR if seconds > 4 * HOUR else 900 if seconds > HOUR else 300
    return max(math.ceil(seconds / step), 1) * step


MEMORY = Resource(
    name="memory",
    margin=attrgetter("memory_margin"),
    least_saving=attrgetter("min_idle_memory"),
    trust=0.85,
    first_spare=512 * MIB,
    spare=0,
    first_share=0,
    noise=256 * MIB,
    rounded_up=_rounded_memory,
    show=lambda size: format_size(int(size)),
)
TIME = Resource(
    name="time",
    margin=attrgetter("time_margin"),
    least_saving=attrgetter("min_idle_time"),
    trust=0.75,
    first_spare=2400,
    spare=300,  # a short job can lose that much to one slow file server
    first_share=0.25,
    noise=900,
    rounded_up=_rounded_time,
    show=format_span,
)


class Lesson:
    """What like jobs show of their need for one resource."""

    def __init__(self, resource: Resource, demands: Sequence[Demand], limits: "Advice") -> None:
        self.resource, self._limits = resource, limits
        self._whole = [each.amount for each in demands if each.is_whole]
        self.jobs = len(self._whole)  # that ran to their end, and were measured
        self.least = min(self._whole, default=0)
        # A job that was cut short can raise the advice, but never narrows its margin.
        self.most = max([each.amount for each in demands], default=0)
        self._most_certain = max([each.certain for each in demands], default=0)
        self._kills = [each for each in demands if each.ran_out_at]
        self.killed = len(self._kills)
        self.rests_on_glimpses = all(each.is_glimpse for each in demands)

    @cached_property
    def after_kills(self) -> int:
        """Return the least request that allows for the jobs that ran out, or 0."""
        factor, margin = self._limits.raise_factor, self.resource.margin(self._limits)
        needs = [max(each.ran_out_at * factor, each.certain * margin) for each in self._kills]
        return self.resource.rounded_up(max(needs)) if needs else 0

    @cached_property
    def safe(self) -> int:
        """Return the request that the next job should fit in.

        The config's margin is that for about 15 jobs. For memory, its default gives 3 times a
        single job's need, and 1.12 times the most of 200.
        """
        resource, ignorance = self.resource, max(self.jobs, 1) ** -self.resource.trust
        margin = 1 + (resource.margin(self._limits) - 1) * (1 + 19 * ignorance) / 3
        need = self.most * margin + resource.first_spare * ignorance + resource.spare
        least = LEAST_AFTER_GLIMPSES if self.rests_on_glimpses else 0
        return max(resource.rounded_up(round(need)), self.after_kills, least)

    @cached_property
    def doubt(self) -> Literal["varies", "grows"] | None:
        """Return why the past is no guide to the next job, if it is not."""
        amounts, noise = self._whole, self.resource.noise
        if len(amounts) < 2:
            return None
        most, third = max(amounts), len(amounts) // 3
        if len(amounts) > 3 and most in amounts[-third:]:
            parts = amounts[:third], amounts[third:-third], amounts[-third:]
            first, second, last = (sorted(part)[len(part) // 2] + noise for part in parts)
            if last > GROWING * second > GROWING**2 * first:
                return "grows"
        quartile = sorted(amounts)[len(amounts) // 4]
        return "varies" if most + noise > TOO_VARIED * (quartile + noise) else None

    def is_tight(self, limit: float) -> bool:
        return self._most_certain > self._limits.near_limit * limit

    def request(self, limit: float | None, may_lower: bool = True) -> int | None:
        """Return what to ask for in place of this limit, or None to keep it."""
        if self.after_kills > (limit or 0):
            return self.safe if self.jobs else self.after_kills
        if limit and self.is_tight(limit):
            most = self.resource.rounded_up(max(limit, self.most) * self._limits.raise_factor)
            return min(self.safe, most)
        if not (may_lower and self.jobs) or self.doubt:
            return None
        request = self.safe
        if limit and self.jobs == 1:
            request = max(request, self.resource.rounded_up(limit * self.resource.first_share))
        # A small saving is worth having if many jobs make it.
        saving = (limit - request) * self.jobs if limit else math.inf
        return request if saving >= max(self.resource.least_saving(self._limits), 1) else None

    def range_in_words(self) -> str:
        least, most = map(self.resource.show, (self.least, self.most))
        return most if least == most or not self.jobs else f"{least} to {most}"

    def why_not_less(self) -> str | None:
        """Return a sentence on what keeps the request from coming down to what jobs used."""
        name, amounts = self.resource.name, self.range_in_words()
        if self.killed:
            limit = self.resource.show(max(each.ran_out_at for each in self._kills))
            return f"{count(self.killed, 'run')} ran out of {name} with {limit}, so needed more."
        if self.doubt == "grows":
            return f"The {name} that such jobs need keeps growing ({amounts}), so ask for no less."
        if self.doubt == "varies":
            return (
                f"The {name} that such jobs need varies too much ({amounts}) to ask for less. "
                "If some are of another kind, give those another name."
            )
        return None


class History:
    """The like jobs that advice learns from."""

    def __init__(self, uses: Sequence[Use], limits: "Advice") -> None:
        self.uses, self.limits = uses, limits

    @classmethod
    def of_latest(cls, uses: Iterable[Use], limits: "Advice") -> "History":
        return cls(sorted(uses, key=attrgetter("submitted"))[-MOST_JOBS:], limits)

    @cached_property
    def memory(self) -> Lesson:
        return Lesson(MEMORY, [use.memory for use in self.uses], self.limits)

    @cached_property
    def time(self) -> Lesson:
        return Lesson(TIME, [use.time for use in self.uses], self.limits)

    @cached_property
    def average_cpus(self) -> float:
        return max(use.average_cpus for use in self.uses)

    @cached_property
    def peak_cpus(self) -> float:
        return max(use.peak_cpus for use in self.uses)

    @cached_property
    def gpus(self) -> int:
        return max(use.gpus for use in self.uses)

    @property
    def is_enough(self) -> bool:
        """Tell whether it has more than one short run, which may have been only a trial."""
        return max(self.time.jobs, self.memory.jobs) > 1 or (
            self.time.most >= self.limits.min_walltime
        )

    def including(self, use: Use) -> "History":
        """Return the history with this job in it, however old that is."""
        if use in self.uses or (len(self.uses) >= MOST_JOBS and self._allows_for(use)):
            return self
        others = [each for each in self.uses if each.jobid != use.jobid]
        return History(sorted([*others, use], key=attrgetter("submitted")), self.limits)

    def _allows_for(self, use: Use) -> bool:
        return (
            use.memory.amount <= self.memory.most
            and use.time.amount <= self.time.most
            and not (use.memory.ran_out_at or use.time.ran_out_at)
            and use.average_cpus <= self.average_cpus
            and use.peak_cpus <= self.peak_cpus
            and use.gpus <= self.gpus
        )
