"""Each job's usage at the latest refreshes."""

from collections import deque
from collections.abc import Iterable

from cputally.model.job import Job
from cputally.report.job_summary import BARS
from cputally.top import figures

LENGTH = 60


class History:
    def __init__(self) -> None:
        self._usage: dict[str, deque[float | None]] = {}

    def add(self, jobs: Iterable[Job]) -> None:
        """Forgets the jobs that are no longer listed."""
        earlier, self._usage = self._usage, {}
        for job in jobs:
            points = self._usage[job.key] = earlier.get(job.key) or deque(maxlen=LENGTH)
            points.append(figures.usage(job))

    def add_gap(self) -> None:
        for points in self._usage.values():
            if points[-1] is not None:
                points.append(None)

    def sparkline(self, job: Job, width: int) -> str:
        """A full bar is the request, or the highest use shown if that is more."""
        points = list(self._usage.get(job.key, ()))[-width:]
        top = max([job.ncpus or 1, *filter(None, points)])
        return "".join(" " if cpus is None else bar(cpus / top) for cpus in points).rjust(width)


def bar(share: float) -> str:
    return BARS[round(min(max(share, 0), 1) * (len(BARS) - 1))]
