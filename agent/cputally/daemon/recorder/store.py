"""Writes the ledger. One thread uses it."""

import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cputally.model.job import Job
from cputally.records import ledger_schema as schema

PRUNE_ROWS = 100
ROW_OVERHEAD = 200  # bytes of a record's other columns and indexes
PRUNE_TO = 0.9  # of max_size, so that pruning is rare


class Entry(NamedTuple):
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
        identity = job.key, job.scheduler, job.jobid, job.run, job.user, job.account
        return cls(*identity, job.end, started, tick, job.compact(), checkpoint)


@dataclass
class Batch:
    """Committed as a whole, so that the books always agree with the records."""

    entries: dict[str, Entry] = field(default_factory=dict)
    progress: dict[str, bytes] = field(default_factory=dict)  # newer checkpoints, by key
    profiles: list[tuple[str, bytes]] = field(default_factory=list)
    books: bytes | None = None

    @property
    def finals(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.checkpoint is None]

    def extend(self, later: "Batch") -> None:
        for key in later.entries:
            self.progress.pop(key, None)
        self.entries |= later.entries
        self.progress |= later.progress
        self.profiles += later.profiles
        self.books = later.books or self.books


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
            for *columns, checkpoint in batch.entries.values():
                is_final = checkpoint is None
                # A final record is never written over.
                stored = database.execute(
                    "INSERT INTO runs (key, scheduler, jobid, run, user, account, ended, started, "
                    "tick, record, sequence) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) "
                    "ON CONFLICT (key) DO UPDATE SET jobid = ?3, run = ?4, user = "
                    "?5, account = ?6, "
                    "ended = ?7, started = coalesce(?8, started), record = ?10, sequence = ?11 "
                    "WHERE sequence IS NULL",
                    (*columns, sequence + 1 if is_final else None),
                ).rowcount
                if stored and is_final:
                    sequence += 1
                    database.execute(
                        "DELETE FROM checkpoints WHERE run_id = (SELECT id FROM "
                        "runs WHERE key = ?)",
                        columns[:1],
                    )
                elif stored:
                    database.execute(
                        "INSERT OR REPLACE INTO checkpoints SELECT id, ? FROM runs WHERE key = ?",
                        (checkpoint, columns[0]),
                    )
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
            if batch.books:
                database.execute("INSERT OR REPLACE INTO meta VALUES ('books', ?)", (batch.books,))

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
