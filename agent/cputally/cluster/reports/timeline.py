"""A job's use over time, in equal steps: by host, by Slurm's step, or by task."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import Field

from cputally.cluster.reports.context import Context
from cputally.cluster.reports.jobs import JobQuestion, find_rows, load_jobs, traces
from cputally.cluster.reports.question import Question, Text, report
from cputally.model.job import Job
from cputally.model.profile import Trace, cput_at
from cputally.model.run import Run
from cputally.model.table import Json
from cputally.output import device_series
from cputally.util.errors import NotFound

MOST_STEPS, FEWEST_STEPS = 240, 30
MOST_VALUES = 50_000  # in all series together
MOST_SERIES = 512
Values = list[float | None]


class View(Question):
    """Which part of a job is shown. Times are seconds of running."""

    by: Literal["host", "step", "task"] = "host"
    on: Text | None = None  # only this host
    since: float = Field(default=0, ge=0, lt=1e10)
    until: float | None = Field(default=None, gt=0, lt=1e10)


class TimelineQuestion(JobQuestion, View):
    pass


def _length(run: Run) -> float:
    return (run.walltime or 0) + (run.suspended or 0)


class JobTimeline:
    """The job's attempts, one after the other, with the waits in the queue left out."""

    def __init__(self, job: Job, view: View) -> None:
        self.by, self.length = view.by, 0.0
        self.offsets: dict[str, float] = {}
        self.requeues: list[float] = []
        for runs in filter(None, (attempt.runs for attempt in job.attempts)):
            self.requeues += [self.length] if self.offsets else []
            first = min(run.start or 0 for run in runs)
            self.offsets |= {run.key: self.length + (run.start or 0) - first for run in runs}
            self.length = max(self.offsets[run.key] + _length(run) for run in runs)
        every_host = sorted({run.host for run in job.runs if view.on in (None, run.host)})
        hosts, self.hosts_left_out = set(every_host[:MOST_SERIES]), len(every_host[MOST_SERIES:])
        self.runs = {run.key: run for run in job.runs if run.host in hosts}
        until = min(view.until or math.inf, self.length) or 1
        self.span = (view.since if view.since < until - 0.01 else 0), until
        self._has_one_host = len(hosts) == 1
        self._panels = device_series.panels_of(job.runs)
        series = len(hosts) * (2 + len(self._panels))
        if view.by != "host":
            series = sum(len(step.tasks) + 1 for run in self.runs.values() for step in run.steps)
        self.steps = min(max(MOST_VALUES // max(series, 1), FEWEST_STEPS), MOST_STEPS)
        width = (until - self.span[0]) / self.steps
        self.edges = [self.span[0] + number * width for number in range(self.steps + 1)]
        self.series: dict[str, dict[str, Values]] = defaultdict(dict)  # by figure, then by part

    @classmethod
    def read(cls, context: Context, job: Job, view: View) -> "JobTimeline":
        timeline = cls(job, view)
        for key, trace in traces(context, list(timeline.runs)):
            timeline.add(key, trace)
        return timeline

    def of(self, figure: str) -> dict[str, Values]:
        """Return the figure's values for each part that has any. A lone host has no name."""
        parts = self.series[figure].items()
        known = [each for each in parts if any(value is not None for value in each[1])]
        return dict(sorted(known, key=lambda each: (len(each[0]), each[0]))[:MOST_SERIES])

    def _values(self, figure: str, part: str) -> Values:
        return self.series[figure].setdefault(part, [None] * self.steps)

    def _steps_within(self, since: float, until: float) -> Iterator[tuple[int, float, float]]:
        for step, (early, late) in enumerate(itertools.pairwise(self.edges)):
            if (early := max(early, since)) < (late := min(late, until)):
                yield step, early, late

    def add(self, key: str, trace: Trace) -> None:
        run = self.runs[key]
        if self.by == "host":
            self._add_host(run, trace, "" if self._has_one_host else run.host)
            return
        rows = defaultdict(list)
        for row in trace.part_rows(run, by_task=self.by == "task"):
            task = "" if row.task is None else f", task {row.task}"
            rows[f"step {row.step}{task}"].append(row)
        for part, own in rows.items():
            times = [row.elapsed_seconds + self.offsets[key] for row in own]
            cputs, values = [row.cput_seconds for row in own], self._values("cpus", part)
            for step, early, late in self._steps_within(times[0], times[-1]):
                used = cput_at(times, cputs, late) - cput_at(times, cputs, early)
                values[step] = (values[step] or 0) + max(used, 0) / (late - early)

    def _add_host(self, run: Run, trace: Trace, part: str) -> None:
        numbers = memoryview(trace.points).cast("q")
        if not numbers:
            return
        # A week has 20,000 points, so they stay packed, in the ledger's own time and units.
        times: Any = numbers[0::4]
        usage: Any = numbers[1::4]
        shift = trace.started - self.offsets[run.key]
        end = max(self.offsets[run.key] + _length(run), times[-1] / 1e9 - shift)

        def cput_by(moment: float) -> float:
            if moment >= end:
                return max(run.cput or 0, usage[-1] / 1e6)
            return cput_at(times, usage, (moment + shift) * 1e9) / 1e6

        steps = list(self._steps_within(times[0] / 1e9 - shift, end))
        cpus, so_far = self._values("cpus", part), self._values("cput", part)
        memories = [(self._values(name, part), numbers[at::4]) for name, at in _MEMORIES]
        before = cput_by(steps[0][1]) if steps else 0
        for step, early, late in steps:
            so_far[step] = after = max(cput_by(late), before)
            cpus[step], before = (after - before) / (late - early), after
            # A point has the highest memory since the one before it.
            first, last = (bisect.bisect_left(times, (at + shift) * 1e9) for at in (early, late))
            for values, column in memories:
                highest = max(column[min(first, len(times) - 1) : last + 1])
                values[step] = highest if highest >= 0 else None
        if self._panels and trace.figure_points and steps:
            moments = [
                round((at + shift) * 1e9) for at in (steps[0][1], *(s[2] for s in steps), end)
            ]
            self._add_devices(
                part, [each[0] for each in steps], list(trace.figures_at(moments, run))
            )

    def _add_devices(self, part: str, steps: Sequence[int], figures: Sequence[Any]) -> None:
        for panel in self._panels:
            for name in panel.curves.values():
                values, curve = self._values(name, part), device_series.curve(panel, name, figures)
                for step, value in zip(steps, curve[1:], strict=False):
                    values[step] = value if math.isfinite(value) else None

    def oom_kills(self) -> Iterator[tuple[str, float]]:
        """The kernel counts them, but does not say when."""
        for key, run in self.runs.items():
            memory = [
                each or 0 for each in self._values("memory", run.host * (not self._has_one_host))
            ]
            if run.outcome == "out_of_memory":
                yield "out of memory", self.offsets[key] + _length(run)
            elif run.oom_kills and any(memory) and self.span == (0, self.length):
                yield "out of memory (about here)", self.edges[memory.index(max(memory)) + 1]


_MEMORIES = ("memory", 2), ("resident", 3)


@report("timeline")
def timeline(context: Context, asked: TimelineQuestion) -> Json:
    if not (rows := find_rows(context, asked)[0]):
        raise NotFound(f"the cluster has no job {asked.jobid} that you may see")
    found = JobTimeline.read(context, load_jobs(context, rows[-1:])[0], asked)
    return {"edges": found.edges, "series": {name: found.of(name) for name in list(found.series)}}
