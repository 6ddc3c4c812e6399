"""Each job's usage at the latest refreshes."""

from collections import deque
from collections.abc import Iterable

from cputally.model.run import Run
from cputally.output.job_summary import BARS
from cputally.top import figures

LENGTH = 60


class History:
    def __init__(self) -> None:
        self._usage: dict[str, deque[float | None]] = {}

    def add(self, runs: Iterable[Run]) -> None:
        """Forgets the jobs that are no longer listed."""
        earlier, self._usage = self._usage, {}
        for run in runs:
            points = self._usage[run.key] = earlier.get(run.key) or deque(maxlen=LENGTH)
            points.append(figures.usage(run))

    def add_gap(self) -> None:
        for points in self._usage.values():
            if points[-1] is not None:
                points.append(None)

    def sparkline(self, run: Run, width: int) -> str:
        """A full bar is the request, or the highest use shown if that is more."""
        points = list(self._usage.get(run.key, ()))[-width:]
        top = max([run.ncpus or 1, *filter(None, points)])
        return "".join(" " if cpus is None else bar(cpus / top) for cpus in points).rjust(width)


def bar(share: float) -> str:
    return BARS[round(min(max(share, 0), 1) * (len(BARS) - 1))]
