"""Turns what discovery sees into runs, and keeps it up when watches or descriptors run out."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from cputally._fastpath import Probe
from cputally.daemon.discovery.registrar import Registrar
from cputally.daemon.discovery.tree import CgroupTree, Directory
from cputally.daemon.exporter.source import StepUsage
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import LiveRun
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.unattributed_meter import UnattributedMeter
from cputally.model.reading import Reading
from cputally.model.unattributed import UnattributedCpu
from cputally.util.text import decode

RESCAN_SHARE = 0.02  # of one CPU, at most, while watches are missing


class JobDiscovery:
    def __init__(
        self,
        root: Path,
        tracker: Tracker,
        books: UnattributedCpu,
        troubles: ErrorCounter,
        descriptors: int,
    ) -> None:
        self.tree = CgroupTree(str(root), tracker.config.discovery.layouts(), self)
        self.registrar = Registrar(tracker, troubles)
        self.bookkeeper = UnattributedMeter(tracker, books, self._catch_up)
        self.untracked: set[str] = set()
        self._tracker = tracker
        self._errors = troubles
        self._descriptors = descriptors
        self._runs: dict[Directory, LiveRun] = {}
        self._steps: dict[Directory, tuple[LiveRun, Probe]] = {}
        self._unwatched: set[LiveRun] = set()
        self._rescanned_at = self._rescan_took = 0.0
        self._overflows = 0
        tracker.loop.on_readable(self.tree.inotify.fd, self.tree.drain)
        tracker.loop.on_readable(self.registrar.inotify.fd, self.registrar.drain)

    def start(self) -> None:
        self._rescan_tree()
        self.registrar.start(self._tracker.close_abandoned())
        self.bookkeeper.balance()

    def reconfigure(self) -> None:
        self.tree.drain()
        self.untracked = set()
        self.tree.set_layouts(self._tracker.config.discovery.layouts())

    def tick(self) -> None:
        """Call every second or so."""
        self.tree.drain()
        if (overflows := self._tracker.sampler.tally()[3]) > self._overflows:
            self._overflows = overflows
            self.trouble("overflow", "the sampler's inotify queue overflowed; reading every job")
        waited = time.monotonic() - self._rescanned_at
        degraded = self.tree.needs_rescan or self.registrar.needs_rescan or self._unwatched
        if waited >= self._tracker.config.discovery.rescan_interval or (
            degraded and waited * RESCAN_SHARE >= self._rescan_took
        ):
            began = time.thread_time()
            self._rescan_tree()
            self._unwatched = {live for live in self._unwatched if not self._tracker.rewatch(live)}
            self._tracker.close_abandoned()
            self.registrar.rescan()
            self._rescan_took = time.thread_time() - began

    def _rescan_tree(self) -> None:
        self.tree.drain()
        self.untracked = set()
        self.tree.rescan()
        self._rescanned_at = time.monotonic()

    def _catch_up(self) -> bool:
        self.tree.drain()
        if self.tree.needs_rescan and not self.untracked:
            self._rescan_tree()
        return not self.untracked

    def steps(self) -> list[StepUsage]:
        usages = []
        for directory, (live, probe) in self._steps.copy().items():
            run, step = live.run, decode(os.path.basename(directory.path)).removeprefix("step_")
            if not live.awaiting and (cput := Reading._make(probe.figures()).cput) is not None:
                usages.append(StepUsage(run.scheduler, run.jobid, run.number, step, cput))
        return usages

    def appeared(self, directory: Directory, just_made: bool) -> bool:
        if directory.is_job:
            return self._open(directory, just_made)
        if directory.layout is None:
            if directory.books:
                self.bookkeeper.add_parent(directory, just_made)
            return True
        live = self._runs[directory.job]
        if directory.is_payload:
            self._tracker.add_payload(live, directory.path.removeprefix(f"{live.path}/"))
            self._note_missing_watches(live)
        if directory.depth == 1 and self._tracker.config.exporter.steps and self._has_room():
            with suppress(OSError):
                probe = Probe(self._tracker.sampler, os.fsencode(directory.path), 0)
                self._steps[directory] = live, probe
        return True

    def vanished(self, directory: Directory) -> None:
        if directory.is_job:
            live = self._runs.pop(directory)
            self._unwatched.discard(live)
            self._tracker.close(live)
        elif directory.layout is None:
            self.bookkeeper.remove_parent(directory)
        elif directory.is_payload:
            live = self._runs[directory.job]
            self._tracker.remove_payload(live, directory.path.removeprefix(f"{live.path}/"))
        if step := self._steps.pop(directory, None):
            step[1].close()

    def missed(self, job: Directory) -> None:
        self._tracker.record_missed(job, self.registrar.adopt)

    def trouble(self, kind: str, message: str) -> None:
        self._errors.report(kind, message)

    def _has_room(self) -> bool:
        return len(self._runs) + len(self._steps) < self._descriptors

    def _open(self, directory: Directory, just_made: bool) -> bool:
        max_jobs = self._tracker.config.discovery.max_jobs
        if len(self._runs) >= max_jobs:
            return self._refuse(directory, f"discovery.max_jobs is {max_jobs}; raise it")
        if not self._has_room():
            cure = f"the open-file limit leaves room for {self._descriptors} jobs; raise it"
            return self._refuse(directory, f"{cure} (ulimit -n, LimitNOFILE=)")
        try:
            live = self._runs[directory] = self._tracker.open(directory, just_made)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                return self._refuse(directory, "out of open files; raise the limit (ulimit -n)")
            if error.errno in (errno.ENOENT, errno.ENODEV) and _is_being_removed(directory):
                raise FileNotFoundError from error
            self.untracked.add(directory.path)
            self.trouble("read", f"cannot read {directory.path}/cpu.stat: {error.strerror}")
            return False
        self._note_missing_watches(live)
        return True

    def _refuse(self, directory: Directory, reason: str) -> bool:
        self.untracked.add(directory.path)
        self.trouble("job_limit", f"some jobs are not followed until others end: {reason}")
        return False

    def _note_missing_watches(self, live: LiveRun) -> None:
        if not all(gate.watched for gate in live.gates.values()):
            self._unwatched.add(live)
            self.trouble(
                "watch",
                "cannot watch every job's cgroup.events, so some last counters may be missed. "
                "Check the sysctls fs.inotify.max_user_*",
            )


def _is_being_removed(directory: Directory) -> bool:
    """rmdir takes a cgroup's files first. Outside cgroup2, a file may simply be missing."""
    parent = os.path.dirname(directory.path)
    return os.path.exists(f"{parent}/cgroup.procs") or not os.path.exists(directory.path)
