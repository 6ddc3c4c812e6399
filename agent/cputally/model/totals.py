"""Runs added up. The ledger does the same sums in SQL."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from cputally.model.job import FIGURES, Job

Grouping = Literal["user", "account"]
# The column of each figure that declares a total.
TOTALLED = {each.name: each.column for each in FIGURES if each.column and each.column.total}
_COMBINE: dict[str, Callable[[float, float], float]] = {"sum": operator.add, "max": max}


@dataclass
class Total:
    runs: int = 0
    walltime: float = 0.0
    lower_bounds: int = 0
    # These two cover only the runs whose ncpus is known.
    allocated_cpu_seconds: float = 0.0
    used_of_allocated: float = 0.0
    # These two cover the runs whose account came from their own environment.
    unverified_runs: int = 0
    unverified_cput: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)  # those that some run has

    def add(self, job: Job) -> None:
        self.runs += 1
        self.walltime += job.walltime or 0.0
        self.lower_bounds += job.exact is False
        if job.ncpus and job.walltime:
            self.allocated_cpu_seconds += job.ncpus * job.walltime
            self.used_of_allocated += job.cput or 0.0
        if job.account_source == "environment":
            self.unverified_runs += 1
            self.unverified_cput += job.cput or 0.0
        for name, column in TOTALLED.items():
            if column.total and (value := getattr(job, name)) is not None:
                self.figures[name] = _COMBINE[column.total](self.figures.get(name, 0), value)


def add_up(jobs: Iterable[Job], by: Grouping) -> dict[str | None, Total]:
    totals: dict[str | None, Total] = defaultdict(Total)
    for job in jobs:
        totals[getattr(job, by)].add(job)
    return dict(totals)
