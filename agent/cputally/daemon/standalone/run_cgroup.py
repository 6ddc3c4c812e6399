"""Makes the command's cgroup, where it is no way out of an enclosing job, and removes it."""

import fcntl
import os
import select
import time
from contextlib import suppress
from pathlib import Path

from cputally.config.schema import Config
from cputally.host import cgroup_files, cgroupfs
from cputally.host.cgroup import Cgroup
from cputally.model.schedulers import BUILT_IN, RUN_PREFIX, enclosing_job
from cputally.util.errors import CputallyError

WAIT_FOR_EXIT = 10.0
MAX_CGROUPS = 100_000
MAY_BE_LEFT = ("sessions", "services")


class CannotStart(CputallyError):
    exit_status = 125


class NeedsScope(CannotStart):
    def __init__(self, fallback: Path | None, message: str) -> None:
        super().__init__(message)
        self.fallback = fallback


def choose_parent(config: Config, in_own_scope: bool) -> Path:
    try:
        mount = cgroupfs.find_mount()
    except CputallyError as error:
        raise CannotStart(str(error)) from error
    names = cgroupfs.own_cgroup()
    own = mount / names
    built_in = [layout for name in BUILT_IN.keys() - MAY_BE_LEFT for layout in BUILT_IN[name]]
    layouts = [pattern.layout() for pattern in config.discovery.patterns] + built_in
    if job := enclosing_job(names.split("/"), layouts):
        if not _is_delegated(own):
            raise CannotStart(
                f"this is inside a {job.scheduler} job, and cannot make a cgroup beneath it in "
                f"{own}; it will not leave the job. Use `cputally job ID` for the job's own figures"
            )
        return own
    if in_own_scope:
        _make_room_for_controllers(own)
        return own
    root = cgroupfs.find_root(config.cgroup_root)
    if os.geteuid() == 0 or (own.is_relative_to(root) and _is_delegated(root)):
        return root
    # Beneath a user's systemd, a new scope gets controllers, which a busy cgroup cannot give.
    raise NeedsScope(
        own if _is_delegated(own) else None,
        "without root, this needs a delegated cgroup. Log in with a systemd user session, so that "
        "`systemd-run --user --scope -p Delegate=yes true` works (an admin can run "
        "`loginctl enable-linger USER`), or run it as root",
    )


def _is_delegated(cgroup: Path) -> bool:
    return os.access(cgroup, os.W_OK) and os.access(cgroup / cgroup_files.PROCS, os.W_OK)


def _make_room_for_controllers(scope: Path) -> None:
    """A cgroup with a process of its own cannot give controllers to its children."""
    with suppress(OSError):
        (scope / "supervisor").mkdir()
        (scope / "supervisor" / cgroup_files.PROCS).write_text("0")
        for name in {"cpu", "io", "memory"}.intersection(cgroupfs.controllers(scope)):
            (scope / cgroup_files.SUBTREE_CONTROL).write_text(f"+{name}")


class RunCgroup:
    """Locked while its maker lives, so that one left behind by a SIGKILL can be told apart."""

    def __init__(self, parent: Path) -> None:
        _remove_abandoned(parent)
        try:
            self._make(parent)
        except OSError as error:
            raise CannotStart(f"cannot make a cgroup in {parent}: {error.strerror}") from error

    def _make(self, parent: Path) -> None:
        self.jobid = str(os.getpid())
        while True:
            self.path = parent / f"{RUN_PREFIX}{self.jobid}"
            try:
                self.path.mkdir()
            except FileExistsError:
                self.jobid = f"{os.getpid()}-{os.urandom(2).hex()}"
                continue
            # Another run may take it for abandoned before it is locked.
            with suppress(FileNotFoundError):
                self._directory = cgroupfs.open_directory(str(self.path))
                fcntl.flock(self._directory, fcntl.LOCK_EX)
                os.stat(cgroup_files.PROCS, dir_fd=self._directory)
                return

    def join(self) -> None:
        cgroupfs.write_at(self._directory, cgroup_files.PROCS, "0")

    def empty(self) -> bool:
        """Kills what the command left behind, as PBS does. False if something will not die."""
        deadline = time.monotonic() + WAIT_FOR_EXIT
        with open(
            os.open(cgroup_files.EVENTS, os.O_RDONLY, dir_fd=self._directory), "rb"
        ) as events:
            poller = select.poll()
            poller.register(events, select.POLLPRI)
            while b"populated 1" in os.pread(events.fileno(), 256, 0):
                if time.monotonic() > deadline:
                    return False
                Cgroup(str(self.path), os.fstat(self._directory).st_ino).kill(["."])
                poller.poll(100)
        return True

    def remove(self) -> None:
        _remove_subtree(self.path, self._directory)
        os.close(self._directory)


def _remove_subtree(path: Path, directory: int) -> None:
    for inner in reversed(list(cgroupfs.subtree(directory, ".", MAX_CGROUPS))[1:]):
        os.rmdir(inner, dir_fd=directory)
    path.rmdir()


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob(f"{RUN_PREFIX}*"):
        with suppress(OSError):
            directory = cgroupfs.open_directory(str(path))
            try:
                fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if b"populated 0" in cgroupfs.read_at(directory, cgroup_files.EVENTS):
                    _remove_subtree(path, directory)
            finally:
                os.close(directory)
