"""The files in run_dir, which count only if root or the agent's user wrote them.

A registration waits in `pending/`. The agent claims it for one run by moving it to `bound/INODE`.
What is said of a job's end waits in `inbox/`, with the faults of the scheduler's scripts.
"""

import json
import os
import stat
import time
import zlib
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import quote

from cputally.host.facts import boot_id
from cputally.model.outcome import Ending
from cputally.model.registration import Registration
from cputally.util.files import write_atomically

FORMAT = 1
MAX_BYTES = 1 << 16


class Untrusted(OSError):
    pass


def _check_trust(path: Path, status: os.stat_result) -> None:
    if status.st_uid not in (0, os.geteuid()):
        raise Untrusted(
            0, f"{path} belongs to uid {status.st_uid}; it must be root's or the agent's"
        )
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise Untrusted(0, f"others could write {path}; run chmod go-w on it")


class Registry:
    def __init__(self, run_dir: Path, private: bool = False) -> None:
        self._mode = 0o700 if private else 0o755
        self.run_dir = run_dir
        self.pending = run_dir / "pending"
        self.bound = run_dir / "bound"
        self.inbox = run_dir / "inbox"

    def prepare(self) -> None:
        self.run_dir.mkdir(mode=0o755, parents=True, exist_ok=True)
        for directory in (self.pending, self.bound):
            directory.mkdir(mode=self._mode, exist_ok=True)
        self.inbox.mkdir(mode=0o700, exist_ok=True)

    def set_public(self, public: bool) -> None:
        """Let every user read the registrations, or not. How a job ended is always private."""
        for directory, is_public in (
            (self.pending, public),
            (self.bound, public),
            (self.inbox, False),
        ):
            # The write bits are left alone: they are the evidence that a file may be forged.
            mode = stat.S_IMODE(directory.stat().st_mode)
            if (wanted := mode | 0o055 if is_public else mode & ~0o055) != mode:
                directory.chmod(wanted)

    def pending_files(self) -> set[Path]:
        return set(self.pending.glob("*.json"))

    def bound_files(self) -> dict[int, Path]:
        return {int(path.stem): path for path in self.bound.glob("*.json") if path.stem.isdecimal()}

    def bound_file(self, inode: int) -> Path:
        return self.bound / f"{inode}.json"

    def claim(self, path: Path, inode: int) -> Path:
        return path.rename(self.bound_file(inode))

    def remove(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()

    def write(self, registration: Registration) -> Path:
        self.prepare()
        stamped = replace(registration, boot_id=boot_id(), written_at=time.monotonic())
        identity = f"{registration.scheduler or ''}:{registration.jobid}"
        name = f"{quote(identity, safe='')[:200]}-{zlib.crc32(identity.encode()):08x}.json"
        path = self.pending / f"job-{name}"
        write_atomically(path, json.dumps({"format": FORMAT, **asdict(stamped)}).encode(), 0o644)
        return path

    def write_ending(self, ending: Ending) -> None:
        self.prepare()
        path = self.inbox / f"ending-{time.time_ns()}-{os.getpid()}.json"
        write_atomically(path, json.dumps({"format": FORMAT, **asdict(ending)}).encode(), 0o644)

    def read(self, path: Path) -> bytes:
        """The content of a trusted file. Anything else raises OSError."""
        for directory in (self.run_dir, path.parent):
            _check_trust(directory, directory.stat())
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            _check_trust(path, status)
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
                raise Untrusted(0, f"{path} is not a plain file of at most {MAX_BYTES} bytes")
            return os.read(descriptor, MAX_BYTES)
        finally:
            os.close(descriptor)
