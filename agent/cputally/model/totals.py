"""The totals of `jobs --totals`. For speed, the ledger does the same sums in SQL."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from cputally.model.efficiency import CpuUse
from cputally.model.run import FIGURES, Run

Grouping = Literal["user", "account"]
# The column of each figure that declares a total.
TOTALLED = {each.name: each.display for each in FIGURES if each.display and each.display.total}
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

    def add(self, run: Run) -> None:
        self.runs += 1
        self.walltime += run.walltime or 0.0
        self.lower_bounds += run.exact is False
        use = CpuUse.of(run.cput or 0.0, run.ncpus, run.walltime)
        self.allocated_cpu_seconds += use.held
        self.used_of_allocated += use.used
        if run.account_source == "environment":
            self.unverified_runs += 1
            self.unverified_cput += run.cput or 0.0
        for name, column in TOTALLED.items():
            if column.total and (value := getattr(run, name)) is not None:
                self.figures[name] = _COMBINE[column.total](self.figures.get(name, 0), value)


def totals_by(runs: Iterable[Run], by: Grouping) -> dict[str | None, Total]:
    totals: dict[str | None, Total] = defaultdict(Total)
    for run in runs:
        totals[getattr(run, by)].add(run)
    return dict(totals)
