"""Final records that a failing ledger had not taken when the agent stopped, kept in run_dir."""

import logging
import os
import zlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cputally.daemon.recorder.store import Batch, Entry
from cputally.util.files import write_atomically

log = logging.getLogger(__name__)


class Spooled(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    format: int = 1
    entries: list[Entry]
    profiles: list[tuple[str, bytes]]
    books: bytes | None


class Spool:
    def __init__(self, run_dir: Path, state_dir: Path) -> None:
        self._path = run_dir / f"unsaved-{zlib.crc32(os.fsencode(state_dir)):08x}.json"

    def save(self, batch: Batch) -> None:
        spooled = Spooled(entries=batch.finals, profiles=batch.profiles, books=batch.books)
        count = len(spooled.entries)
        try:
            write_atomically(self._path, spooled.model_dump_json().encode())
            log.warning("%d records did not reach the ledger, and wait in %s", count, self._path)
        except OSError as error:
            log.error("%d records reached only the log: %s: %s", count, self._path, error.strerror)

    def load(self) -> Batch:
        try:
            with self._path.open("rb") as file:
                if os.fstat(file.fileno()).st_uid != os.geteuid():
                    raise PermissionError(0, "another user wrote it")
                spooled = Spooled.model_validate_json(file.read())
        except FileNotFoundError:
            return Batch()
        except (OSError, ValidationError) as error:
            log.warning("cannot take up the records in %s: %s", self._path, error)
            return Batch()
        entries = {entry.key: entry for entry in spooled.entries}
        return Batch(entries, profiles=spooled.profiles, books=spooled.books)

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
