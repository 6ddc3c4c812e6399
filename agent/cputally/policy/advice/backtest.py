"""Replays a history, and counts what would have come of following the advice."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from cputally.model.job import Job
from cputally.policy.advice.by_kind import has_run
from cputally.policy.advice.history import MOST_JOBS, History
from cputally.policy.advice.kinds import Kind, kind_of
from cputally.policy.advice.use import Demand, Use, use_of

if TYPE_CHECKING:
    from cputally.config.schema import Advice


class _Past(NamedTuple):
    use: Use
    end: float
    memory_limit: float | None
    time_limit: float | None


@dataclass
class Score:
    """How the advice on one resource fared, over the jobs that got some."""

    advised: int = 0
    killed: int = 0
    used: float = 0
    given: float = 0
    # These two cover only the jobs whose own request is known.
    requested: float = 0
    freed: float = 0
    freed_for_long: float = 0  # each job's times its walltime

    def add(self, demand: Demand, limit: float | None, request: int | None, took: float) -> None:
        # A job that ran out of its own request shows nothing of a larger one.
        if not request or (demand.ran_out_at and request > demand.ran_out_at):
            return
        self.advised += 1
        self.killed += int(demand.amount > request or bool(demand.ran_out_at))
        self.used += min(demand.amount, request)
        self.given += request
        if limit:
            self.requested += limit
            self.freed += limit - request
            self.freed_for_long += (limit - request) * took


class Backtest:
    def __init__(
        self,
        jobs: Iterable[Job],
        limits: "Advice",
        only_ended: bool = True,
        most_jobs: int = MOST_JOBS,
    ) -> None:
        """Without `only_ended`, a job also learns from those that were submitted but still ran."""
        self.jobs = self.advised = self.undated = 0
        self.memory, self.time = Score(), Score()
        kinds: dict[Kind, list[_Past]] = defaultdict(list)
        for job in filter(has_run, jobs):
            last, use = job.latest, use_of(job.attempts, limits)
            end = last.end or (last.start and last.start + (last.walltime or 0))
            if not (use.submitted and end):
                self.undated += 1
                continue
            self.jobs += 1
            if kind := kind_of(last):
                known_at = end if only_ended else -math.inf
                kinds[kind].append(_Past(use, known_at, last.memory_limit, last.walltime_limit))
        for own in kinds.values():
            self._replay(sorted(own, key=lambda past: past.use.submitted), limits, most_jobs)

    def _replay(self, jobs: list[_Past], limits: "Advice", most_jobs: int) -> None:
        running: list[tuple[float, int]] = []
        ended: deque[int] = deque(maxlen=most_jobs)
        history = None
        for number, job in enumerate(jobs):
            while running and running[0][0] <= job.use.submitted:
                ended.append(heapq.heappop(running)[1])
                history = None
            heapq.heappush(running, (job.end, number))
            if not ended:
                continue
            history = history or History([jobs[each].use for each in sorted(ended)], limits)
            memory = history.memory.request(job.memory_limit, history.is_enough)
            time = history.time.request(job.time_limit, history.is_enough)
            self.advised += int(bool(memory or time))
            if job.use.memory.amount:
                self.memory.add(job.use.memory, job.memory_limit, memory, job.use.time.amount)
            self.time.add(job.use.time, job.time_limit, time, job.use.time.amount)
