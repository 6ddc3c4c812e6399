"""Reads a ledger, with the agent up or down, and never changes it."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from cputally.model.job import Job
from cputally.model.profile import POINT, Trace
from cputally.model.records import RecordFilter, RecordPage, RecordQuery
from cputally.model.run import Checkpoint
from cputally.model.unattributed import UnattributedCpu
from cputally.records import ledger_schema as schema
from cputally.records.ledger_schema import Damaged, LedgerError

log = logging.getLogger(__name__)

CHECKPOINT = TypeAdapter(Checkpoint)
BOOKS = TypeAdapter(UnattributedCpu)
_CONDITIONS = {
    "jobid": "jobid = :jobid",
    "scheduler": "scheduler = :scheduler",
    "user": "user = :user",
    "account": "account = :account",
    "since": "ended >= :since",
    "until": "ended < :until",
}


class LedgerReader:
    """For one thread. Every failure is a LedgerError."""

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
        except ValidationError as error:
            raise LedgerError(f"the ledger {self.path} holds a damaged record") from error

    def _rows(self, query: str, parameters: Any = ()) -> Iterator[Any]:
        if not self._is_empty:
            with self._errors():
                yield from self._database.execute(query, parameters)

    def _jobs(self, query: str, parameters: Any) -> Iterator[Job]:
        with self._errors():
            for (record,) in self._rows(f"SELECT record FROM runs WHERE {query}", parameters):
                yield Job.model_validate_json(record)

    def _meta(self, name: str) -> Any:
        found = list(self._rows("SELECT value FROM meta WHERE name = ?", (name,)))
        return found[0][0] if found else None

    def highest_run(self, scheduler: str, jobid: str) -> int:
        query = "SELECT max(run) FROM runs WHERE jobid = ? AND scheduler = ?"
        return max((run or 0 for (run,) in self._rows(query, (jobid, scheduler))), default=0)

    def runs_of(self, jobid: str) -> list[Job]:
        """Open runs too, as of their last checkpoint."""
        query = (
            "SELECT record, state FROM runs LEFT JOIN checkpoints ON run_id = id AND ended IS NULL "
            "WHERE jobid = ? ORDER BY id"
        )
        with self._errors():
            return [
                CHECKPOINT.validate_json(state).job() if state else Job.model_validate_json(record)
                for record, state in self._rows(query, (jobid,))
            ]

    def finished(self, wanted: RecordFilter) -> Iterator[Job]:
        values = wanted.model_dump(exclude_none=True)
        conditions = " AND ".join(["ended IS NOT NULL", *(_CONDITIONS[name] for name in values)])
        return self._jobs(f"{conditions} ORDER BY ended", values)

    def latest_records(self, since: float, most: int) -> list[Job]:
        query = "ended >= ? AND +sequence IS NOT NULL ORDER BY ended DESC LIMIT ?"
        return list(self._jobs(query, (since, most)))[::-1]

    def page(self, query: RecordQuery) -> RecordPage:
        ledger_id, last = self._meta("ledger_id") or "", self._meta("last_sequence") or 0
        cursor_id, _, position = query.after.partition("-")
        is_ours = cursor_id == ledger_id and position.isdecimal() and int(position) <= last
        values = query.model_dump(exclude_none=True, exclude={"after", "limit"})
        conditions = "".join(f" AND {_CONDITIONS[name]}" for name in values)
        rows = list(
            self._rows(
                "SELECT sequence, record FROM runs WHERE sequence > :after AND sequence <= :last"
                f"{conditions} ORDER BY sequence LIMIT :limit + 1",
                values
                | {"after": int(position) if is_ours else 0, "last": last, "limit": query.limit},
            )
        )
        more, rows = len(rows) > query.limit, rows[: query.limit]
        with self._errors():
            return RecordPage(
                records=[Job.model_validate_json(record) for _, record in rows],
                next=f"{ledger_id}-{rows[-1][0] if more else last}",
                more=more,
                reset=bool(query.after) and not is_ours,
            )

    def trace(self, key: str) -> Trace | None:
        rows = list(
            self._rows(
                "SELECT started, tick, points FROM runs JOIN profiles ON run_id = runs.id "
                "WHERE key = ? ORDER BY profiles.id",
                (key,),
            )
        )
        points = b"".join(row[2] for row in rows if len(row[2]) % POINT.size == 0)
        return Trace(started=rows[0][0], tick=rows[0][1], points=points) if points else None

    def checkpoints(self) -> list[Checkpoint]:
        found = []
        for run_id, state in self._rows("SELECT run_id, state FROM checkpoints ORDER BY run_id"):
            try:
                found.append(CHECKPOINT.validate_json(state))
            except ValidationError:
                log.warning(
                    "%s: the checkpoint of row %d is damaged, and is ignored", self.path, run_id
                )
        return found

    def books(self) -> UnattributedCpu | None:
        stored = self._meta("books")
        with self._errors():
            return BOOKS.validate_json(stored) if stored else None
