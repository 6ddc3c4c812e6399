"""Everything that the agent does to a cgroup, other than sample it.

A Cgroup is a path and an inode. Each call opens the path, checks the inode and works through that
descriptor, so a new cgroup that has reused the path is never touched. Tests replace this class to
enforce in simulated time.
"""

import json
import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from cputally._fastpath import parse_cpu_max, parse_keyed_value
from cputally.host import cgroup_files as files
from cputally.host import cgroupfs

DEFAULT_PERIOD = 100_000
CAP_ATTRIBUTE = "user.cputally.cap"
MAX_DEPTH = 16
STARTTIME_FIELD = 18  # of those in /proc/PID/stat that follow the state
# These keep a job from making SIGTERM take long. cgroup.kill, which follows, has no such bounds.
MAX_CGROUPS = 1024
MAX_PROCESSES = 8192
PIDFDS_AT_ONCE = 32
_TASK = re.compile(r"task_([0-9]{1,9})")


@dataclass(frozen=True, slots=True)
class Quota:
    """cpu.max: `quota` microseconds of CPU time in each `period`."""

    quota: int
    period: int

    def is_at_least_as_tight_as(self, other: "Quota") -> bool:
        return self.quota * other.period <= other.quota * self.period


@dataclass(frozen=True, slots=True)
class Cap:
    """A cpu.max that cputally wrote, and what it replaced."""

    written: Quota
    previous: Quota | None


@dataclass(frozen=True, slots=True)
class Cgroup:
    """Unless they say otherwise, methods raise OSError: FileNotFoundError if it is gone."""

    path: str
    inode: int

    @contextmanager
    def _opened(self) -> Iterator[int]:
        directory = cgroupfs.open_cgroup(self.path, self.inode)
        try:
            yield directory
        finally:
            os.close(directory)

    def exists(self) -> bool:
        """False only if it is known to be gone."""
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)

    def cput(self) -> float | None:
        """None if it cannot be read."""
        try:
            with self._opened() as directory:
                content = cgroupfs.read_at(directory, files.CPU_STAT, 4096)
        except OSError:
            return None
        usage = parse_keyed_value(content, "usage_usec")
        return None if usage is None else usage / 1e6

    def task_ids(self, payload: str, limit: int) -> list[int]:
        """Return the N of each task_N in a payload. There are none if it is gone."""
        with suppress(OSError), self._opened() as directory:
            names = cgroupfs.subdirectories(directory, payload, limit + 1)  # and task_special
            return [int(task[1]) for name in names if (task := _TASK.fullmatch(name))]
        return []

    def task_cput(self, payload: str, task: int) -> float | None:
        """None if it cannot be read. To save time, this alone does not check the inode."""
        content = cgroupfs.read_small(f"{self.path}/{payload}/task_{task}/{files.CPU_STAT}")
        usage = parse_keyed_value(content, "usage_usec")
        return None if usage is None else usage / 1e6

    def only_root_can_freeze(self, inner: str) -> bool:
        """Whether the cgroup at the relative path `inner` is root's. False if that is unknown."""
        try:
            return os.stat(f"{self.path}/{inner}/{files.FREEZE}").st_uid == 0
        except OSError:
            return False

    def read_quota(self) -> Quota | None:
        """Also raises FileNotFoundError if the cpu controller is not enabled."""
        with self._opened() as directory:
            found = parse_cpu_max(cgroupfs.read_at(directory, files.CPU_MAX, 64))
        return Quota(**found) if found else None

    def write_quota(self, quota: Quota | None) -> None:
        text = f"{quota.quota} {quota.period}" if quota else f"max {DEFAULT_PERIOD}"
        with self._opened() as directory:
            cgroupfs.write_at(directory, files.CPU_MAX, text)

    def mark_cap(self, cap: Cap | None) -> None:
        """Notes the cap on the cgroup itself, so that it can be found without any state_dir.

        Never raises: Linux before 5.7 has no such attributes, and the journal has the cap too.
        """
        with suppress(OSError), self._opened() as directory:
            if cap:
                marker = {**asdict(cap), "pid": os.getpid(), "started": _start_of(os.getpid())}
                os.setxattr(directory, CAP_ATTRIBUTE, json.dumps(marker).encode())
            else:
                os.removexattr(directory, CAP_ATTRIBUTE)

    def abandoned_cap(self) -> Cap | None:
        """The cap that is marked here, if the process that wrote it has ended. Never raises."""
        with suppress(OSError, ValueError, LookupError, TypeError), self._opened() as directory:
            marker = json.loads(os.getxattr(directory, CAP_ATTRIBUTE))
            if _is_ours(os.fstat(directory)) and _start_of(marker["pid"]) != marker["started"]:
                previous = marker["previous"] and Quota(**marker["previous"])
                return Cap(Quota(**marker["written"]), previous)
        return None

    def terminate(self, payloads: Sequence[str]) -> None:
        """Sends SIGTERM to the processes in these inner cgroups, and below them."""
        with self._opened() as directory:
            _send_signal(directory, payloads, signal.SIGTERM)

    def kill(self, payloads: Sequence[str]) -> None:
        with self._opened() as directory:
            for payload in payloads:
                try:
                    cgroupfs.write_at(directory, f"{payload}/{files.KILL}", "1")
                except FileNotFoundError:  # before Linux 5.14, or the payload has just gone
                    _send_signal(directory, [payload], signal.SIGKILL)


def marked_cgroups(root: str, depth: int = MAX_DEPTH) -> Iterator[Cgroup]:
    """The cgroups at or below `root` on which a cap is marked."""
    with suppress(OSError):
        if not _is_ours(status := os.stat(root)):
            return
        if CAP_ATTRIBUTE in os.listxattr(root):
            yield Cgroup(root, status.st_ino)
        if depth and "cpu" in Path(root, files.SUBTREE_CONTROL).read_text().split():
            with os.scandir(root) as entries:
                inner = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
            for path in inner:
                yield from marked_cgroups(path, depth - 1)


def _is_ours(directory: os.stat_result) -> bool:
    """Whoever may write a cgroup's directory can forge its marker, and so have a quota raised."""
    return directory.st_uid in (0, os.geteuid()) and not directory.st_mode & 0o022


def _start_of(pid: int) -> int | None:
    """Tells a process from a later one with its pid. None if it has ended."""
    try:
        state, *fields = Path(f"/proc/{pid:d}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == b"Z" else int(fields[STARTTIME_FIELD])


def _send_signal(directory: int, payloads: Sequence[str], number: signal.Signals) -> None:
    room = MAX_PROCESSES
    for payload in payloads:
        for inner in cgroupfs.subtree(directory, payload, MAX_CGROUPS):
            pids = cgroupfs.member_pids(directory, inner)[:room]
            room -= len(pids)
            for start in range(0, len(pids), PIDFDS_AT_ONCE):
                _signal_members(directory, inner, pids[start : start + PIDFDS_AT_ONCE], number)


def _signal_members(directory: int, inner: str, pids: list[int], number: signal.Signals) -> None:
    with ExitStack() as stack:
        handles = {}
        for pid in pids:
            with suppress(ProcessLookupError):
                handles[pid] = os.pidfd_open(pid)
                stack.callback(os.close, handles[pid])
        # A pid that is still a member now was not reused before its descriptor was opened.
        for pid in handles.keys() & set(cgroupfs.member_pids(directory, inner)) - {os.getpid()}:
            with suppress(ProcessLookupError, PermissionError):  # cgroup.kill needs no permission
                signal.pidfd_send_signal(handles[pid], number)
