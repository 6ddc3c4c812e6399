"""The runs that outputs show: live ones, and finished ones while they linger."""

import time
from collections import deque

from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.job import Job


class VisibleJobs(Observer):
    """Written by the main thread and read by any. A run's entry is swapped, never absent."""

    def __init__(self, tracker: Tracker) -> None:
        self.runs_closed = 0
        self._tracker = tracker
        # A record waits as JSON, which takes a fifth of the memory of a Job.
        self._entries: dict[str, LiveRun | bytes] = {}
        self._lingering: deque[tuple[float, str]] = deque()

    def opened(self, live: LiveRun) -> None:
        self._entries[live.run.key] = live

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        self.runs_closed += 1
        if live and self._has_lingered(live, time.monotonic()):
            self._entries.pop(job.key, None)
        else:
            self.linger(job)

    def linger(self, record: Job, already: float = 0.0) -> None:
        self._entries[record.key] = record.compact()
        self._lingering.append((time.monotonic() - already, record.key))
        self.expire()

    def expire(self) -> None:
        settings = self._tracker.config.exporter
        oldest = time.monotonic() - settings.linger
        while self._lingering and (
            self._lingering[0][0] <= oldest or len(self._lingering) > settings.max_lingering
        ):
            key = self._lingering.popleft()[1]
            if isinstance(self._entries.get(key), bytes):
                del self._entries[key]

    def _has_lingered(self, live: LiveRun, now: float) -> bool:
        config, emptied = self._tracker.config, live.run.clock.emptied
        shown_for = config.discovery.empty_after + config.exporter.linger
        return emptied is not None and now - emptied > shown_for

    def jobs(self) -> list[Job]:
        now = time.monotonic()
        # Keyed by the labels of its series, so that none can be doubled even in mid-rename.
        jobs = {}
        for entry in self._entries.copy().values():
            if isinstance(entry, bytes):
                job = Job.model_validate_json(entry)
            elif entry.awaiting or self._has_lingered(entry, now):
                continue
            else:
                job = self._tracker.job(entry)
            jobs[job.scheduler, job.jobid, job.run] = job
        return list(jobs.values())
