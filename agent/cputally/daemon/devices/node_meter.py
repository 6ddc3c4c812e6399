"""Measures the whole host now and then, so that a scrape finds it in memory.

The main thread measures, and HTTP threads call `view`. Placing jobs on vnodes is in placement.
"""

from collections.abc import Sequence

from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.free_space import FreeSpace
from cputally.host.numa import read_busy_seconds, read_numa_nodes
from cputally.model.run import Run
from cputally.placement.placer import Placer
from cputally.placement.survey import NOT_JOBS, Load, busy_between, survey
from cputally.placement.view import NodeView

# So that a new agent has figures soon. /proc/stat counts in hundredths of a second.
FIRST_WINDOW = 1.0


class NodeMeter(Observer):
    def __init__(self, tracker: Tracker, errors: ErrorCounter) -> None:
        self._tracker = tracker
        self._errors = errors
        self._space = FreeSpace()
        self._placer = Placer()
        self._load: Load | None = None
        self._previous: tuple[float, dict[int, float], float] | None = None
        # Added to the live runs' cput, this gives all that jobs have used while followed.
        self._carried = 0.0
        self.measure()
        tracker.loop.every(self._period, self.measure)

    def _period(self) -> float:
        period = self._tracker.config.sampling.slow_interval
        return min(period, FIRST_WINDOW) if self._load and self._load.busy is None else period

    def opened(self, live: LiveRun) -> None:
        if live.run.scheduler not in NOT_JOBS:
            self._carried -= live.probe.cput()

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if live and run.scheduler not in NOT_JOBS:
            self._carried += run.cput or 0.0

    def refresh_free_space(self) -> None:
        self._space.refresh(self._tracker.config.node.paths.values())

    def measure(self) -> None:
        self.refresh_free_space()
        try:
            numa = read_numa_nodes(frozenset(self._tracker.machine.core_of))
            busy = read_busy_seconds()
        except OSError as error:
            self._load = self._load and Load(self._load.numa)
            self._errors.report("read", f"cannot read {error.filename}: {error.strerror}")
            return
        now = self._tracker.loop.now()
        cput = self._jobs_cput(now)
        if self._previous:
            then, busy_then, cput_then = self._previous
            jobs_cpus = max(cput - cput_then, 0) / (now - then)
            self._load = Load(numa, busy_between(busy_then, busy, now - then), jobs_cpus)
        else:
            self._load = Load(numa)
        self._previous = now, busy, cput

    def _jobs_cput(self, now: float) -> float:
        jobs = (live for live in self._tracker.live.values() if live.run.scheduler not in NOT_JOBS)
        return self._carried + sum(live.probe.cput_at(now) for live in jobs)

    def view(self, runs: Sequence[Run]) -> NodeView | None:
        """For any thread. None if the host has never been read."""
        tracker, load = self._tracker, self._load
        return load and survey(
            tracker.machine, tracker.config.node, load, self._space.answer, runs, self._placer
        )
