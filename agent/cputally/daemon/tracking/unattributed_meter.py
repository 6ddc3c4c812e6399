"""Balances each scheduler's parent cgroup against its jobs."""

import os
from collections import defaultdict
from collections.abc import Callable

from cputally._fastpath import parse
from cputally.daemon.discovery.tree import Directory
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host import cgroupfs
from cputally.model.job import Job
from cputally.model.unattributed import UnattributedCpu

PERIOD = 15.0
AFTER_A_CLOSE = 0.5
SECONDS_PER_JOB = 0.002  # spaces balances out on a full node, for each one reads every job


class UnattributedMeter(Observer):
    def __init__(
        self, tracker: Tracker, books: UnattributedCpu, catch_up: Callable[[], bool]
    ) -> None:
        """`catch_up` drains discovery, and says whether every job is being followed."""
        self.books = books
        self._tracker = tracker
        self._catch_up = catch_up
        self._parents: dict[int, Directory] = {}
        self._planned = False
        tracker.loop.every(lambda: PERIOD, self.balance)

    def add_parent(self, parent: Directory, just_made: bool) -> None:
        assert parent.books
        self._parents[parent.inode] = parent
        if just_made and parent.inode not in self.books.parents:
            self.books.open(parent.inode, parent.books, earlier=0.0)
        self._plan()

    def remove_parent(self, parent: Directory) -> None:
        self._parents.pop(parent.inode, None)
        self.books.parents.pop(parent.inode, None)

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        self.books.settle(parent_inode, job.cput)
        self._plan()

    def _plan(self) -> None:
        if not self._planned:
            self._planned = True
            wait = max(AFTER_A_CLOSE, SECONDS_PER_JOB * len(self._tracker.live))
            self._tracker.loop.after(min(wait, PERIOD), self.balance, slack=0.25)

    def balance(self) -> None:
        self._planned = False
        totals = {inode: _read_cput(parent) for inode, parent in self._parents.items()}
        # An unfollowed job's time would be booked here, and again when it is found.
        if not totals or not self._catch_up():
            return
        given: dict[int, float] = defaultdict(float)
        for live in self._tracker.live.values():
            if live.parent_inode in totals:
                read = live.probe.read()
                given[live.parent_inode] += read[2] if read else live.reading().cput or 0.0
        for inode, total in totals.items():
            parent = self._parents.get(inode)
            if total is None or not parent or not parent.books:
                continue
            if inode in self.books.parents:
                self.books.balance(inode, total, given[inode])
            # Read after its jobs, so that the remainder errs low from the start.
            elif (later := _read_cput(parent)) is not None:
                self.books.open(inode, parent.books, earlier=later - given[inode])
        for inode in self.books.parents.keys() - self._parents.keys():
            del self.books.parents[inode]


def _read_cput(parent: Directory) -> float | None:
    try:
        directory = cgroupfs.open_cgroup(parent.path, parent.inode)
        try:
            usage = parse("cpu.stat", cgroupfs.read_at(directory, "cpu.stat", 4096))[0]
        finally:
            os.close(directory)
    except OSError:
        return None
    return None if usage is None else usage / 1e6
