"""Stores the scheduler's records. They never change a measured counter."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from cputally.cluster.accounting.calendar import Period
from cputally.cluster.accounting.record import Record
from cputally.cluster.store import clusters, imports
from cputally.cluster.store.database import Database
from cputally.cluster.store.ingest import ingest
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.util.garbage import without_garbage_collection

BATCH = 4000
Named = tuple[str | None, Attempt]  # with the name of its cluster


@dataclass
class Importer:
    database: Database
    cluster: str | None  # goes before the name in the text
    complain: Callable[[str], None]
    progress: Callable[[int, int], None] = lambda done, whole: None
    counts: Counter[str] = field(default_factory=Counter)
    clusters: set[str] = field(default_factory=set)  # the stored names of those that it met

    def store(self, jobs: Iterable[Job]) -> None:
        """Store the jobs' attempts, and commit each batch."""
        attempts = self._attempts(jobs)
        while self._store_batch(itertools.islice(attempts, BATCH)):
            self.progress(self.counts.total(), 0)

    def vouch_for(self, period: Period) -> None:
        """Note that what was stored has every job of the period."""
        with self.database.writing() as connection:
            for cluster in self.clusters or [clusters.name_for_import(connection, self.cluster)]:
                imports.add(connection, cluster, period)

    def _attempts(self, jobs: Iterable[Job]) -> Iterator[Named]:
        for job in jobs:
            for attempt in job.attempts:
                if attempt.start is None and attempt.end and attempt.walltime:
                    attempt.start = attempt.end - attempt.walltime
                jobid = attempt.jobid or ""
                if "[]" in jobid:  # a PBS array's own record repeats those of its subjobs
                    continue
                if not jobid or jobid.endswith("+"):
                    self._refuse(jobid or "?", "its id is missing or cut short; use `sacct -P`")
                elif attempt.start is None and attempt.walltime:
                    command = f"SLURM_TIME_FORMAT=%s sacct -P -o {IMPORT_FIELDS}"
                    self._refuse(jobid, f"it has no date in a known form; use `{command}`")
                elif attempt.start or (attempt.state and (attempt.submitted or attempt.end)):
                    yield self.cluster or job.cluster, attempt
                else:  # such as a line that only says that the job was deleted
                    self.counts["undated"] += 1

    def _refuse(self, jobid: str, why: str) -> None:
        self.counts["refused"] += 1
        self.complain(f"job {jobid}: {why}")

    @without_garbage_collection()
    def _store_batch(self, attempts: Iterable[Named]) -> bool:
        if not (batch := list(attempts)):  # read before the lock is taken, as a pipe may be slow
            return False
        with self.database.writing() as connection:
            names = dict.fromkeys(name for name, _ in batch)
            stored_as = {name: clusters.name_for_import(connection, name) for name in names}
            arrivals = []
            for name, attempt in batch:
                try:
                    cluster = clusters.check_name(stored_as[name])
                    arrivals.append(Record.of_attempt(attempt, cluster))
                except (ValueError, OverflowError) as error:
                    self._refuse(attempt.jobid or "?", str(error))
            stored = ingest(connection, arrivals)
            for cluster in {each.cluster for each in arrivals} - self.clusters:
                imports.add(connection, cluster)
                self.clusters.add(cluster)
        counts = {"new": stored.new, "changed": stored.changed, "expired": len(stored.expired)}
        self.counts.update(counts, known=max(len(arrivals) - sum(counts.values()), 0))
        return True
