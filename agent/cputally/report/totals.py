"""Jobs added up by user or by account."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from cputally.model.job import FIGURES, Job
from cputally.model.resources.declaration import SECONDS, SHARE, WHOLE, Column
from cputally.report import output
from cputally.report.jobs import shown

COMBINE: dict[str, Callable[[float, float], float]] = {"sum": operator.add, "max": max}
TOTALLED = {each.name: each.column for each in FIGURES if each.column and each.column.total}
# The figures that declare a total follow the released columns.
COLUMNS = {
    "runs": Column("RUNS", WHOLE),
    "cput": TOTALLED["cput"],
    "walltime": Column("WALLTIME", SECONDS),
    "allocated_cpu_seconds": Column("ALLOCATED", SECONDS),
    "efficiency": Column("EFFICIENCY", SHARE),
    "lower_bounds": Column("LOWER BOUNDS", WHOLE),
} | TOTALLED


@dataclass
class Total:
    runs: int = 0
    walltime: float = 0.0
    lower_bounds: int = 0
    # These two cover only the runs whose ncpus is known.
    allocated_cpu_seconds: float = 0.0
    used_of_allocated: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)  # those that some run has

    def add(self, job: Job) -> None:
        self.runs += 1
        self.walltime += job.walltime or 0.0
        self.lower_bounds += job.exact is False
        if job.ncpus and job.walltime:
            self.allocated_cpu_seconds += job.ncpus * job.walltime
            self.used_of_allocated += job.cput or 0.0
        for name, column in TOTALLED.items():
            if (value := getattr(job, name)) is not None and column.total:
                self.figures[name] = COMBINE[column.total](self.figures.get(name, 0), value)

    def row(self) -> dict[str, Any]:
        allocated = self.allocated_cpu_seconds
        return dict.fromkeys(COLUMNS) | {
            "runs": self.runs,
            "cput": 0.0,
            "walltime": self.walltime,
            "allocated_cpu_seconds": allocated,
            "efficiency": self.used_of_allocated / allocated if allocated else None,
            "lower_bounds": self.lower_bounds,
            **self.figures,
        }


def write_totals(jobs: Iterable[Job], by: str, form: str) -> None:
    totals: dict[str | None, Total] = defaultdict(Total)
    for job in jobs:
        totals[getattr(job, by)].add(job)
    rows: list[dict[str, Any]] = [{by: name, **total.row()} for name, total in totals.items()]
    rows.sort(key=lambda row: -row["cput"])
    if form == "json":
        output.write_json_list(rows)
    elif form == "csv":
        output.write_csv([by, *COLUMNS], rows)
    else:
        cells = (
            [row[by], *(shown(row[name], column.unit.in_table) for name, column in COLUMNS.items())]
            for row in rows
        )
        output.write_table([by.upper(), *(c.title for c in COLUMNS.values())], cells, left=1)
