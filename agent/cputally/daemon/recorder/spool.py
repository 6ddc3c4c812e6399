"""Final records that a failing ledger has not taken, kept in run_dir for the next agent."""

import logging
import os
import time
import zlib
from pathlib import Path

from pydantic import BaseModel

from cputally.daemon.recorder.store import Batch, Entry
from cputally.model.stored import Json, StoredFormat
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
    """Each save is a new file. One that cannot be read, as a newer version's, is left alone."""

    def __init__(self, run_dir: Path, state_dir: Path) -> None:
        self._run_dir = run_dir
        self._stem = f"unsaved-{zlib.crc32(os.fsencode(state_dir)):08x}"
        self._files: list[Path] = []
        self._saved: set[int] = set()  # the hashes of the entries and profiles that they hold

    def load(self) -> Batch:
        batch = Batch()
        # The shortest name is an older version's only file.
        paths = self._run_dir.glob(f"{self._stem}*.json")
        for path in sorted(paths, key=lambda path: (len(path.name), path)):
            try:
                with path.open("rb") as file:
                    if os.fstat(file.fileno()).st_uid != os.geteuid():
                        raise PermissionError(0, "another user wrote it")
                    spooled, _ = _FORMAT.load(file.read())
            except (OSError, ValueError) as error:
                log.warning("cannot take up the records in %s: %s", path, error)
                continue
            batch.extend(Batch(spooled.entries, {}, spooled.profiles, spooled.unattributed))
            self._note(path, spooled)
        return batch

    def save(self, batch: Batch) -> None:
        """Add the batch's final records, unless it has them all. Raises OSError."""
        if entries := {each.key: each for each in batch.finals if hash(each) not in self._saved}:
            profiles = [each for each in batch.profiles if hash(each) not in self._saved]
            spooled = Spooled(entries=entries, profiles=profiles, unattributed=batch.unattributed)
            path = self._run_dir / f"{self._stem}-{time.monotonic_ns()}.json"
            write_atomically(path, _FORMAT.dump(spooled))
            self._note(path, spooled)

    def _note(self, path: Path, spooled: Spooled) -> None:
        self._files.append(path)
        self._saved.update(map(hash, [*spooled.entries.values(), *spooled.profiles]))

    def clear(self) -> None:
        """Remove what was loaded or saved. Call it once all of that is in the ledger."""
        while self._files:
            self._files[-1].unlink(missing_ok=True)
            self._files.pop()
        self._saved.clear()
