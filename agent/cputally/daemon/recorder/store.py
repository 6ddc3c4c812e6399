"""The SQL that writes the ledger, and the small steps in which pruner shrinks it.

Only the writer's thread calls it. The tables are in records.ledger_schema, and reading them is in
records.ledger.
"""

import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import from_json, to_json

from cputally.host.facts import boot_id
from cputally.model.checkpoint import READING_MARK
from cputally.model.outcome import Ending
from cputally.model.run import Run
from cputally.sources import ledger_schema as schema

ROW_OVERHEAD = 200  # bytes of a record's other columns and indexes

# The last line keeps a final record from being written over.
_STORE_RUN = """
    INSERT INTO runs (key, scheduler, jobid, run, user, account, ended, started, tick, record,
        sequence, stored_at)
    VALUES (:key, :scheduler, :jobid, :run, :user, :account, :ended, :started, :tick, :record,
        :sequence, :stored_at)
    ON CONFLICT (key) DO UPDATE
    SET jobid = :jobid, run = :run, user = :user, account = :account, ended = :ended,
        started = coalesce(:started, started), record = :record, sequence = :sequence,
        stored_at = :stored_at
    WHERE sequence IS NULL
"""
_STORE_CHECKPOINT = (
    "INSERT OR REPLACE INTO checkpoints SELECT id, :checkpoint FROM runs WHERE key = :key"
)
_STORE_READING = """
    UPDATE checkpoints SET state = CAST(substr(state, 1, instr(state, ?3) - 1) || ?2 AS BLOB)
    WHERE run_id = (SELECT id FROM runs WHERE key = ?1) AND instr(state, ?3)
"""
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
    def of(cls, run: Run, started: float | None, tick: float, checkpoint: bytes | None) -> "Entry":
        return cls(
            key=run.key,
            scheduler=run.scheduler,
            jobid=run.jobid,
            run=run.run,
            user=run.user,
            account=run.account,
            ended=run.end,
            started=started,
            tick=tick,
            record=run.compact(),
            checkpoint=checkpoint,
        )


@dataclass
class Batch:
    """Committed as a whole, so that the unattributed time always agrees with the records."""

    entries: dict[str, Entry] = field(default_factory=dict)
    progress: dict[str, bytes] = field(default_factory=dict)  # newer checkpoints, by key
    profiles: list[tuple[str, bytes]] = field(default_factory=list)
    unattributed: bytes | None = None
    endings: list[Ending] = field(default_factory=list)
    readings: dict[str, bytes] = field(default_factory=dict)  # newer ends of checkpoints, by key

    @property
    def finals(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.checkpoint is None]

    def extend(self, later: "Batch") -> None:
        for key in later.entries:
            self.progress.pop(key, None)
        for key in (*later.entries, *later.progress):
            self.readings.pop(key, None)
        self.entries |= later.entries
        self.readings |= later.readings
        self.progress |= later.progress
        self.profiles += later.profiles
        self.endings += later.endings
        self.unattributed = later.unattributed or self.unattributed


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Store:
    def __init__(
        self, path: Path, check: bool = True, uptime: Callable[[], float] = _uptime
    ) -> None:
        self.path = path
        self._uptime = uptime
        self._boot_id = boot_id()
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
                "PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576; "
                "PRAGMA cache_size = -256"  # KiB. The kernel has the pages too
            )
            self._inodes = {name: os.stat(name).st_ino for name in _files_of(path)}
            meta = dict(self._database.execute("SELECT name, value FROM meta"))
            same_boot = meta.get("clock_boot_id") == self._boot_id
            saved_at = meta["clock_uptime"] if same_boot else uptime()
            self._clock_offset = float(meta.get("clock", 0.0) - saved_at)
        except (sqlite3.Error, OSError):
            self._database.close()
            raise

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._database.close()

    def _was_replaced(self, name: str) -> bool:
        try:
            return os.stat(name).st_ino != self._inodes[name]
        except FileNotFoundError:
            return True

    @property
    def was_removed(self) -> bool:
        return self._was_replaced(str(self.path))

    @property
    def log_was_removed(self) -> bool:
        """Somebody deleted SQLite's -wal or -shm file, so a crash would lose recent commits."""
        return not self.was_removed and any(map(self._was_replaced, self._inodes))

    def rescue_log(self) -> bool:
        """Copies the log, which is still open here, into the ledger. False if a reader is on it."""
        is_blocked, _, _ = self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_blocked

    def _save_clock(self) -> float:
        """The ledger's own clock, by which records age. Call it in a transaction.

        It counts the time that the node has been up, so a wrong date can never age a record.
        """
        uptime = self._uptime()
        clock = uptime + self._clock_offset
        values = {"clock": clock, "clock_uptime": uptime, "clock_boot_id": self._boot_id}
        self._database.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", values.items())
        return clock

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _value(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0])

    def write(self, batch: Batch) -> None:
        with self._transaction() as database:
            clock = self._save_clock()
            sequence = self._value("SELECT value FROM meta WHERE name = 'last_sequence'")
            for entry in batch.entries.values():
                is_final = entry.checkpoint is None
                row = {name: getattr(entry, name) for name in Entry.__slots__}
                row["sequence"] = sequence + 1 if is_final else None
                row["stored_at"] = clock
                if database.execute(_STORE_RUN, row).rowcount:
                    sequence += is_final
                    database.execute(_DROP_CHECKPOINT if is_final else _STORE_CHECKPOINT, row)
            database.executemany(
                "UPDATE checkpoints SET state = ?2 "
                "WHERE run_id = (SELECT id FROM runs WHERE key = ?1)",
                batch.progress.items(),
            )
            database.executemany(
                _STORE_READING, ((key, end, READING_MARK) for key, end in batch.readings.items())
            )
            database.executemany(
                "INSERT INTO profiles (run_id, points) SELECT id, ?2 FROM runs WHERE key = ?1",
                batch.profiles,
            )
            for ending in batch.endings:
                self._amend(ending)
            database.execute("UPDATE meta SET value = ? WHERE name = 'last_sequence'", (sequence,))
            if batch.unattributed:
                database.execute(
                    "INSERT OR REPLACE INTO meta VALUES ('books', ?)", (batch.unattributed,)
                )

    def _amend(self, ending: Ending) -> None:
        """Numbers the change, so that readers who are past the record get it again."""
        query = "SELECT record FROM runs WHERE jobid = ? AND json_valid(CAST(record AS TEXT))"
        rows = self._database.execute(query, (ending.jobid,))
        record = ending.choose_run(from_json(text) for (text,) in rows)
        if record and record.get("final") and (changes := ending.changes_to(record)):
            number = self._value("SELECT value + 1 FROM meta WHERE name = 'last_amendment'")
            self._database.execute(
                "UPDATE meta SET value = ? WHERE name = 'last_amendment'", (number,)
            )
            self._database.execute(
                "UPDATE runs SET record = ?, amendment = ? WHERE key = ?",
                (to_json(record | changes), number, record["key"]),
            )

    def size(self) -> int:
        return self._value(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )

    def drop_oldest_records(self, most: int, older_than: float = -1) -> int:
        """In the order of their commits. Open runs always stay. Returns how many went."""
        with self._transaction() as database:
            return database.execute(
                "DELETE FROM runs WHERE coalesce(stored_at, 0) < ? AND id IN "
                "(SELECT id FROM runs WHERE sequence IS NOT NULL ORDER BY sequence LIMIT ?)",
                (self._save_clock() - older_than, most),
            ).rowcount

    def drop_oldest_profiles(self, most: int) -> int:
        """Returns how many bytes of points went."""
        oldest = f"FROM profiles WHERE id IN (SELECT id FROM profiles ORDER BY id LIMIT {most:d})"
        with self._transaction() as database:
            size = self._value(f"SELECT total(length(points)) {oldest}")
            database.execute(f"DELETE {oldest}")
        return size

    def record_sizes(self, at_once: int) -> Iterator[int]:
        """The room that the records take, in parts."""
        first = self._value("SELECT coalesce(min(id), 0) FROM runs")
        last = self._value("SELECT coalesce(max(id), 0) FROM runs")
        for start in range(first, last + 1, at_once):
            yield self._value(
                f"SELECT total(length(record) + {ROW_OVERHEAD}) FROM runs "
                f"WHERE id BETWEEN {start} AND {start + at_once - 1}"
            )

    def free_pages(self) -> int:
        return self._value("PRAGMA freelist_count")

    def give_back(self, pages: int) -> None:
        self._database.executescript(f"PRAGMA incremental_vacuum({pages:d})")


def _files_of(path: Path) -> list[str]:
    return [f"{path}{suffix}" for suffix in ("", "-wal", "-shm")]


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
