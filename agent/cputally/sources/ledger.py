"""Reads a ledger, with the agent up or down, and never changes it."""

import json
import logging
import operator
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cputally.model.attempt import Attempt
from cputally.model.checkpoint import Checkpoint
from cputally.model.job_id import is_named, number_of, task_ids
from cputally.model.profile import POINT, Trace
from cputally.model.records import FinishedQuery, RecordFilter, RecordPage, RecordQuery
from cputally.model.run import Run
from cputally.model.stored import NewerFormat
from cputally.model.totals import TOTALLED, Grouping, Total
from cputally.policy.advice.history import MOST_JOBS, MOST_SEARCHED
from cputally.policy.advice.kinds import kind_of, may_be_alike
from cputally.policy.advice.use import Use, use_of
from cputally.sources import ledger_schema as schema
from cputally.sources.ledger_schema import Damaged, LedgerError
from cputally.sources.source import by_start

if TYPE_CHECKING:
    from cputally.config.schema import Advice

log = logging.getLogger(__name__)

_CONDITIONS = {
    "jobid": "jobid = :jobid",
    "scheduler": "scheduler = :scheduler",
    "user": "user = :user",
    "account": "account = :account",
    "since": "ended >= :since",
    "until": "ended < :until",
}
# What Total.add does, in SQL.
_SUMS = {
    "runs": "count(*)",
    "walltime": "total(walltime)",
    "lower_bounds": "sum(exact IS 0)",
    "allocated_cpu_seconds": "total(ncpus * walltime)",
    "used_of_allocated": "total(cput * (ncpus * walltime > 0))",
    "unverified_runs": "sum(account_source IS 'environment')",
    "unverified_cput": "total(cput * (account_source IS 'environment'))",
}
_ID_FIELDS = "jobid", schema.ARRAY_ID


class Position(NamedTuple):
    """How far a reader has come in the final records, and in the amendments to them."""

    sequence: int
    amendment: int

    @classmethod
    def in_cursor(cls, cursor: str, ledger_id: str, end: "Position") -> "Position | None":
        """None if the cursor is not one that this ledger gave."""
        match = re.fullmatch(r"(\w*)-(\d+)(?:-(\d+))?", cursor, re.ASCII)
        if not match or match[1] != ledger_id:
            return None
        given = cls(int(match[2]), int(match[3] or 0))
        return given if all(map(operator.le, given, end)) else None

    def cursor(self, ledger_id: str) -> str:
        return f"{ledger_id}-{self.sequence}" + (f"-{self.amendment}" if self.amendment else "")


class LedgerReader:
    """A RecordSource, for one thread. Every failure is a LedgerError."""

    def __init__(self, state_dir: Path, timeout: float = 2.0) -> None:
        self.path = state_dir / schema.FILE_NAME
        with self._errors():
            try:
                self._database = schema.connect(self.path, "mode=ro", timeout)
            except sqlite3.OperationalError:
                # On a read-only disk SQLite cannot make its shared-memory file. With no log
                # there is no writer either, and the file alone is the whole ledger.
                if Path(f"{self.path}-wal").exists():
                    raise
                self._database = schema.connect(self.path, "mode=ro&immutable=1", timeout)
            self._is_empty = schema.version_of(self._database, self.path) == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            kind = Damaged if schema.is_damage(error) else LedgerError
            raise kind(f"cannot read the ledger {self.path}: {error}") from error
        except NewerFormat as error:
            raise LedgerError(f"cannot read a checkpoint in {self.path}: {error}") from error
        except ValueError as error:
            raise LedgerError(f"the ledger {self.path} holds a damaged record") from error

    def _rows(self, query: str, parameters: Any = ()) -> Iterator[Any]:
        if not self._is_empty:
            with self._errors():
                yield from self._database.execute(query, parameters)

    def _jobs(self, query: str, parameters: Any) -> Iterator[Run]:
        with self._errors():
            for (record,) in self._rows(f"SELECT record FROM runs WHERE {query}", parameters):
                yield Run.model_validate_json(record)

    def _meta(self, name: str) -> Any:
        found = list(self._rows("SELECT value FROM meta WHERE name = ?", (name,)))
        return found[0][0] if found else None

    def highest_run(self, scheduler: str, jobid: str) -> int:
        query = "SELECT max(run) FROM runs WHERE jobid = ? AND scheduler = ?"
        return max((run or 0 for (run,) in self._rows(query, (jobid, scheduler))), default=0)

    def runs_of(self, jobid: str) -> list[Run]:
        """Open runs too, as of their last checkpoint."""
        # The indexes find every id that starts with the number, and is_named chooses among them.
        number = number_of(jobid) or jobid
        ids = [f"SELECT id FROM runs WHERE {field} = :jobid" for field in _ID_FIELDS]
        ids += ["SELECT id FROM runs WHERE jobid = :number"]
        starts = task_ids(jobid) or [number + after for after in "._["]
        ids += [
            f"SELECT id FROM runs WHERE {field} >= :start{n} AND {field} < :end{n}"
            for field in _ID_FIELDS
            for n in range(len(starts))
        ]
        values = {"jobid": jobid, "number": number}
        for n, start in enumerate(starts):
            # After 16_1 comes 16_10, but after 501[3] its server's name.
            after = "!" if start[-1].isdecimal() else "\U0010ffff"
            values |= {f"start{n}": start, f"end{n}": start + after}
        query = (
            "SELECT record, state FROM runs LEFT JOIN checkpoints ON run_id = id AND ended IS NULL "
            f"WHERE id IN ({' UNION ALL '.join(ids)}) ORDER BY id"
        )
        with self._errors():
            found = (
                Checkpoint.load(state).job() if state else Run.model_validate_json(record)
                for record, state in self._rows(query, values)
            )
            return by_start([job for job in found if is_named(jobid, job.jobid, job.array_id)])

    def finished(self, wanted: RecordFilter) -> Iterator[Run]:
        conditions, values = _conditions(wanted)
        return self._jobs(f"ended IS NOT NULL{conditions} ORDER BY ended, id", values)

    def like_jobs(self, run: Run, limits: "Advice") -> list[Use]:
        """Return what the latest runs of this one's kind needed."""
        if not kind_of(job := Attempt.from_run_fields(vars(run))):
            return []
        query = (
            "SELECT id, json_extract(CAST(record AS TEXT), '$.name'), "
            f"coalesce({schema.ARRAY_ID}, jobid) FROM runs WHERE ended IS NOT NULL AND user IS ? "
            "AND scheduler = ? AND jobid != ? ORDER BY ended DESC LIMIT ?"
        )
        rows = self._rows(query, (run.user, run.scheduler, run.jobid, MOST_SEARCHED))
        ids = [row for row, name, jobid in rows if may_be_alike(job, name, jobid)][:MOST_JOBS]
        others = self._jobs("id IN (SELECT value FROM json_each(?))", [json.dumps(ids)])
        return [use_of([Attempt.from_run_fields(vars(other))], limits) for other in others]

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        conditions, values = _conditions(wanted)
        fields = dict.fromkeys(["walltime", "exact", "ncpus", "account_source", *TOTALLED])
        extracted = (
            f"json_extract(CAST(record AS TEXT), '$.{name}') AS \"{name}\"" for name in fields
        )
        sums = _SUMS | {name: f'{column.total}("{name}")' for name, column in TOTALLED.items()}
        # LIMIT keeps the inner query apart, or SQLite would sort whole records to group them.
        query = (
            f"SELECT name, {', '.join(sums.values())} FROM (SELECT {by} AS name, "
            f"{', '.join(extracted)} FROM runs WHERE ended IS NOT NULL{conditions} LIMIT -1) "
            "GROUP BY name"
        )
        totals = {}
        for name, *row in self._rows(query, values):
            found = dict(zip(sums, row, strict=True))
            figures = {figure: found[figure] for figure in TOTALLED if found[figure] is not None}
            totals[name] = Total(**{field: found[field] for field in _SUMS}, figures=figures)
        return totals

    def finished_page(self, query: FinishedQuery) -> RecordPage:
        """Part of what `finished` gives."""
        conditions, values = _conditions(query)
        if query.after:
            ended, _, row = query.after.partition(":")
            conditions += " AND ended >= :ended AND (ended > :ended OR id > :row)"
            values |= {"ended": float(ended), "row": int(row)}
            if query.since is not None and query.since <= float(ended):
                values["since"] = float(ended)  # SQLite may start its scan at either bound
        rows = list(
            self._rows(
                f"SELECT ended, id, record FROM runs WHERE ended IS NOT NULL{conditions} "
                "ORDER BY ended, id LIMIT :limit + 1",
                values | {"limit": query.limit},
            )
        )
        more, rows = len(rows) > query.limit, rows[: query.limit]
        cursors = [query.after, *(f"{ended!r}:{row}" for ended, row, _ in rows[-1:])]
        with self._errors():
            records = [Run.model_validate_json(record) for _, _, record in rows]
        return RecordPage(records=records, next=cursors[-1], more=more, reset=False)

    def latest_records(self, since: float, most: int) -> list[Run]:
        query = "ended >= ? AND +sequence IS NOT NULL ORDER BY ended DESC LIMIT ?"
        return list(self._jobs(query, (since, most)))[::-1]

    def page(self, query: RecordQuery) -> RecordPage:
        """Final records in the order of their commits, after any that were amended since read."""
        with self._errors(), self._database:
            self._database.execute("BEGIN")  # so that the records and the count agree
            ledger_id = self._meta("ledger_id") or ""
            end = Position(self._meta("last_sequence") or 0, self._meta("last_amendment") or 0)
            given = Position.in_cursor(query.after, ledger_id, end)
            start = given or Position(0, end.amendment)
            records, reached = self._records_between(start, end, query)
            kept = self._rows(
                "SELECT count(*) FROM runs WHERE sequence > ? AND sequence <= ?",
                (start.sequence, reached.sequence),
            )
            return RecordPage(
                records=[Run.model_validate_json(record) for record in records],
                next=reached.cursor(ledger_id),
                more=reached != end,
                reset=bool(query.after) and not given,
                pruned=reached.sequence - start.sequence - sum(count for (count,) in kept),
            )

    def _records_between(
        self, start: Position, end: Position, query: RecordQuery
    ) -> tuple[list[bytes], Position]:
        """A page of them, and how far it reaches."""
        conditions, values = _conditions(query)
        records: list[bytes] = []
        reached = start
        for counter, also in (("amendment", " AND +sequence <= :sequence"), ("sequence", "")):
            if getattr(start, counter) == getattr(end, counter):
                continue
            room = query.limit - len(records)
            rows = list(
                self._rows(
                    f"SELECT {counter}, record FROM runs WHERE {counter} > :{counter}{also}"
                    f"{conditions} ORDER BY {counter} LIMIT :room + 1",
                    values | start._asdict() | {"room": room},
                )
            )
            records += [record for _, record in rows[:room]]
            if len(rows) > room:
                last = rows[room - 1][0] if room else getattr(start, counter)
                return records, reached._replace(**{counter: last})
            reached = reached._replace(**{counter: getattr(end, counter)})
        return records, end

    def owner_of(self, key: str) -> str | None:
        found = self._rows("SELECT user FROM runs WHERE key = ?", (key,))
        return next((user for (user,) in list(found)), None)

    def trace(self, key: str) -> Trace | None:
        rows = list(
            self._rows(
                "SELECT started, tick, points FROM runs JOIN profiles ON run_id = runs.id "
                "WHERE key = ? ORDER BY profiles.id",
                (key,),
            )
        )
        points = b"".join(row[2] for row in rows if len(row[2]) % POINT.size == 0)
        return Trace.of_mixed(rows[0][0], rows[0][1], points) if points else None

    def checkpoints(self) -> list[Checkpoint]:
        found = []
        for run_id, state in self._rows("SELECT run_id, state FROM checkpoints ORDER BY run_id"):
            try:
                found.append(Checkpoint.load(state))
            except NewerFormat as error:
                log.warning("%s: the checkpoint of row %d is ignored: %s", self.path, run_id, error)
            except ValueError:
                log.warning(
                    "%s: the checkpoint of row %d is damaged, and is ignored", self.path, run_id
                )
        return found

    def unattributed(self) -> bytes | None:
        """An UnattributedCpu, as it was stored."""
        stored: bytes | None = self._meta("books")
        return stored


def _conditions(wanted: RecordFilter) -> tuple[str, dict[str, Any]]:
    values = wanted.model_dump(exclude_none=True, include=set(_CONDITIONS))
    return "".join(f" AND {_CONDITIONS[name]}" for name in values), values
