"""Decides what goes to the ledger and when.

It owns the batch that is being gathered. The main thread calls it. It never touches the disk: the
writer's thread commits each batch.
"""

import itertools
from collections import OrderedDict

from cputally.daemon.recorder.store import Batch, Entry
from cputally.daemon.recorder.writer import LedgerWriter
from cputally.daemon.sampling.sampler import Read
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.checkpoint import CHECKPOINT_FORMAT, Checkpoint
from cputally.model.outcome import Ending
from cputally.model.profile import PROFILE_NAMES, FigureChanges
from cputally.model.reading import Reading
from cputally.model.run import Run
from cputally.model.tracked_run import TrackedRun
from cputally.model.unattributed import UnattributedCpu

FLUSH_AFTER = 0.2
# Routine checkpoints of a very full node take turns, which bounds their cost.
RUNS_PER_ROUND = 256


class Recorder(Observer):
    def __init__(
        self, tracker: Tracker, writer: LedgerWriter, unattributed: UnattributedCpu
    ) -> None:
        self._tracker = tracker
        self._writer = writer
        self._unattributed = unattributed
        self._saved_unattributed = b""
        self._batch = Batch()
        self._dirty: dict[int, bool] = {}  # by token: whether more than its counters changed
        self._by_checkpoint_age: OrderedDict[int, TrackedRun] = OrderedDict()  # as saved
        self._figure_changes: dict[int, FigureChanges] = {}  # by token
        self._flush_planned = False
        CHECKPOINT_FORMAT.prepare()  # the first short jobs could come and go unseen meanwhile
        tracker.loop.every(lambda: tracker.config.ledger.checkpoint_interval, self._round)

    def changed(self, live: LiveRun) -> None:
        self._mark(live.token, rewrite=True)

    def polled(self, live: LiveRun, read: Read) -> None:
        # On a very full node a poll waits for its turn. One that a crash loses is taken again.
        if len(self._tracker.live) <= RUNS_PER_ROUND:
            self._mark(live.token)

    def trace_ready(self, live: LiveRun) -> None:
        self._mark(live.token)

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if live:
            self._dirty.pop(live.token, None)
            self._by_checkpoint_age.pop(live.token, None)
            self._take_trace(live, live.probe.reading())
            self._figure_changes.pop(live.token, None)
        self._add_entry(run, live, None)
        self._plan_flush()

    def amend(self, ending: Ending) -> None:
        self._batch.endings.append(ending)
        self._plan_flush()

    def checkpoint_all(self) -> None:
        self._dirty, self._saved_unattributed = dict.fromkeys(self._tracker.live, True), b""
        self.flush()

    def _mark(self, token: int, rewrite: bool = False) -> None:
        self._dirty[token] = rewrite or self._dirty.get(token, False)
        self._plan_flush()

    def _round(self) -> None:
        for token in itertools.islice(self._by_checkpoint_age, RUNS_PER_ROUND):
            self._dirty.setdefault(token, False)
        self.flush()

    def _plan_flush(self) -> None:
        if not self._flush_planned:
            self._flush_planned = True
            self._tracker.loop.after(FLUSH_AFTER, self.flush)

    def flush(self) -> None:
        self._flush_planned = False
        dirty, self._dirty = self._dirty, {}
        for token, rewrite in dirty.items():
            live = self._tracker.live.get(token)
            # Once a start is saved, a restart no longer estimates it.
            if live and "start" not in live.awaiting:
                self._checkpoint(live, rewrite)
        unattributed = self._unattributed.dump()
        if self._batch != Batch() or unattributed != self._saved_unattributed:
            batch, self._batch = self._batch, Batch()
            batch.unattributed = self._saved_unattributed = unattributed
            self._writer.submit(batch)

    def _checkpoint(self, live: LiveRun, rewrite: bool) -> None:
        config, run = self._tracker.config, live.run
        reading, now = live.probe.reading(), self._tracker.loop.now()
        checkpoint = Checkpoint(run, reading, now, live.parent_inode, live.unknown_fields)
        is_finished = run.state(now, config.discovery.empty_after) == "finished"
        if rewrite or is_finished:
            record = run.job(reading, now, config.discovery.empty_after)
            self._add_entry(record, live, checkpoint.dump())
        elif self._by_checkpoint_age.get(live.token) is run and not live.unknown_fields:
            self._batch.readings[run.key] = checkpoint.dump_reading()
        else:
            self._batch.progress[run.key] = checkpoint.dump()
        self._take_trace(live, reading)
        self._by_checkpoint_age.pop(live.token, None)
        if is_finished:  # nothing changes until processes return
            return
        self._by_checkpoint_age[live.token] = run
        if run.clock.emptied is not None:
            wait = run.clock.emptied + config.discovery.empty_after - now
            if wait < config.ledger.checkpoint_interval:
                self._tracker.loop.after(wait, self._mark, live.token)

    def _add_entry(self, run: Run, live: LiveRun | None, checkpoint: bytes | None) -> None:
        started, tick = live.run.clock.started if live else None, self._tracker.machine.tick
        self._batch.entries[run.key] = Entry.of(run, started, tick, checkpoint)

    def _take_trace(self, live: LiveRun, reading: Reading) -> None:
        if points := live.probe.take_trace():
            figures = live.run.measured_figures(reading)
            if not PROFILE_NAMES.isdisjoint(figures):
                changes = self._figure_changes.setdefault(live.token, FigureChanges())
                points = changes.add_to(points, figures)
        if (of_steps := live.steps.take_points()) and self._tracker.profile_interval:
            points += of_steps
        if points:
            self._batch.profiles.append((live.run.key, points))
