"""Turns the cgroups that appear and vanish into runs, even when watches or descriptors run out.

It owns the watched tree, the registrar and the probes on steps. The main thread calls it, except
for `step_probes`. The runs themselves belong to the tracker.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cputally.daemon.discovery.directory_watches import DirectoryWatches
from cputally.daemon.discovery.registrar import Registrar
from cputally.daemon.discovery.removed_time import RemovedTime
from cputally.daemon.discovery.tree import CgroupTree, Directory
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.sampling.sampler import Probe
from cputally.daemon.tracking.live import FoundJob, LiveRun
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.unattributed_meter import UnattributedMeter
from cputally.host.cgroup_files import CPU_STAT, PROCS
from cputally.host.registry import Registry
from cputally.model.unattributed import UnattributedCpu
from cputally.util.text import decode

RESCAN_SHARE = 0.02  # of one CPU, at most, while watches are missing


class StepProbe(NamedTuple):
    run_key: str
    step: str
    probe: Probe


class JobDiscovery:
    def __init__(
        self,
        root: Path,
        tracker: Tracker,
        unattributed: UnattributedCpu,
        errors: ErrorCounter,
        descriptors: int,
        save_unattributed: Callable[[], None],
    ) -> None:
        self.tree = CgroupTree(str(root), tracker.config.discovery.layouts(), self)
        registry, watches = Registry(tracker.config.run_dir), DirectoryWatches()
        self.registrar = Registrar(tracker, registry, watches, self._take_cgroup_events, errors)
        self.unattributed_meter = UnattributedMeter(
            tracker, str(root), unattributed, self._catch_up, save_unattributed
        )
        self.untracked: set[str] = set()
        self._tracker = tracker
        self._errors = errors
        self._descriptors = descriptors
        self._runs: dict[Directory, LiveRun] = {}
        self.removed_time = RemovedTime(tracker, self.tree, self._runs.get)
        self._steps: dict[Directory, StepProbe] = {}
        self._unwatched: set[LiveRun] = set()
        self._rescanned_at = self._rescan_took = 0.0
        self._overflows = 0
        tracker.loop.on_readable(self.tree.watches.fd, self.tree.drain)
        tracker.loop.on_readable(watches.fd, self.registrar.drain)

    def start(self) -> None:
        # With no drain first, a job that appears during this scan has its start looked up.
        self.tree.rescan()
        self._rescanned_at = time.monotonic()
        self.registrar.start(self._tracker.close_abandoned())
        self.unattributed_meter.note_scanned(not self.tree.incomplete)

    def _take_cgroup_events(self) -> None:
        self.tree.drain()
        if self.tree.events_lost:
            self._rescan_tree()
        self._tracker.handle_notices()

    def reconfigure(self, descriptors: int) -> None:
        self._descriptors = descriptors
        self.tree.drain()
        self.untracked = set()
        self.tree.set_layouts(self._tracker.config.discovery.layouts())
        self.registrar.rescan()
        self.unattributed_meter.note_scanned(not self.tree.incomplete)
        for job, live in self._runs.items():
            for step in job.children.values():
                self._follow_step(live, step)

    def tick(self) -> None:
        """Call every second or so."""
        self.tree.drain()
        if (overflows := self._tracker.sampler.stats().overflows) > self._overflows:
            self._overflows = overflows
            self.report_error(
                "overflow", "the sampler's inotify queue overflowed; reading every job"
            )
        waited = time.monotonic() - self._rescanned_at
        degraded = self.tree.needs_rescan or self.registrar.needs_rescan or self._unwatched
        if waited >= self._tracker.config.discovery.rescan_interval or (
            degraded and waited * RESCAN_SHARE >= self._rescan_took
        ):
            began = time.thread_time()
            self._rescan_tree()
            for live in self._unwatched:
                self._tracker.rewatch(live)
            self._unwatched = {live for live in self._unwatched if not live.fully_watched}
            self._tracker.close_abandoned()
            self.registrar.rescan()
            self.unattributed_meter.note_scanned(not self.tree.incomplete)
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

    def step_probes(self) -> list[StepProbe]:
        """For any thread."""
        return list(self._steps.copy().values())

    def appeared(self, directory: Directory, just_made: bool) -> bool:
        if directory.is_job:
            return self._open(directory, just_made)
        if directory.layout is None:
            if layout := directory.exclusive_layout:
                self.unattributed_meter.add_parent(
                    directory.path, directory.inode, layout, just_made
                )
                self.removed_time.add_parent(directory)
            return True
        live = self._runs[directory.job]
        if directory.is_payload:
            self._tracker.add_payload(live, _within(live, directory), just_made)
            self._note_missing_watches(live)
        if directory.depth == 1:
            self._follow_step(live, directory)
        return True

    def _follow_step(self, live: LiveRun, directory: Directory) -> None:
        """Opens or closes its probe, as the config says."""
        if not self._tracker.config.exporter.steps:
            self._close_step(directory)
        elif directory not in self._steps and self._has_room():
            with suppress(OSError):
                step = decode(os.path.basename(directory.path)).removeprefix("step_")
                probe = self._tracker.sampler.open(directory.path, token=0)
                self._steps[directory] = StepProbe(live.run.key, step, probe)

    def _close_step(self, directory: Directory) -> None:
        if step := self._steps.pop(directory, None):
            step.probe.close()

    def vanished(self, directory: Directory) -> None:
        if directory.is_job:
            live = self._runs.pop(directory)
            self._unwatched.discard(live)
            self._tracker.close(live)
        elif directory.layout is None:
            self.unattributed_meter.remove_parent(directory.inode)
            self.removed_time.remove_parent(directory.inode)
        elif directory.is_payload:
            live = self._runs[directory.job]
            self._tracker.remove_payload(live, _within(live, directory))
        self._close_step(directory)

    def missed(self, job: Directory) -> None:
        found = _found_job(job)
        registration = self.registrar.take_for_missed(found.layout.scheduler, found.path_id)
        self._tracker.record_missed(found, registration)
        self.removed_time.lose_track(found.parent_inode)

    def ignored(self, parent: Directory) -> None:
        self.removed_time.lose_track(parent.inode)

    def report_error(self, kind: str, message: str) -> None:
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
            live = self._runs[directory] = self._tracker.open(_found_job(directory), just_made)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                return self._refuse(directory, "out of open files; raise the limit (ulimit -n)")
            if error.errno in (errno.ENOENT, errno.ENODEV) and _is_being_removed(directory):
                raise FileNotFoundError from error
            self.untracked.add(directory.path)
            self.report_error("read", f"cannot read {directory.path}/{CPU_STAT}: {error.strerror}")
            return False
        directory.inode = live.run.inode  # the path may have been reused since it was listed
        self._note_missing_watches(live)
        return True

    def _refuse(self, directory: Directory, reason: str) -> bool:
        self.untracked.add(directory.path)
        self.report_error("job_limit", f"some jobs are not followed until others end: {reason}")
        return False

    def _note_missing_watches(self, live: LiveRun) -> None:
        if not live.fully_watched:
            self._unwatched.add(live)
            self.report_error(
                "watch",
                "cannot watch every job's cgroup.events, so some last counters may be missed. "
                "Check the sysctls fs.inotify.max_user_*",
            )


def _found_job(directory: Directory) -> FoundJob:
    assert directory.layout and directory.parent
    return FoundJob(directory.path, directory.layout, directory.path_id, directory.parent.inode)


def _within(live: LiveRun, inner: Directory) -> str:
    return inner.path.removeprefix(f"{live.cgroup.path}/")


def _is_being_removed(directory: Directory) -> bool:
    """Whether a missing file means that rmdir has begun, as it does on a real cgroup2 mount."""
    parent = os.path.dirname(directory.path)
    return os.path.exists(f"{parent}/{PROCS}") or not os.path.exists(directory.path)
