"""The ledger's format. A change appends a migration, and never edits an earlier one."""

import sqlite3
from pathlib import Path

from cputally.util.errors import CputallyError

FILE_NAME = "ledger.sqlite"
APPLICATION_ID = int.from_bytes(b"cput")
# An indexed expression and not a column, so that the same query reads a ledger of any format.
ARRAY_ID = (
    "(CASE WHEN json_valid(CAST(record AS TEXT)) "
    "THEN json_extract(CAST(record AS TEXT), '$.array_id') END)"
)

MIGRATIONS = (
    """
    CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    INSERT INTO meta VALUES ('ledger_id', lower(hex(randomblob(8)))), ('last_sequence', 0);

    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        scheduler TEXT NOT NULL,
        jobid TEXT NOT NULL,
        run INTEGER NOT NULL,
        user TEXT,
        account TEXT,
        ended REAL,          -- set once the run shows as finished
        sequence INTEGER,    -- set once it is final, in the order of commits
        started REAL,        -- on the clock of its profile's points
        tick REAL,
        record BLOB NOT NULL -- a model.run.Run in JSON; while it runs, its checkpoint is newer
    );
    CREATE INDEX runs_by_job ON runs (jobid, scheduler, run);
    CREATE INDEX runs_by_end ON runs (ended) WHERE ended IS NOT NULL;
    CREATE UNIQUE INDEX runs_by_sequence ON runs (sequence) WHERE sequence IS NOT NULL;

    CREATE TABLE checkpoints (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        state BLOB NOT NULL  -- a model.checkpoint.Checkpoint in JSON
    );

    CREATE TABLE profiles (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        points BLOB NOT NULL -- model.profile.POINT, repeated
    );
    CREATE INDEX profiles_by_run ON profiles (run_id);
    """,
    # The tables are unchanged, but a version that knows only format 1 cannot read checkpoints that
    # name their figures. Old checkpoints are upgraded as they are read.
    "SELECT 1",
    # When the record became final, on the ledger's own clock (see recorder.store). NULL is 0.
    "ALTER TABLE runs ADD COLUMN stored_at REAL",
    # `amendment` is set, in the order of such changes, when a final record is told its outcome.
    f"""
    ALTER TABLE runs ADD COLUMN amendment INTEGER;
    INSERT INTO meta VALUES ('last_amendment', 0);
    CREATE INDEX runs_by_amendment ON runs (amendment) WHERE amendment IS NOT NULL;
    CREATE INDEX runs_by_array ON runs ({ARRAY_ID}) WHERE {ARRAY_ID} IS NOT NULL
    """,
)


class LedgerError(CputallyError):
    pass


class Damaged(LedgerError):
    pass


class FromNewerVersion(LedgerError):
    pass


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, Damaged) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def connect(path: Path, mode: str, timeout: float = 2.0) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?{mode}", timeout=timeout, isolation_level=None, uri=True
    )
    try:
        connection.execute("PRAGMA cache_size = -512")
        version_of(connection, path)
    except (sqlite3.Error, LedgerError):
        connection.close()
        raise
    return connection


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    version, owner, tables = connection.execute(
        "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if version > len(MIGRATIONS):
        raise FromNewerVersion(
            f"{path} has format {version}, from a newer cputally; this one knows {len(MIGRATIONS)} "
            "and leaves it untouched. Upgrade, or choose another state_dir"
        )
    if tables and (owner != APPLICATION_ID or version < 1):
        raise Damaged(f"{path} is not a cputally ledger")
    return int(version)


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    version = version_of(connection, path)
    if version == 0:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(
            f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID}; "
            f"PRAGMA user_version = {number}; COMMIT"
        )
