"""Stores what a scheduler's saved output tells. It never changes a measured counter."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sql

from cputally.cluster.accounting.record import Record
from cputally.cluster.store import clusters
from cputally.cluster.store.database import Database
from cputally.cluster.store.ingest import ingest
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.model.attempt import Attempt
from cputally.model.job import Job

BATCH = 2000


@dataclass
class Importer:
    database: Database
    cluster: str | None  # goes before the name in the text
    complain: Callable[[str], None]

    def __post_init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def store(self, saved: Iterable[Job]) -> None:
        attempts = self._attempts(saved)
        while batch := list(itertools.islice(attempts, BATCH)):
            with self.database.writing() as connection:
                self._store_batch(connection, batch)

    def _attempts(self, saved: Iterable[Job]) -> Iterator[tuple[str | None, Attempt]]:
        for job in saved:
            for attempt in job.attempts:
                if attempt.start is None and attempt.end and attempt.walltime:
                    attempt.start = attempt.end - attempt.walltime
                jobid = attempt.jobid or ""
                if "[]" in jobid:  # a PBS array's own record repeats those of its subjobs
                    continue
                if attempt.start is None and not attempt.walltime:
                    self.counts["not_started"] += 1
                elif not jobid or jobid.endswith("+"):
                    self._refuse(jobid or "?", "its id is missing or cut short; use `sacct -P`")
                elif attempt.start is None:
                    command = f"SLURM_TIME_FORMAT=%s sacct -P -o {IMPORT_FIELDS}"
                    self._refuse(jobid, f"it has no date in a known form; use `{command}`")
                else:
                    attempt.doubts = []
                    yield self.cluster or job.cluster, attempt

    def _refuse(self, jobid: str, why: str) -> None:
        self.counts["refused"] += 1
        self.complain(f"job {jobid}: {why}")

    def _store_batch(
        self, connection: sql.Connection, batch: list[tuple[str | None, Attempt]]
    ) -> None:
        names = dict.fromkeys(name for name, _ in batch)
        stored_as = {name: clusters.name_for_import(connection, name) for name in names}
        arrivals = []
        for name, attempt in batch:
            try:
                arrivals.append(Record.of_attempt(attempt, clusters.check_name(stored_as[name])))
            except (ValueError, OverflowError) as error:
                self._refuse(attempt.jobid or "?", str(error))
        stored = ingest(connection, arrivals)
        counts = {"new": stored.new, "changed": stored.changed, "expired": len(stored.expired)}
        self.counts.update(counts, known=len(arrivals) - sum(counts.values()))
