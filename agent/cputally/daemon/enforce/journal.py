"""What the agent is about to do to a job, saved first so that a crash forgets nothing."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cputally.daemon.tracking.live import Cap
from cputally.model.job import Rule
from cputally.util.files import write_atomically

log = logging.getLogger(__name__)


class Kill(BaseModel):
    rule: Rule
    limit: float
    due: float  # when the next signal follows, on the monotonic clock
    sigterm_sent: bool = True


class Intent(BaseModel):
    format: int = 1
    boot_id: str
    inode: int
    path_hex: str  # a path need not be text
    cap: Cap | None = None
    kill: Kill | None = None

    @property
    def path(self) -> str:
        return os.fsdecode(bytes.fromhex(self.path_hex))


class ActionJournal:
    """With no directory, nothing is kept: `cputally run` removes its cgroup, caps and all."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory

    def load(self, boot_id: str) -> dict[int, Intent]:
        intents = {}
        for path in self._directory.glob("*.json") if self._directory else ():
            try:
                intent = Intent.model_validate_json(path.read_bytes())
                if intent.boot_id == boot_id:
                    intents[intent.inode] = intent
                else:
                    path.unlink()
            except (OSError, ValidationError) as error:
                log.warning("cannot take up %s, so a cap may be left in place: %s", path, error)
        return intents

    def save(self, intent: Intent) -> None:
        """Raises OSError, and then the caller must not act."""
        if not self._directory:
            return
        path = self._directory / f"{intent.inode}.json"
        if intent.cap or intent.kill:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(path, intent.model_dump_json().encode())
        else:
            with suppress(OSError):
                path.unlink()
