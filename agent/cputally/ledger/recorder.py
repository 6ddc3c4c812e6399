"""Decides what goes to the ledger and when. Runs on the main thread, and never writes itself."""

import itertools
import time
from collections import OrderedDict

from cputally.ledger.reader import BOOKS, CHECKPOINT
from cputally.ledger.store import Batch, Entry
from cputally.ledger.writer import LedgerWriter
from cputally.model.books import Books
from cputally.model.job import Job
from cputally.model.run import Checkpoint
from cputally.tracking.live import LiveRun, Observer, Read
from cputally.tracking.tracker import Tracker

FLUSH_AFTER = 0.2
# Routine checkpoints of a very full node take turns, which bounds their cost.
RUNS_PER_ROUND = 256


class Recorder(Observer):
    def __init__(self, tracker: Tracker, writer: LedgerWriter, books: Books) -> None:
        self._tracker = tracker
        self._writer = writer
        self._books = books
        self._batch = Batch()
        self._dirty: set[int] = set()
        self._by_checkpoint_age: OrderedDict[int, None] = OrderedDict()
        self._flush_planned = False
        tracker.loop.every(lambda: tracker.config.ledger.checkpoint_interval, self._round)

    def changed(self, live: LiveRun) -> None:
        self._mark(live.token)

    def _mark(self, token: int) -> None:
        self._dirty.add(token)
        self._plan_flush()

    def polled(self, live: LiveRun, read: Read) -> None:
        # A poll that is lost is taken again after the restart, so it too can wait its turn.
        if len(self._tracker.live) <= RUNS_PER_ROUND:
            self.changed(live)

    def trace_ready(self, live: LiveRun) -> None:
        self.changed(live)

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        if live:
            self._dirty.discard(live.token)
            self._by_checkpoint_age.pop(live.token, None)
        self._add(job, live, None)
        self._plan_flush()

    def checkpoint_all(self) -> None:
        self._dirty.update(self._tracker.live)
        self._flush()

    def _round(self) -> None:
        for token in list(itertools.islice(self._by_checkpoint_age, RUNS_PER_ROUND)):
            self._by_checkpoint_age.move_to_end(token)
            self._dirty.add(token)
        self._flush()

    def _plan_flush(self) -> None:
        if not self._flush_planned:
            self._flush_planned = True
            self._tracker.loop.after(FLUSH_AFTER, self._flush)

    def _flush(self) -> None:
        self._flush_planned = False
        dirty, self._dirty = self._dirty, set()
        for token in dirty:
            if live := self._tracker.live.get(token):
                self._checkpoint(live)
        if self._batch.entries:
            batch, self._batch = self._batch, Batch()
            batch.books = BOOKS.dump_json(self._books)
            self._writer.submit(batch)

    def _checkpoint(self, live: LiveRun) -> None:
        if "start" in live.awaiting:  # a restart could not estimate it any more
            return
        self._by_checkpoint_age[live.token] = None
        self._by_checkpoint_age.move_to_end(live.token)
        config, reading, now = self._tracker.config, live.reading(), time.monotonic()
        job = live.run.job(reading, now, config.discovery.empty_after)
        checkpoint = CHECKPOINT.dump_json(Checkpoint(live.run, reading, now, live.parent_inode))
        self._add(job, live, checkpoint)
        if job.state == "finished":  # nothing changes until processes return
            del self._by_checkpoint_age[live.token]
        elif live.run.clock.emptied is not None:
            wait = live.run.clock.emptied + config.discovery.empty_after - now
            if wait < config.ledger.checkpoint_interval:
                self._tracker.loop.after(wait, self._mark, live.token)

    def _add(self, job: Job, live: LiveRun | None, checkpoint: bytes | None) -> None:
        started = live.run.clock.started if live else None
        self._batch.entries[job.key] = Entry.of(
            job, started, self._tracker.machine.tick, checkpoint
        )
        if live and (points := live.probe.take_trace()):
            self._batch.profiles.append((job.key, points))
