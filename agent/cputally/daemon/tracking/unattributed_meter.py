"""Compares each scheduler's parent cgroup with its jobs, to find CPU time that no job was given.

The main thread calls it. The arithmetic is in model.unattributed, and the recorder stores it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.cgroup import Cgroup
from cputally.model.run import Run
from cputally.model.schedulers import Layout
from cputally.model.unattributed import UnattributedCpu

PERIOD = 15.0
AFTER_A_CLOSE = 0.5
SECONDS_PER_JOB = 0.002  # a balance reads every job, so a fuller node waits longer for one


class Parent(NamedTuple):
    cgroup: Cgroup
    scheduler: str


class UnattributedMeter(Observer):
    def __init__(
        self,
        tracker: Tracker,
        root: str,
        totals: UnattributedCpu,
        catch_up: Callable[[], bool],
        save: Callable[[], None],
    ) -> None:
        """`catch_up` drains discovery, and says whether every job is being followed.

        `save` stores the totals at once.
        """
        self._save = save
        self.totals = totals
        self._tracker = tracker
        self._root = root
        self._catch_up = catch_up
        self._parents: dict[int, Parent] = {}  # by inode
        self._planned = self._has_scanned = False
        tracker.loop.every(lambda: PERIOD, self.balance)

    def add_parent(self, path: str, inode: int, layout: Layout, just_made: bool) -> None:
        self._parents[inode] = Parent(self._tracker.cgroup_at(path, inode), layout.scheduler)
        is_new = just_made or self._name_of(layout) in self.totals.watched
        if is_new and inode not in self.totals.parents:
            self.totals.open(inode, layout.scheduler, earlier=0.0)
        self._plan()

    def note_scanned(self, is_complete: bool) -> None:
        """Call after a scan. It is complete if it added every parent that the layouts match."""
        watched = sorted(map(self._name_of, self._tracker.layouts))
        if self._has_scanned and watched == self.totals.watched:
            return
        self._has_scanned = True
        self.balance()
        # A parent with no baseline yet would be taken for a new one after a restart.
        if is_complete and self._parents.keys() <= self.totals.parents.keys():
            self.totals.watched = watched
        self._save()

    def _name_of(self, layout: Layout) -> str:
        return "/".join([self._root, *(name.pattern for name in layout.path)])

    def remove_parent(self, inode: int) -> None:
        self._parents.pop(inode, None)
        self.totals.parents.pop(inode, None)

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        self.totals.settle(parent_inode, run.cput)
        self._plan()

    def _plan(self) -> None:
        if not self._planned:
            self._planned = True
            wait = max(AFTER_A_CLOSE, SECONDS_PER_JOB * len(self._tracker.live))
            self._tracker.loop.after(min(wait, PERIOD), self.balance, slack=0.25)

    def balance(self) -> None:
        self._planned = False
        parent_cputs = {inode: parent.cgroup.cput() for inode, parent in self._parents.items()}
        # The time of a job that is not followed would count here, and again once it is found.
        if not parent_cputs or not self._catch_up():
            return
        given: dict[int, float] = defaultdict(float)
        for live in self._tracker.live.values():
            if live.parent_inode in parent_cputs:
                given[live.parent_inode] += (live.probe.read() or live.probe.reading()).cput or 0.0
        for inode, cput in parent_cputs.items():
            parent = self._parents.get(inode)
            if cput is None or not parent:
                continue
            if inode in self.totals.parents:
                self.totals.balance(inode, cput, given[inode])
            # Read again after its jobs, so that the remainder is never overestimated.
            elif (later := parent.cgroup.cput()) is not None:
                self.totals.open(inode, parent.scheduler, earlier=later - given[inode])
                self._save()
