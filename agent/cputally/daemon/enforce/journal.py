"""Saves what the agent is about to do to a job, so that a crash loses none of it."""

import errno
import logging
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cputally.daemon.enforce.decisions import Offence
from cputally.host.cgroup import Cap
from cputally.model.run import Rule
from cputally.model.stored import Json, NewerFormat, StoredFormat, UnknownFields
from cputally.util.files import write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedKill:
    rule: Rule
    limit: float
    due: float  # when the next signal follows, on the monotonic clock
    sigterm_sent: bool = True


@dataclass(frozen=True)
class Intent:
    boot_id: str
    inode: int
    path_hex: str  # a path need not be text
    cap: Cap | None = None
    kill: SavedKill | None = None
    cap_reason: Offence | Literal["confine"] | None = None  # None in format 1
    lifted: bool = False  # the cap is not in force, so a cpu.max that equals it is somebody else's
    unknown: Annotated[UnknownFields, Field(exclude=True)] = ()

    @property
    def cap_in_force(self) -> Cap | None:
        return None if self.lifted else self.cap

    @property
    def path(self) -> str:
        return os.fsdecode(bytes.fromhex(self.path_hex))


def _name_the_quotas(stored: Json) -> None:
    """Format 1 stored a cap as [written, previous], and each of those as [quota, period]."""
    if stored.get("cap"):
        stored["cap"] = {
            name: quota and dict(zip(("quota", "period"), quota, strict=True))
            for name, quota in zip(("written", "previous"), stored["cap"], strict=True)
        }


_FORMAT = StoredFormat(Intent, upgrades=[_name_the_quotas])


class ActionJournal:
    """With no directory, nothing is kept."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._too_new: set[Path] = set()

    def load(self, boot_id: str) -> dict[int, Intent]:
        intents = {}
        for path in self._directory.glob("*.json") if self._directory else ():
            try:
                intent, unknown = _FORMAT.load(path.read_bytes())
                if intent.boot_id == boot_id:
                    intents[intent.inode] = replace(intent, unknown=unknown)
                else:
                    path.unlink()
            except (OSError, ValueError) as error:
                log.warning("cannot take up %s, so a cap may be left in place: %s", path, error)
                if isinstance(error, NewerFormat):
                    self._too_new.add(path)
        return intents

    def save(self, intent: Intent) -> None:
        """Raises OSError, and then the caller must not act."""
        if not self._directory:
            return
        path = self._directory / f"{intent.inode}.json"
        if path in self._too_new and path.exists():
            raise FileExistsError(errno.EEXIST, "a newer cputally wrote it", str(path))
        if intent.cap or intent.kill:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(path, _FORMAT.dump(intent, intent.unknown))
        else:
            with suppress(OSError):
                path.unlink()
