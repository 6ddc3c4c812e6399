"""Takes in what is said of jobs' ends, and the faults of the scheduler's scripts.

It owns the files in run_dir/inbox, which `cputally finish` and those scripts write. The main thread
calls it. A file stays until the ledger has committed its content, so a crash loses none.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from cputally.daemon.recorder.ledger_service import LedgerOff
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.visible_jobs import VisibleJobs
from cputally.host.registry import Registry
from cputally.model.outcome import Ending
from cputally.model.stored import StoredFormat
from cputally.util.text import decode

log = logging.getLogger(__name__)

ENDING_FORMAT = StoredFormat(Ending)
FAULT_FILES = {"prolog.fault": "prolog", "epilog.fault": "epilog"}
MOST_AT_ONCE = 1000


class Inbox:
    def __init__(
        self,
        tracker: Tracker,
        visible_jobs: VisibleJobs,
        ledger: LedgerOff,
        catch_up: Callable[[], None],
        errors: ErrorCounter,
    ) -> None:
        """`catch_up` tells the tracker of every cgroup that has come or gone."""
        self._tracker = tracker
        self._visible_jobs = visible_jobs
        self._ledger = ledger
        self._catch_up = catch_up
        self._errors = errors
        self._registry = Registry(tracker.config.run_dir)
        self._uncommitted: list[Path] = []
        self._handled: set[str] = set()  # the names of files that are still there

    def tick(self) -> None:
        """Call every second or so."""
        if self._ledger.has_saved_all:
            while self._uncommitted:
                self._registry.remove(self._uncommitted.pop())
        try:
            names = set(os.listdir(self._registry.inbox))
        except OSError:  # the registrar makes this directory, and reports it if that fails
            return
        self._handled &= names
        for name in names & FAULT_FILES.keys():
            self._report_fault(name)
        new = sorted(name for name in names - self._handled if name.endswith(".json"))
        if new := new[: MOST_AT_ONCE - len(self._uncommitted)]:
            self._catch_up()
            for name in new:
                self._take(self._registry.inbox / name)
            self._ledger.save_now()

    def _report_fault(self, name: str) -> None:
        path, script = self._registry.inbox / name, FAULT_FILES[name]
        try:
            reason = decode(self._registry.read(path)).strip()[:500]
        except OSError as error:
            reason = f"cannot read {path}: {error.strerror}"
        self._registry.remove(path)
        self._errors.report(script, f"the {script} failed: {reason}")

    def _take(self, path: Path) -> None:
        try:
            ending, _ = ENDING_FORMAT.load(self._registry.read(path))
            ending.check()
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else str(error)
            if isinstance(error, ValidationError):
                reason = "`cputally finish` did not write it"
            self._errors.report("registration", f"refused the ending {path}: {reason}")
            self._handled.add(path.name)
            return
        runs = [live for live in self._tracker.live.values() if live.run.jobid == ending.jobid]
        if any(live.awaiting for live in runs):  # its start, which tells the runs apart
            return
        chosen = ending.choose_run(self._tracker.job(live).model_dump() for live in runs)
        if chosen:
            live = next(live for live in runs if live.run.key == chosen["key"])
            self._tracker.set_ending(live, ending)
        else:
            self._visible_jobs.amend(ending)
            self._ledger.amend(ending)
        self._handled.add(path.name)
        self._uncommitted.append(path)
