"""Works out the last counter of a job whose cgroup went before it could be read.

A parent cgroup keeps its removed children's CPU time. So what it has beyond its present children
rises, at a removal, by exactly that child's time. The main thread calls this.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

from cputally.daemon.discovery.tree import CgroupTree, Directory
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host import cgroupfs
from cputally.host.cgroup import Cgroup
from cputally.host.cgroup_files import PROCS
from cputally.model.run import Run

# The parent's counter may move by this much while its children are read.
STEADY = 0.001
ATTEMPTS = 3
MOST_CHILDREN = 256  # more take too long to read while the counter stands still
NEW_BASELINE_EVERY = 15.0
LONGEST_UNSEEN = 2.0  # beyond the sampling interval


@dataclass(slots=True)
class _Baseline:
    removed: float  # the time of the parent's removed children
    others: frozenset[int]  # the inodes of its children that are no jobs


class RemovedTime(Observer):
    def __init__(
        self, tracker: Tracker, tree: CgroupTree, run_in: Callable[[Directory], LiveRun | None]
    ) -> None:
        self._tracker, self._tree, self._run_in = tracker, tree, run_in
        self._parents: dict[int, Directory] = {}  # these two are by inode
        self._baselines: dict[int, _Baseline] = {}
        self._stale: set[int] = set()
        self._planned = False
        tracker.loop.every(lambda: NEW_BASELINE_EVERY, self._renew)

    def add_parent(self, parent: Directory) -> None:
        self._parents[parent.inode] = parent
        self.lose_track(parent.inode)

    def remove_parent(self, inode: int) -> None:
        self._parents.pop(inode, None)
        self._baselines.pop(inode, None)

    def lose_track(self, inode: int) -> None:
        """Call when a child has gone whose time is not known."""
        if inode in self._parents:
            self._baselines.pop(inode, None)
            self._stale.add(inode)
            if not self._planned:
                self._planned = True
                self._tracker.loop.after(0.25, self._renew)

    def closing(self, live: LiveRun) -> None:
        reading, before = live.probe.reading(), self._baselines.get(live.parent_inode)
        if reading.read_while_empty or reading.cput is None or not before:
            return
        unseen = self._tracker.loop.now() - reading.at
        if unseen > self._tracker.config.sampling.interval + LONGEST_UNSEEN:
            return
        after = self._measure(self._parents[live.parent_inode])
        if after and after.others == before.others:
            missing = after.removed - before.removed - reading.cput
            # Each of its CPUs may also have been a tick ahead of the counter.
            machine = self._tracker.machine
            if -STEADY <= missing <= (unseen + machine.tick) * len(machine.core_of):
                self._tracker.set_last_cput(live, round(reading.cput + max(missing, 0), 6))

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if not (run.exact and (baseline := self._baselines.get(parent_inode))):
            self.lose_track(parent_inode)
        else:  # a new one is taken soon, so that small errors do not add up
            baseline.removed += run.cput or 0.0
            self._stale.add(parent_inode)

    def _renew(self) -> None:
        self._planned = False
        self._tree.drain()
        for inode in self._stale & self._parents.keys():
            if baseline := self._measure(self._parents[inode]):
                self._baselines[inode] = baseline
                self._stale.remove(inode)
        self._stale &= self._parents.keys()

    def _measure(self, parent: Directory) -> _Baseline | None:
        """Return None if the counter is too busy, or a child may have come or gone unseen."""
        if len(parent.children) > MOST_CHILDREN:
            return None
        whole = Cgroup(parent.path, parent.inode)
        try:
            with os.scandir(parent.path) as entries:
                found = {each.name: each.inode() for each in entries if each.is_dir()}
        except OSError:
            return None
        runs = [run for child in parent.children.values() if (run := self._run_in(child))]
        others = [Cgroup(f"{parent.path}/{n}", found[n]) for n in found.keys() - parent.children]
        if len(found) != len(runs) + len(others) or len(found) > MOST_CHILDREN:
            return None
        for _ in range(ATTEMPTS):
            before = whole.cput()
            reads = (live.probe.read() for live in runs)
            cputs = [*(read and read.cput for read in reads), *(each.cput() for each in others)]
            after = whole.cput()
            if before is None or after is None or None in cputs:
                return None
            if after - before <= STEADY:
                self._tracker.loop.soon(self._tree.drain)  # what `has_news_of` takes in
                # A process in the parent itself adds to its counter too.
                if self._tree.has_news_of(parent) or cgroupfs.read_small(f"{parent.path}/{PROCS}"):
                    return None
                removed = after - sum(filter(None, cputs))
                return _Baseline(removed, frozenset(each.inode for each in others))
        return None
