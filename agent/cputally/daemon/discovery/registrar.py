"""Binds each registration to one run, and to no other.

It owns the registrations that wait for a run, and their files in run_dir. The main thread calls it.
`cputally register` writes the files, through host.registry, and the tracker applies them.

Files are always read before the cgroups are brought up to date. So whatever happened to a job's
cgroup before its registration was written is known when that is bound.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from cputally.daemon.discovery.directory_watches import DirectoryWatches
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.registry import Registry
from cputally.model.registration import BIND_WITHIN, Registration
from cputally.model.run import Run
from cputally.model.schedulers import pbs_sequence
from cputally.model.stored import StoredFormat
from cputally.model.tracked_run import TrackedRun

log = logging.getLogger(__name__)

REGISTRATION_FORMAT = StoredFormat(Registration)
EXPIRE_AFTER = BIND_WITHIN + 30


@dataclass(slots=True)
class Pending:
    path: Path
    registration: Registration
    # The run that may have been meant, if that ended before the registration could be bound.
    rival: TrackedRun | None = None


class EndedRun(NamedTuple):
    run: TrackedRun
    ended_by: float  # the latest moment at which it can have ended


class Registrar(Observer):
    def __init__(
        self,
        tracker: Tracker,
        registry: Registry,
        watches: DirectoryWatches,
        catch_up: Callable[[], None],
        errors: ErrorCounter,
    ) -> None:
        """`catch_up` tells the tracker of every cgroup that has come, gone, filled or emptied."""
        self._tracker = tracker
        self._registry = registry
        self._watches = watches
        self._catch_up = catch_up
        self._errors = errors
        self._watched = self._started = self._drain_planned = False
        # These four are keyed by pbs_sequence(id), which every spelling of an id shares.
        self._pending: dict[str, dict[Path, Pending]] = {}
        self._runs: dict[str, list[LiveRun]] = {}
        self._ended: dict[str, list[EndedRun]] = {}  # until the files of their time have been read
        self._to_bind: dict[str, None] = {}  # an ordered set
        self._indexed_as: dict[LiveRun, tuple[str, ...]] = {}
        self._spent: dict[Path, float] = {}  # files that were used, but could not be moved
        # By inode: what an earlier agent had bound, until its run is found again.
        self.inherited = {
            inode: found
            for inode, path in registry.bound_files().items()
            if (found := self._read(path))
        }

    @property
    def needs_rescan(self) -> bool:
        return not self._watched

    def start(self, abandoned: list[TrackedRun]) -> None:
        """Call once every job has been found, so that an ambiguous match is recognised."""
        for run in abandoned:
            has_known_end = run.has_run and run.clock.emptied and not run.end_estimated
            self._note_ended(run, run.clock.emptied if has_known_end else None)
        for inode in self.inherited.keys() - {live.run.inode for live in self._indexed_as}:
            self._registry.remove(self._registry.bound_file(inode))
        self.inherited = {}
        self._started = True
        self.rescan()

    def rescan(self) -> None:
        self._watched = False
        self.drain()

    def drain(self) -> None:
        """Takes in every registration that is waiting."""
        self._drain_planned = False
        if not self._started:
            return
        # The files of these runs' time are about to be read. Runs that end from here on wait for
        # the next drain, which `closed` plans.
        settled = dict(self._ended)
        self._load_new()
        self._catch_up()
        to_bind, self._to_bind = self._to_bind, {}
        for name in to_bind:
            self._bind(name)
        for name, ended in settled.items():
            if self._ended.get(name) is ended:
                del self._ended[name]

    def changed(self, live: LiveRun) -> None:
        for name in {pbs_sequence(live.run.jobid), pbs_sequence(live.path_id)}:
            if name not in (indexed := self._indexed_as.get(live, ())):
                self._indexed_as[live] = (*indexed, name)
                self._runs.setdefault(name, []).append(live)
            if name in self._pending:
                self._to_bind[name] = None
                self._plan_drain()

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if not live:
            return
        for name in self._indexed_as.pop(live, ()):
            self._runs[name].remove(live)
            if not self._runs[name]:
                del self._runs[name]
        self._note_ended(live.run, live.empty_by if live.run.has_run else None)
        self._plan_drain()
        if live.run.registration.jobid:
            self._registry.remove(self._registry.bound_file(live.run.inode))

    def take_for_missed(self, scheduler: str, jobid: str) -> Registration | None:
        """The registration that waited for a job which came and went before it could be opened."""
        self._load_new()
        self._plan_drain()
        name, taken = pbs_sequence(jobid), None
        if name in self._runs:  # a live run has the same id, and it may be for that one
            return None
        for pending in list(self._pending.get(name, {}).values()):
            registration = pending.registration
            is_recent = self._tracker.loop.now() - registration.written_at < BIND_WITHIN
            if (
                is_recent
                and registration.scheduler in (None, scheduler)
                and registration.jobid == jobid
            ):
                taken = registration
                self._discard(pending)
        return taken

    def _plan_drain(self) -> None:
        if not self._drain_planned:
            self._drain_planned = True
            self._tracker.loop.soon(self.drain)

    def _note_ended(self, run: TrackedRun, ended_by: float | None) -> None:
        name, ended = pbs_sequence(run.jobid), EndedRun(run, ended_by or self._tracker.loop.now())
        self._ended[name] = [*self._ended.get(name, ()), ended]
        if name in self._pending:
            self._to_bind[name] = None

    def _bind(self, name: str) -> None:
        waiting = self._pending.get(name, {}).values()
        for pending in sorted(waiting, key=lambda each: each.registration.written_at):
            registration = pending.registration
            for run, ended_by in self._ended.get(name, ()):
                is_named = registration.scheduler in (None, run.scheduler) and run.jobid in (
                    registration.jobid,
                    name,
                )
                if is_named and _is_in_time(registration, run, ended_by):
                    pending.rival = run
            named = [live for live in self._runs.get(name, ()) if _matches(registration, live)]
            if not any("start" in live.awaiting for live in named):
                self._bind_to_one(pending, named)

    def _bind_to_one(self, pending: Pending, named: list[LiveRun]) -> None:
        registration = pending.registration
        matches = [
            live
            for live in named
            if _is_in_time(registration, live.run, _emptied_at(live))
            # Against a rival, only a run that was there when it was written is known to be meant.
            and not (pending.rival and live.run.clock.started > registration.written_at)
        ]
        if len(matches) == 1:
            self._claim(pending, matches[0])
        elif matches:
            self._discard(pending)
            self._report(
                f"the registration of job {registration.jobid} has several matches, so it binds "
                f"to none: {', '.join(sorted(live.run.cgroup for live in matches))}"
            )
        elif pending.rival:
            self._discard(pending)
            log.warning(
                "the registration of job %s is dropped: it may be meant for run %d, which ended "
                "before it could be bound",
                registration.jobid,
                pending.rival.number,
            )
        elif self._tracker.loop.now() - registration.written_at > EXPIRE_AFTER:
            self._discard(pending)
            log.info("the registration of job %s expired unused", registration.jobid)

    def _claim(self, pending: Pending, live: LiveRun) -> None:
        # One that has replaced it since it was read may be for another run, and waits its turn.
        if self._read(pending.path) != pending.registration:
            self._forget(pending)
            return
        registration = pending.registration
        self._forget(pending)
        try:
            claimed = self._registry.claim(pending.path, live.run.inode)
            registration = self._read(claimed) or registration
        except OSError:
            self._spent[pending.path] = registration.written_at
        self._tracker.register(live, registration)

    def _load_new(self) -> None:
        for event in self._watches.read():
            if event.overflowed or not event.name:  # or the directory itself is gone
                self._watched = False
            elif event.appeared and event.name.endswith(".json"):
                self._load(self._registry.pending / event.name)
        if not self._watched:
            self._load_all()

    def _load_all(self) -> None:
        try:
            self._registry.prepare()
            self._registry.set_public(self._tracker.config.exporter.socket_access == "all")
        except OSError as error:
            self._report(f"cannot set up {error.filename}: {error.strerror}; set run_dir")
        with suppress(OSError):
            self._watches.watch(str(self._registry.pending))
            self._watched = True
        paths = self._registry.pending_files()
        self._spent = {path: written for path, written in self._spent.items() if path in paths}
        for waiting in list(self._pending.values()):
            for pending in [each for each in waiting.values() if each.path not in paths]:
                self._forget(pending)
        for path in paths:
            self._load(path)

    def _load(self, path: Path) -> None:
        registration = self._read(path)
        if registration and self._spent.get(path) != registration.written_at:
            name = pbs_sequence(registration.jobid)
            waiting = self._pending.setdefault(name, {})
            if path not in waiting or waiting[path].registration != registration:
                waiting[path] = Pending(path, registration)
            self._to_bind[name] = None

    def _read(self, path: Path) -> Registration | None:
        try:
            registration, _ = REGISTRATION_FORMAT.load(self._registry.read(path))
            registration.check()
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else str(error)
            if isinstance(error, ValidationError):
                reason = "`cputally register` did not write it"
            self._report(f"refused the registration {path}: {reason}")
            return None
        if registration.boot_id != self._tracker.machine.boot_id:
            self._registry.remove(path)
            return None
        return registration

    def _forget(self, pending: Pending) -> None:
        name = pbs_sequence(pending.registration.jobid)
        del self._pending[name][pending.path]
        if not self._pending[name]:
            del self._pending[name]

    def _discard(self, pending: Pending) -> None:
        self._forget(pending)
        self._spent[pending.path] = pending.registration.written_at
        if self._read(pending.path) == pending.registration:  # and not one that has replaced it
            self._registry.remove(pending.path)

    def _report(self, message: str) -> None:
        self._errors.report("registration", message)


def _matches(registration: Registration, live: LiveRun) -> bool:
    if registration.scheduler not in (None, live.run.scheduler):
        return False
    if live.layout.id_from == "environment":
        return pbs_sequence(registration.jobid) == pbs_sequence(live.path_id)
    return registration.jobid in (live.run.jobid, live.path_id)


def _emptied_at(live: LiveRun) -> float | None:
    """If that is uncertain, the earliest moment for a registered run, and else the latest.

    A run that has a registration keeps it. One that has none is most likely the one that is meant.
    """
    if not live.run.has_run:
        return None
    return live.run.clock.emptied if live.run.registration.jobid else live.empty_by


def _is_in_time(registration: Registration, run: TrackedRun, ended_by: float | None) -> bool:
    # A registration written after a run emptied is from a requeued job's prolog, for its next run.
    if ended_by is not None and ended_by < registration.written_at:
        return False
    return run.clock.started <= registration.written_at + BIND_WITHIN
