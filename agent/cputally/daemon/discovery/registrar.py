"""Binds each registration to one run, and to no other.

It owns the registrations that wait for a run, and their files in run_dir. The main thread calls it.
`cputally register` writes the files, through host.registry, and the tracker applies them.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from cputally.daemon.discovery.directory_watches import DirectoryWatches
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.registry import Registry
from cputally.model.job import Job
from cputally.model.registration import BIND_WITHIN, Registration
from cputally.model.run import Run
from cputally.model.schedulers import pbs_sequence
from cputally.model.stored import NewerFormat, StoredFormat

log = logging.getLogger(__name__)

REGISTRATION_FORMAT = StoredFormat(Registration)


class Registrar(Observer):
    def __init__(self, tracker: Tracker, errors: ErrorCounter) -> None:
        self.watches = DirectoryWatches()
        self._tracker = tracker
        self._errors = errors
        self._registry = Registry(tracker.config.run_dir)
        self._watched = False
        self._started = False
        # Both are keyed by pbs_sequence(id), which every spelling of an id shares.
        self._pending: dict[str, dict[Path, Registration]] = {}
        self._runs: dict[str, set[LiveRun]] = {}
        self._indexed_as: dict[int, set[str]] = {}
        self._spent: dict[Path, float] = {}  # files that were used, but could not be moved
        # By inode: what an earlier agent had bound, until its run is found again.
        self.inherited = self._read_bound()

    def start(self, abandoned: list[Run]) -> None:
        """Call once every job has been found, so that an ambiguous match is recognised."""
        self._load_all()
        for run in abandoned:
            self._drop_if_meant_for(run)
        for inode in self.inherited.keys() - {
            live.run.inode for live in self._tracker.live.values()
        }:
            self._remove(self._bound_file(inode))
        self.inherited = {}
        self._started = True
        self._bind_all()

    def rescan(self) -> None:
        self._load_all()
        self._bind_all()

    @property
    def needs_rescan(self) -> bool:
        return not self._watched

    def drain(self) -> None:
        for event in self.watches.read():
            if event.overflowed or not event.name:  # or the directory itself is gone
                self._watched = False
            elif event.appeared and (found := self._load(self._registry.pending / event.name)):
                self._bind(pbs_sequence(found.jobid))

    def changed(self, live: LiveRun) -> None:
        names = {pbs_sequence(live.run.jobid), pbs_sequence(live.path_id)}
        self._indexed_as.setdefault(live.token, set()).update(names)
        for name in names:
            self._runs.setdefault(name, set()).add(live)
            if self._started and name in self._pending:
                self._tracker.loop.soon(self._bind, name)

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        if not live:
            return
        for name in self._indexed_as.pop(live.token, ()):
            self._runs[name].discard(live)
            if not self._runs[name]:
                del self._runs[name]
        if live.run.registration.jobid:
            self._remove(self._bound_file(live.run.inode))

    def take_for_missed(self, scheduler: str, jobid: str) -> Registration | None:
        """The registration that waited for a job which came and went before it could be opened."""
        self.drain()
        name, taken = pbs_sequence(jobid), None
        if name in self._runs:  # a live run has the same id, and it may be for that one
            return None
        for path, registration in list(self._pending.get(name, {}).items()):
            is_recent = self._tracker.loop.now() - registration.written_at < BIND_WITHIN
            if is_recent and _is_for_job(registration, scheduler, jobid):
                taken = registration
                self._discard(path, registration)
        return taken

    def _bind_all(self) -> None:
        for name in list(self._pending):
            self._bind(name)

    def _bind(self, name: str) -> None:
        waiting = self._pending.get(name, {})
        for path, registration in sorted(waiting.items(), key=lambda item: item[1].written_at):
            named = [live for live in self._runs.get(name, ()) if _matches(registration, live)]
            if any("start" in live.awaiting for live in named):
                continue
            matches = [live for live in named if _is_in_time(registration, live.run)]
            if len(matches) == 1:
                self._claim(path, registration, matches[0])
            elif matches:
                self._discard(path, registration)
                self._errors.report(
                    "registration",
                    f"the registration of job {registration.jobid} has several matches, so it "
                    f"binds to none: {', '.join(sorted(live.run.cgroup for live in matches))}",
                )
            elif self._tracker.loop.now() - registration.written_at > BIND_WITHIN + 30:
                self._discard(path, registration)
                log.info("the registration of job %s expired unused", registration.jobid)

    def _claim(self, path: Path, registration: Registration, live: LiveRun) -> None:
        self._forget(path, registration)
        claimed = self._bound_file(live.run.inode)
        try:
            os.rename(path, claimed)
            # A newer one may have taken its place since it was read.
            registration = self._read(claimed) or registration
        except OSError:
            if not path.exists():
                return
            self._spent[path] = registration.written_at
        self._tracker.register(live, registration)

    def _drop_if_meant_for(self, ended: Run) -> None:
        """Drops registrations that may have been for a run that ended while the agent was down."""
        name = pbs_sequence(ended.jobid)
        for path, registration in list(self._pending.get(name, {}).items()):
            if _is_for_job(registration, ended.scheduler, ended.jobid) and _is_in_time(
                registration, ended
            ):
                self._discard(path, registration)
                log.warning(
                    "the registration of job %s is dropped: it may be meant for run %d, which "
                    "ended while the agent was down",
                    ended.jobid,
                    ended.number,
                )

    def _load_all(self) -> None:
        try:
            self._registry.prepare()
        except OSError as error:
            self._report(f"cannot make {error.filename}: {error.strerror}; set run_dir")
        self._watched = False
        with suppress(OSError):
            self.watches.watch(str(self._registry.pending))
            self._watched = True
        self._pending.clear()
        paths = set(self._registry.pending.glob("*.json"))
        self._spent = {path: written for path, written in self._spent.items() if path in paths}
        for path in paths:
            self._load(path)

    def _load(self, path: Path) -> Registration | None:
        registration = self._read(path) if path.suffix == ".json" else None
        if not registration or self._spent.get(path) == registration.written_at:
            return None
        self._pending.setdefault(pbs_sequence(registration.jobid), {})[path] = registration
        return registration

    def _read(self, path: Path) -> Registration | None:
        try:
            registration, _ = REGISTRATION_FORMAT.load(self._registry.read(path))
        except FileNotFoundError:
            return None
        except OSError as error:
            self._report(f"refused the registration {path}: {error.strerror}")
            return None
        except NewerFormat as error:
            self._report(f"refused the registration {path}: {error}. Restart the agent")
            return None
        except ValueError:
            self._report(f"refused the registration {path}: `cputally register` did not write it")
            return None
        if registration.boot_id != self._tracker.machine.boot_id:
            self._remove(path)
            return None
        return registration

    def _read_bound(self) -> dict[int, Registration]:
        files = (path for path in self._registry.bound.glob("*.json") if path.stem.isdigit())
        return {int(path.stem): found for path in files if (found := self._read(path))}

    def _bound_file(self, inode: int) -> Path:
        return self._registry.bound / f"{inode}.json"

    def _forget(self, path: Path, registration: Registration) -> None:
        name = pbs_sequence(registration.jobid)
        del self._pending[name][path]
        if not self._pending[name]:
            del self._pending[name]

    def _discard(self, path: Path, registration: Registration) -> None:
        self._forget(path, registration)
        self._spent[path] = registration.written_at
        self._remove(path)

    def _remove(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()

    def _report(self, message: str) -> None:
        self._errors.report("registration", message)


def _is_for_job(registration: Registration, scheduler: str, jobid: str) -> bool:
    return registration.scheduler in (None, scheduler) and registration.jobid == jobid


def _matches(registration: Registration, live: LiveRun) -> bool:
    if registration.scheduler not in (None, live.run.scheduler):
        return False
    if live.layout.id_from == "environment":
        return pbs_sequence(registration.jobid) == live.path_id
    return registration.jobid in (live.run.jobid, live.path_id)


def _is_in_time(registration: Registration, run: Run) -> bool:
    # A registration written after a run emptied is from a requeued job's prolog, for its next run.
    emptied = run.clock.emptied
    if run.has_run and not run.end_estimated and emptied and emptied < registration.written_at:
        return False
    return run.clock.started <= registration.written_at + BIND_WITHIN
