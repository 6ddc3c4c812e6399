"""Finding cgroup2, and walking a cgroup's subtree."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cputally.host import cgroup_files
from cputally.host.mounts import OWN_PROCESS, read_mounts
from cputally.util.errors import CputallyError, UsageError

NO_CGROUP2 = (
    "this host has no cgroup2 mount, and cputally reads only cgroup v2. Boot with "
    "systemd.unified_cgroup_hierarchy=1 on the kernel command line, or mount it beside v1: "
    "mkdir /run/cgroup2 && mount -t cgroup2 none /run/cgroup2"
)


def find_mount(process: Path = OWN_PROCESS) -> Path:
    """The cgroup2 mount, on hybrid hosts too."""
    for mount in read_mounts(process):
        # A later mount may hide this one.
        if mount.kind == "cgroup2" and os.path.exists(mount.point / cgroup_files.CONTROLLERS):
            return mount.point
    raise CputallyError(NO_CGROUP2)


def find_root(configured: Path | None) -> Path:
    if configured is None:
        return find_mount()
    if not os.path.exists(configured / cgroup_files.CONTROLLERS):
        cause = "it has no cgroup.controllers" if os.path.isdir(configured) else "no such directory"
        raise UsageError(
            f"cgroup_root: {configured} is not a cgroup v2 directory ({cause}). Leave it unset "
            "to use the cgroup2 mount; if `grep cgroup2 /proc/mounts` shows none, boot with "
            "systemd.unified_cgroup_hierarchy=1"
        )
    return configured.resolve()


def controllers(cgroup: Path) -> list[str]:
    return (cgroup / cgroup_files.CONTROLLERS).read_text().split()


def own_cgroup() -> str:
    """This process's cgroup, as a path below the cgroup2 mount."""
    return cgroup_of("self")


def cgroup_of(pid: int | str) -> str:
    """As a path below the cgroup2 mount. It is empty if the process has ended."""
    try:
        with open(f"/proc/{pid}/cgroup", "rb") as file:
            return os.fsdecode(b"\n" + file.read()).partition("\n0::/")[2].rstrip("\n")
    except OSError:
        return ""


def read_at(directory: int, name: str, limit: int = 1 << 20) -> bytes:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=directory), "rb") as file:
        return file.read(limit)


def read_small(name: str, directory: int | None = None) -> bytes:
    """Return a file's first page, with the fewest system calls. It is empty after any error."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=directory)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def write_at(directory: int, name: str, value: str) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW, dir_fd=directory)
    try:
        os.write(descriptor, value.encode())
    finally:
        os.close(descriptor)


def open_directory(path: str, parent: int | None = None) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def open_cgroup(path: str, inode: int) -> int:
    """A descriptor on that very cgroup. A reused path raises FileNotFoundError."""
    directory = open_directory(path)
    if os.fstat(directory).st_ino != inode:
        os.close(directory)
        raise FileNotFoundError(2, "the cgroup was removed", path)
    return directory


def subtree(directory: int, top: str, limit: int) -> Iterator[str]:
    """`top` and the cgroups below it, nearest first. A job can make any number, hence `limit`."""
    waiting = deque([top])
    room = limit - 1
    while waiting:
        path = waiting.popleft()
        yield path
        with suppress(OSError):
            for name in subdirectories(directory, path, room):
                waiting.append(f"{path}/{name}")
                room -= 1


def subdirectories(directory: int, path: str, limit: int) -> list[str]:
    names: list[str] = []
    if os.stat(path, dir_fd=directory).st_nlink == 2:  # each subdirectory adds a link
        return names
    descriptor = open_directory(path, directory)
    try:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                if len(names) >= limit:
                    break
                if entry.is_dir(follow_symlinks=False):
                    names.append(entry.name)
    finally:
        os.close(descriptor)
    return names


def member_pids(directory: int, path: str) -> list[int]:
    try:
        listed = read_at(directory, f"{path}/{cgroup_files.PROCS}").split(b"\n")[:-1]
    except OSError:  # removed, or threaded: then its domain lists the processes
        return []
    # A process in another PID namespace is listed as 0.
    return [int(pid) for pid in listed if pid.isdigit() and int(pid)]
