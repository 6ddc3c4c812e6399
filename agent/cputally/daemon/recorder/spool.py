"""Final records that a failing ledger had not taken when the agent stopped, kept in run_dir."""

import logging
import os
import zlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from cputally.daemon.recorder.store import Batch, Entry
from cputally.model.stored import Json, StoredFormat, UnknownFields
from cputally.util.files import write_atomically

log = logging.getLogger(__name__)

_FORMAT_1_ENTRY = "key scheduler jobid run user account ended started tick record checkpoint"


class Spooled(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    entries: dict[str, Entry]  # by key
    profiles: list[tuple[str, bytes]]
    unattributed: bytes | None


def _name_the_columns(stored: Json) -> None:
    names = _FORMAT_1_ENTRY.split()
    entries = (dict(zip(names, entry, strict=True)) for entry in stored["entries"])
    stored["entries"] = {entry["key"]: entry for entry in entries}
    stored["unattributed"] = stored.pop("books")


_FORMAT = StoredFormat(Spooled, upgrades=[_name_the_columns])


class Spool:
    """A file that cannot be read, such as a newer version's, is never replaced or removed."""

    def __init__(self, run_dir: Path, state_dir: Path) -> None:
        self._run_dir = run_dir
        self._stem = f"unsaved-{zlib.crc32(os.fsencode(state_dir)):08x}"
        self._loaded: list[Path] = []
        self._unknown_fields: UnknownFields = ()

    def load(self) -> Batch:
        batch = Batch()
        for path in sorted(self._run_dir.glob(f"{self._stem}*.json")):
            try:
                with path.open("rb") as file:
                    if os.fstat(file.fileno()).st_uid != os.geteuid():
                        raise PermissionError(0, "another user wrote it")
                    spooled, unknown = _FORMAT.load(file.read())
            except (OSError, ValueError) as error:
                log.warning("cannot take up the records in %s: %s", path, error)
                continue
            self._unknown_fields += unknown
            batch.extend(Batch(spooled.entries, {}, spooled.profiles, spooled.unattributed))
            self._loaded.append(path)
        return batch

    def save(self, batch: Batch) -> None:
        """`batch` must still hold what was loaded, unless `clear` has been called."""
        spooled = Spooled(
            entries={entry.key: entry for entry in batch.finals},
            profiles=batch.profiles,
            unattributed=batch.unattributed,
        )
        path = self._loaded[-1] if self._loaded else self._run_dir / f"{self._stem}.json"
        if not self._loaded and path.exists():
            path = self._run_dir / f"{self._stem}-{os.urandom(4).hex()}.json"
        count = len(spooled.entries)
        try:
            write_atomically(path, _FORMAT.dump(spooled, self._unknown_fields))
        except OSError as error:
            log.error("%d records reached only the log: %s: %s", count, path, error.strerror)
            return
        log.warning("%d records did not reach the ledger, and wait in %s", count, path)
        for merged in self._loaded[:-1]:
            with suppress(OSError):
                merged.unlink()

    def clear(self) -> None:
        """Call once what was loaded is in the ledger."""
        while self._loaded:
            self._loaded[-1].unlink(missing_ok=True)
            self._loaded.pop()
