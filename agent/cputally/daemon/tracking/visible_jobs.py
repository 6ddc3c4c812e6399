"""The runs that outputs show: live ones, and finished ones while they linger.

The main thread writes, and HTTP threads read. They never see a LiveRun. Each entry is an immutable
value that is swapped whole after a change, so a reader cannot get half of one.
"""

from collections import deque
from typing import NamedTuple

from pydantic_core import from_json, to_json

from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.sampling.sampler import Probe, Read
from cputally.daemon.tracking.live import GpuActivity, LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.outcome import Ending
from cputally.model.run import Run
from cputally.model.tracked_run import TrackedRun
from cputally.util.text import label_value


class Snapshot(NamedTuple):
    run: TrackedRun
    probe: Probe  # the sampler copies its latest reading under a lock
    complete: bool  # False while its start or its id is being looked up

    @property
    def jobid(self) -> str:
        return self.run.jobid


class Lingering(NamedTuple):
    jobid: str
    record: bytes  # as JSON, it takes a fifth of the memory of a Run


class VisibleJobs(Observer):
    def __init__(self, tracker: Tracker, errors: ErrorCounter) -> None:
        self.runs_closed = 0
        self._tracker = tracker
        self._now = tracker.loop.now
        self._errors = errors
        self._entries: dict[str, Snapshot | Lingering] = {}  # by key
        self._lingering: deque[tuple[float, str]] = deque()

    def changed(self, live: LiveRun) -> None:
        self._entries[live.run.key] = Snapshot(live.run, live.probe, not live.awaiting)

    def polled(self, live: LiveRun, read: Read) -> None:
        self.changed(live)

    def devices_polled(self, live: LiveRun, gpus: GpuActivity | None) -> None:
        self.changed(live)

    def looked_into(self, live: LiveRun) -> None:
        self.changed(live)

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        self.runs_closed += 1
        if live and self._linger_expired(live.run, self._now()):
            self._entries.pop(run.key, None)
        else:
            self.linger(run)

    def linger(self, record: Run, already: float = 0.0) -> None:
        self._entries[record.key] = Lingering(record.jobid, record.compact())
        self._lingering.append((self._now() - already, record.key))
        self.expire()

    def amend(self, ending: Ending) -> None:
        records = (
            from_json(entry.record)
            for entry in self._entries.values()
            if isinstance(entry, Lingering) and entry.jobid == ending.jobid
        )
        if record := ending.choose_run(records):
            amended = to_json(record | ending.changes_to(record))
            self._entries[record["key"]] = Lingering(ending.jobid, amended)

    def expire(self) -> None:
        settings = self._tracker.config.exporter
        oldest = self._now() - settings.linger
        while self._lingering and (
            self._lingering[0][0] <= oldest or len(self._lingering) > settings.max_lingering
        ):
            _, key = self._lingering.popleft()
            if isinstance(self._entries.get(key), Lingering):
                del self._entries[key]

    def _linger_expired(self, run: TrackedRun, now: float) -> bool:
        config, emptied = self._tracker.config, run.clock.emptied
        shown_for = config.discovery.empty_after + config.exporter.linger
        return emptied is not None and now - emptied > shown_for

    def open_run(self, key: str) -> TrackedRun | None:
        """For any thread."""
        entry = self._entries.get(key)
        return entry.run if isinstance(entry, Snapshot) and entry.complete else None

    def jobs(self, jobid: str | None = None, with_parts: bool = True) -> list[Run]:
        """For any thread. Without parts, they have only what a scrape reads."""
        entries, now = self._entries.copy(), self._now()
        # Keyed by the labels of a run's series, since Prometheus must never get one twice.
        jobs = {}
        for entry in entries.values():
            if jobid not in (None, entry.jobid):
                continue
            try:
                job = self._job(entry, now, with_parts)
            except Exception as error:  # one run must not hide the others
                self._errors.report_bug("showing a job", error)
                continue
            if job:
                jobs[job.scheduler, label_value(job.jobid), job.run] = job
        return list(jobs.values())

    def _job(self, entry: Snapshot | Lingering, now: float, with_parts: bool) -> Run | None:
        if isinstance(entry, Lingering):
            return Run.model_validate_json(entry.record)
        if not entry.complete or self._linger_expired(entry.run, now):
            return None
        empty_after = self._tracker.config.discovery.empty_after
        make = entry.run.job if with_parts else entry.run.for_a_scrape
        return make(entry.probe.reading(), now, empty_after)
