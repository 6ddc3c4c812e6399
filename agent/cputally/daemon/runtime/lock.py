"""Keeps a second agent off the same state."""

import fcntl
import os
import threading
from pathlib import Path

from cputally.util.errors import CputallyError


class AlreadyRunning(CputallyError):
    pass


class StateLock:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "agent.lock"
        self._descriptor: int | None = None
        self._changing = threading.RLock()  # the main thread and the ledger's both call this

    def acquire(self) -> None:
        """Raises AlreadyRunning, or OSError if state_dir is unusable."""
        with self._changing:
            self._acquire()

    def _acquire(self) -> None:
        if self._descriptor is not None:
            if os.fstat(self._descriptor).st_nlink:
                return
            self.release()  # somebody wiped state_dir
        self._path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        # On NFS an exclusive flock needs a descriptor that is open for writing.
        is_read_only = os.statvfs(self._path.parent).f_flag & os.ST_RDONLY
        mode = os.O_RDONLY if is_read_only else os.O_RDWR
        descriptor = os.open(self._path, mode | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if not isinstance(error, BlockingIOError):
                raise
            raise AlreadyRunning(
                f"another agent is already running on {self._path.parent}, and holds its lock; "
                "stop it, or give this one another --state-dir"
            ) from None
        self._descriptor = descriptor

    def release(self) -> None:
        with self._changing:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
