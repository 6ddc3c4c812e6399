"""The SQL that writes and prunes the ledger.

Only the writer's thread calls it. The tables are in records.ledger_schema, and reading them is in
records.ledger.
"""

import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cputally.model.job import Job
from cputally.records import ledger_schema as schema

PRUNE_ROWS = 100
ROW_OVERHEAD = 200  # bytes of a record's other columns and indexes
PRUNE_TO = 0.9  # of max_size, so that pruning is rare

# The last line keeps a final record from being written over.
_STORE_RUN = """
    INSERT INTO runs (key, scheduler, jobid, run, user, account, ended, started, tick, record,
        sequence)
    VALUES (:key, :scheduler, :jobid, :run, :user, :account, :ended, :started, :tick, :record,
        :sequence)
    ON CONFLICT (key) DO UPDATE
    SET jobid = :jobid, run = :run, user = :user, account = :account, ended = :ended,
        started = coalesce(:started, started), record = :record, sequence = :sequence
    WHERE sequence IS NULL
"""
_STORE_CHECKPOINT = (
    "INSERT OR REPLACE INTO checkpoints SELECT id, :checkpoint FROM runs WHERE key = :key"
)
_DROP_CHECKPOINT = "DELETE FROM checkpoints WHERE run_id = (SELECT id FROM runs WHERE key = :key)"


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of `runs`, and its checkpoint. The spool stores these fields by name."""

    key: str
    scheduler: str
    jobid: str
    run: int
    user: str | None
    account: str | None
    ended: float | None
    started: float | None
    tick: float
    record: bytes
    checkpoint: bytes | None  # None: the record is final

    @classmethod
    def of(cls, job: Job, started: float | None, tick: float, checkpoint: bytes | None) -> "Entry":
        return cls(
            key=job.key,
            scheduler=job.scheduler,
            jobid=job.jobid,
            run=job.run,
            user=job.user,
            account=job.account,
            ended=job.end,
            started=started,
            tick=tick,
            record=job.compact(),
            checkpoint=checkpoint,
        )


@dataclass
class Batch:
    """Committed as a whole, so that the unattributed time always agrees with the records."""

    entries: dict[str, Entry] = field(default_factory=dict)
    progress: dict[str, bytes] = field(default_factory=dict)  # newer checkpoints, by key
    profiles: list[tuple[str, bytes]] = field(default_factory=list)
    unattributed: bytes | None = None

    @property
    def finals(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.checkpoint is None]

    def extend(self, later: "Batch") -> None:
        for key in later.entries:
            self.progress.pop(key, None)
        self.entries |= later.entries
        self.progress |= later.progress
        self.profiles += later.profiles
        self.unattributed = later.unattributed or self.unattributed


class Store:
    def __init__(self, path: Path, check: bool = True) -> None:
        self.path = path
        _create_private(path)
        # A read-only look comes first: even opening a newer ledger to write could change it.
        with closing(schema.connect(path, "mode=ro")) as look:
            if check and (finding := look.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise schema.Damaged(f"{path} is damaged: {finding}")
        self._database = schema.connect(path, "mode=rw")
        try:
            schema.migrate(self._database, path)
            self._database.executescript(
                "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; "
                "PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576"
            )
            self._inode = path.stat().st_ino
        except (sqlite3.Error, OSError):
            self._database.close()
            raise

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._database.close()

    @property
    def was_removed(self) -> bool:
        try:
            return self.path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _value(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0])

    def write(self, batch: Batch) -> None:
        with self._transaction() as database:
            sequence = self._value("SELECT value FROM meta WHERE name = 'last_sequence'")
            for entry in batch.entries.values():
                is_final = entry.checkpoint is None
                row = {name: getattr(entry, name) for name in Entry.__slots__}
                row["sequence"] = sequence + 1 if is_final else None
                if database.execute(_STORE_RUN, row).rowcount:
                    sequence += is_final
                    database.execute(_DROP_CHECKPOINT if is_final else _STORE_CHECKPOINT, row)
            database.executemany(
                "UPDATE checkpoints SET state = ?2 "
                "WHERE run_id = (SELECT id FROM runs WHERE key = ?1)",
                batch.progress.items(),
            )
            database.executemany(
                "INSERT INTO profiles (run_id, points) SELECT id, ?2 FROM runs WHERE key = ?1",
                batch.profiles,
            )
            database.execute("UPDATE meta SET value = ? WHERE name = 'last_sequence'", (sequence,))
            if batch.unattributed:
                database.execute(
                    "INSERT OR REPLACE INTO meta VALUES ('books', ?)", (batch.unattributed,)
                )

    def size(self) -> int:
        return self._value(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )

    def prune(self, max_age: float, max_size: int) -> int:
        """Returns how many records were dropped for want of room. Open runs always stay."""
        oldest = "SELECT id FROM runs WHERE ended < ? AND +sequence IS NOT NULL ORDER BY ended"
        while max_age and self._delete("runs", oldest, time.time() - max_age):
            pass
        dropped = 0
        if max_size and self.size() > max_size:
            goal, profiles = max_size * PRUNE_TO, "SELECT id FROM profiles ORDER BY id"
            records = self._value(f"SELECT total(length(record) + {ROW_OVERHEAD}) FROM runs")
            # Profiles may keep half of the room. Beyond that they go before any record does.
            while self.size() > max(goal, records + max_size / 2) and self._delete(
                "profiles", profiles
            ):
                pass
            while self.size() > goal and (count := self._delete("runs", oldest, float("inf"))):
                dropped += count
            while self.size() > goal and self._delete("profiles", profiles):
                pass
        if self._value("PRAGMA freelist_count") > 64:
            self._database.executescript("PRAGMA incremental_vacuum")
        return dropped

    def _delete(self, table: str, ids: str, *parameters: float) -> int:
        with self._transaction() as database:
            query = f"DELETE FROM {table} WHERE id IN ({ids} LIMIT {PRUNE_ROWS})"
            return database.execute(query, parameters).rowcount


def _create_private(path: Path) -> None:
    """Only the agent's user may read the ledger, since any reader can stall the writer.

    Nothing but SQLite may open the ledger's files in this process. Closing any descriptor on a
    file drops all of the process's POSIX locks on it, and another SQLite client would then take
    the write-ahead log for unused and delete it. mknod makes the file without opening it.
    """
    with suppress(FileExistsError):
        os.mknod(path, stat.S_IFREG | 0o600)


def set_aside(path: Path) -> Path:
    """Keeps a damaged ledger, with its log, under a new name."""
    aside = Path(f"{path}.damaged-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}")
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    return aside
