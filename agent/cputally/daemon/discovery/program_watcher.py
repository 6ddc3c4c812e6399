"""Decides when to look inside each run: at its steps, and at its processes.

A look at every process is costly. So looks come at growing gaps, and start over when the sampler
sees the job's usage change, or when a busy process ends. To notice that, the busiest processes get
a glance every second. The main thread calls this, and worker threads read /proc.
"""

import math
import queue
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter

from cputally.daemon.discovery.process_reader import BUSY, ProcessReader, Request
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import Timer
from cputally.daemon.runtime.workers import Workers
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.program_tally import Glimpse, Look, Process, ProgramTally

FIRST_GAP, GAPS_GROW_BY = 0.5, 3
STEPS_AT_LEAST_EVERY = 30.0
# A run has this many early looks in reserve, and all runs earn more with this share of one CPU.
RESERVE, EARLY_SHARE = 12, 0.0005
# The most of one CPU that a run's looks take: while its reserve lasts, and after that.
SHARE_WITH_RESERVE, SHARE_WITHOUT = 0.05, 0.005
GLANCES_IN_A_SECOND = 16  # on a node with more busy processes, the runs take turns
USAGE_CHANGE = 0.25  # of its usage, or of one CPU if that is more
MOST_STUCK_READS = 2  # so that one job cannot take every thread
LAST_LOOK_TIMEOUT = 1.0


@dataclass(slots=True, eq=False)
class _Watch:
    live: LiveRun
    reader: ProcessReader
    tally: ProgramTally
    timer: Timer | None = None
    due: float = math.inf  # of the next look
    gap: float = FIRST_GAP
    looked_at: float = -math.inf
    cost: float = 0.0  # the CPU time that the latest look took
    reserve: float = RESERVE
    payloads: int = 0
    intervals: object = None  # by which its next look was planned
    task: object = None  # stands for the look or glance that is under way
    abandoned: int = 0  # tasks that are stuck
    busy: Sequence[Process] = ()
    glimpses: dict[int, Glimpse] = field(default_factory=dict)  # the worker writes to it


class ProgramWatcher(Observer):
    def __init__(self, tracker: Tracker, errors: ErrorCounter, proc: str = "/proc") -> None:
        self._tracker, self._loop, self._proc = tracker, tracker.loop, proc
        self._workers = Workers("programs", errors)
        self._watches: dict[int, _Watch] = {}  # by token
        self._glanced: OrderedDict[_Watch, None] = OrderedDict()  # whose turn is next comes first
        self._loop.every(lambda: 1.0, self._glance)

    def opened(self, live: LiveRun) -> None:
        reader = ProcessReader(live.cgroup.path, live.run.inode, self._proc)
        self._watches[live.token] = _Watch(live, reader, ProgramTally(live.run.programs))

    def changed(self, live: LiveRun) -> None:
        watch = self._watches[live.token]
        payloads = len(live.payloads) + live.populated
        intervals = self._tracker.config.sampling.program_interval, self._tracker.profile_interval
        is_planned = watch.due < math.inf and watch.intervals == intervals
        if watch.payloads and not payloads:
            self._loop.soon(self._take_as_ended, watch)
        elif payloads < watch.payloads:  # a step's daemon may still hold what its tasks used
            self._start_over(watch)
        elif live.run.clock.running and (payloads > watch.payloads or not is_planned):
            self._start_over(watch, FIRST_GAP)
        watch.payloads, watch.intervals = payloads, intervals

    def usage_changed(self, live: LiveRun) -> None:
        self._start_over(self._watches[live.token])

    def closing(self, live: LiveRun) -> None:
        watch = self._watches.pop(live.token)
        if watch.timer:
            watch.timer.cancel()
        self._take_as_ended(watch, is_gone=True)
        self._glanced.pop(watch, None)
        watch.task, watch.due = None, -math.inf

    def last_look(self, live: LiveRun, pid: int) -> None:
        """Look now, and at `pid` too: a child that has ended, and has not been waited for."""
        watch, found = self._watches[live.token], queue.SimpleQueue[Look]()
        if self._tracker.config.sampling.program_interval:
            request = self._request(watch)._replace(is_thorough=True, also=[pid])
            watch.task = None
            self._workers.submit(lambda: found.put(watch.reader.look(request)))
            with suppress(queue.Empty):
                self._add(watch, found.get(timeout=LAST_LOOK_TIMEOUT))

    def _take_as_ended(self, watch: _Watch, is_gone: bool = False) -> None:
        if watch.tally.processes and (is_gone or not watch.live.populated):
            watch.task = None
            self._add(watch, Look(watch.live.run.clock.walltime(self._loop.now())))

    def _start_over(self, watch: _Watch, wait: float = 0.0) -> None:
        watch.gap = FIRST_GAP
        self._plan(watch, max(self._loop.now() + wait, self._affordable_at(watch)))

    def _affordable_at(self, watch: _Watch) -> float:
        if watch.reserve >= 1:
            return watch.looked_at + watch.cost / SHARE_WITH_RESERVE
        earning = (1 - watch.reserve) * watch.cost * len(self._watches) / EARLY_SHARE
        routine = self._tracker.config.sampling.program_interval / 2
        return watch.looked_at + max(min(earning, routine), watch.cost / SHARE_WITHOUT)

    def _plan(self, watch: _Watch, due: float) -> None:
        """Bring the next look forward to `due`."""
        if due < watch.due:
            watch.due = due
            self._set_timer(watch)

    def _set_timer(self, watch: _Watch) -> None:
        if watch.timer:
            watch.timer.cancel()
        wait = max(watch.due - self._loop.now(), 0)
        if watch.live.steps.are_open:  # which have a profile
            wait = min(wait, self._tracker.profile_interval or math.inf, STEPS_AT_LEAST_EVERY)
        slack = 1.0 if wait > 4 else 0.05 if wait else 0
        watch.timer = self._loop.after(wait, self._wake, watch, slack=slack)

    def _wake(self, watch: _Watch) -> None:
        live, now = watch.live, self._loop.now()
        self._tracker.read_steps(live)
        if now < watch.due:
            self._set_timer(watch)
            return
        watch.due, watch.timer = math.inf, None
        if live.populated and self._is_worth_a_look(watch):
            if self._is_free(watch) and "start" not in live.awaiting:
                self._submit(watch, self._look, self._request(watch))
            else:
                self._plan(watch, now + max(FIRST_GAP, watch.reader.stuck_reads()))
                return
        longest = self._tracker.config.sampling.program_interval or STEPS_AT_LEAST_EVERY
        watch.gap = min(GAPS_GROW_BY * watch.gap, longest)
        if live.run.clock.running:
            self._plan(watch, max(now + watch.gap, self._affordable_at(watch)))

    def _is_worth_a_look(self, watch: _Watch) -> bool:
        use = watch.tally.use
        return bool(self._tracker.config.sampling.program_interval) and (
            watch.live.probe.cput() != use.cput
            or bool(use.cpus)
            or any(process.state == "D" for process in use.processes)
        )

    def _is_free(self, watch: _Watch) -> bool:
        """Tell whether a task may start. One that is stuck is given up."""
        if not (watch.task or watch.abandoned):
            return True
        stuck = watch.reader.stuck_reads()
        if stuck > watch.abandoned:
            watch.task = None
        watch.abandoned = stuck
        return not watch.task and stuck < MOST_STUCK_READS

    def _request(self, watch: _Watch) -> Request:
        live, now, use = watch.live, self._loop.now(), watch.tally.use
        walltime, cput = live.run.clock.walltime(now), live.probe.cput()
        ncpus, seconds = live.run.allocation.ncpus or 0, walltime - use.at
        leaves_cpus_idle = ncpus > 1 and BUSY * seconds < cput - use.cput < (ncpus - 0.5) * seconds
        is_thorough = watch.gap < self._tracker.config.sampling.program_interval / 4
        pinning_below = ncpus if leaves_cpus_idle else 0
        return Request(watch.tally.processes, now - walltime, cput, is_thorough, pinning_below)

    def _submit(self, watch: _Watch, work: Callable[..., None], *arguments: object) -> None:
        task = watch.task = object()
        self._workers.submit(lambda: work(watch, task, *arguments))

    def _look(self, watch: _Watch, task: object, request: Request) -> None:
        """This runs on a worker thread."""
        began, look = time.thread_time(), None
        try:
            look = watch.reader.look(request)
        finally:
            self._loop.post(self._looked, watch, task, look, time.thread_time() - began)

    def _looked(self, watch: _Watch, task: object, look: Look | None, cost: float) -> None:
        if watch.task is not task:
            return
        watch.task, now = None, self._loop.now()
        waited, watch.looked_at = now - watch.looked_at, now
        watch.cost = 1.5 * max(cost, 1e-5)  # with the main thread's part
        earned = waited * EARLY_SHARE / len(self._watches) / watch.cost
        is_early = waited < self._tracker.config.sampling.program_interval / 2
        watch.reserve = max(min(watch.reserve + earned, RESERVE) - int(is_early), 0)
        if look:
            self._add(watch, look)
        if watch.due < (affordable := self._affordable_at(watch)):
            watch.due = affordable
            self._set_timer(watch)

    def _add(self, watch: _Watch, look: Look) -> None:
        live, earlier = watch.live, watch.tally.use
        look = look._replace(at=min(look.at, live.run.clock.walltime(self._loop.now())))
        glimpses, watch.glimpses = watch.glimpses, {}
        read = live.probe.read()
        use = watch.tally.add(look, glimpses, read.cput if read else live.probe.cput())
        self._tracker.set_programs(live, use)
        # Where children come and go, one can live for long with no change in the job's usage.
        if watch.tally.saw_children and watch.due < math.inf:
            self._plan(watch, self._loop.now() + self._tracker.config.sampling.program_interval / 2)
        if use.at > earlier.at:
            cpus = (use.cput - earlier.cput) / (use.at - earlier.at)
            change = USAGE_CHANGE * max(cpus, 1)
            live.probe.expect_usage(cpus - change, cpus + change)
        busy = (each for each in look.processes if each.cpus >= BUSY)
        watch.busy = sorted(busy, key=attrgetter("cpus"))[-GLANCES_IN_A_SECOND:]
        if watch.busy:
            self._glanced.setdefault(watch)

    def _glance(self) -> None:
        if self._workers.backlog:
            self._workers.replace_stuck_threads()
        room, now = GLANCES_IN_A_SECOND, self._loop.now()
        for _ in range(len(self._glanced)):
            watch, _ = self._glanced.popitem(last=False)
            clock = watch.live.run.clock
            if watch.busy and clock.running and self._tracker.config.sampling.program_interval:
                self._glanced[watch] = None
                if self._is_free(watch):
                    began = now - clock.walltime(now)
                    self._submit(watch, self._glance_at, watch.busy, watch.glimpses, began)
                if (room := room - len(watch.busy)) <= 0:
                    break

    def _glance_at(
        self,
        watch: _Watch,
        task: object,
        busy: Sequence[Process],
        glimpses: dict[int, Glimpse],
        began: float,
    ) -> None:
        """This runs on a worker thread, and wakes the main one only if something has changed."""
        try:
            has_changed = watch.reader.glance(busy, glimpses, began)
        finally:
            if watch.task is task:
                watch.task = None
        if has_changed:
            self._loop.post(self._start_over, watch)
