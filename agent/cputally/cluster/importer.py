"""Stores what a scheduler's saved output tells. It never changes a measured counter."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace

import sqlalchemy as sql

from cputally.cluster.accounting.run import told_key, told_run
from cputally.cluster.store import clusters
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import Arrival, ingest
from cputally.cluster.store.tables import runs
from cputally.formats.saved.merge import SavedJob
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.model.cluster_job import TOLD_RUN, ToldRun
from cputally.model.facts import JobFacts

BATCH = 2000


@dataclass
class Importer:
    database: db.Database
    cluster: str | None  # goes before the name in the text
    complain: Callable[[str], None]

    def __post_init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def store(self, saved: Iterable[SavedJob]) -> None:
        starts = self._starts(saved)
        while batch := list(itertools.islice(starts, BATCH)):
            with self.database.writing() as connection:
                self._store_batch(connection, batch)

    def _starts(self, saved: Iterable[SavedJob]) -> Iterator[tuple[str | None, ToldRun]]:
        for job in saved:
            for facts, hosts in zip(job.runs, job.hosts, strict=True):
                if facts.start is None and facts.end and facts.walltime:
                    facts.start = facts.end - facts.walltime
                jobid = facts.jobid or ""
                if "[]" in jobid:  # a PBS array's own record repeats those of its subjobs
                    continue
                if facts.start is None and not facts.walltime:
                    self.counts["not_started"] += 1
                elif not jobid or jobid.endswith("+"):
                    self._refuse(jobid or "?", "its id is missing or cut short; use `sacct -P`")
                elif facts.start is None:
                    command = f"SLURM_TIME_FORMAT=%s sacct -P -o {IMPORT_FIELDS}"
                    self._refuse(jobid, f"it has no date in a known form; use `{command}`")
                else:
                    told = ToldRun(replace(facts, doubts=[]), job.raw_id, hosts)
                    yield self.cluster or job.cluster, told

    def _refuse(self, jobid: str, why: str) -> None:
        self.counts["refused"] += 1
        self.complain(f"job {jobid}: {why}")

    def _store_batch(
        self, connection: sql.Connection, batch: list[tuple[str | None, ToldRun]]
    ) -> None:
        names = dict.fromkeys(name for name, _ in batch)
        stored_as = {name: clusters.name_for_import(connection, name) for name in names}
        keys = [told_key(told.facts, stored_as[name]) for name, told in batch]
        is_known = db.among(connection, runs.c.key, [key for key in keys if "\0" not in key])
        known = {
            key: TOLD_RUN.validate_json(record)
            for key, record in connection.execute(
                sql.select(runs.c.key, runs.c.record).where(is_known)
            )
        }
        arrivals = []
        for key, (name, told) in zip(keys, batch, strict=True):
            told = _merged(known[key], told) if key in known else told
            try:
                record = TOLD_RUN.dump_json(told, exclude_defaults=True)
                cluster = clusters.check_name(stored_as[name])
                arrivals.append(Arrival(told_run(told.facts, told.raw_id, record, cluster), record))
            except (ValueError, OverflowError) as error:
                self._refuse(told.facts.jobid or "?", str(error))
        stored = ingest(connection, self.database.calendar, arrivals)
        counts = {"new": stored.new, "changed": stored.changed, "expired": len(stored.expired)}
        self.counts.update(counts, known=len(arrivals) - sum(counts.values()))


def _merged(old: ToldRun, new: ToldRun) -> ToldRun:
    """Two files may each have some of a run's fields. The word on a finished run stands."""
    is_older = new.facts.state != "finished" and (
        old.facts.state == "finished" or (new.facts.walltime or 0) < (old.facts.walltime or 0)
    )
    weak, strong = (new, old) if is_older else (old, new)
    unset = JobFacts()
    given = {
        each.name: value
        for each in fields(JobFacts)
        if (value := getattr(strong.facts, each.name)) != getattr(unset, each.name)
    }
    facts = replace(weak.facts, **given)
    return ToldRun(facts, strong.raw_id or weak.raw_id, strong.hosts or weak.hosts)
