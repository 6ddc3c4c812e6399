"""The native sampler and inotify. Times are seconds on the monotonic clock.

Results are dicts, keyed by the fields of the classes that cputally.daemon.sampling makes of them.
"""

from typing import Any

MOST_FILES_OF_A_JOB: int
IN_CREATE: int
IN_DELETE: int
IN_MOVED_FROM: int
IN_MOVED_TO: int
IN_ISDIR: int
IN_ONLYDIR: int
IN_Q_OVERFLOW: int

class FigureTable:
    """What a sampler reads. Its methods raise ValueError for what the sampler cannot do."""

    def add_file(self, file_name: str, figures: dict[str, Any], needs: str | None = None) -> None:
        """`figures` maps names to FromFile. The first file added is read for every sample.

        The file is skipped whenever the earlier file `needs` cannot be read.
        """

    def add_sum(self, name: str, left: str, right: str) -> None: ...
    def add_peak(self, name: str, of: str) -> None: ...
    def parse(self, file_name: str, content: bytes) -> dict[str, int]:
        """The raw values that the sampler would find in this content."""

class Sampler:
    """One thread that reads every open Probe, and never takes the GIL."""

    def __init__(
        self,
        figures: FigureTable,
        *,
        cput: str,
        memory: str,
        resident: str,
        memory_peak: str,
        jobs_kept_open: int,
    ) -> None:
        """The four names are of the figures that the usage window and the profile are made of."""

    @property
    def notice_fd(self) -> int: ...
    def set_pace(
        self,
        interval: float,
        window: float,
        slow_interval: float,
        memory_interval: float,
        trace_interval: float,
    ) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def notices(self) -> list[dict[str, Any]]: ...
    def stats(self) -> dict[str, Any]: ...

class Probe:
    """One cgroup's open files. Its figures outlive the cgroup and `close`."""

    def __init__(self, sampler: Sampler, path: bytes, token: int) -> None: ...
    @property
    def inode(self) -> int: ...
    def watch(self, number: int, events_file: bytes) -> dict[str, bool]: ...
    def unwatch(self, number: int) -> None: ...
    def follow_pace(self) -> None: ...
    def read(self, slow_files: bool = False) -> dict[str, float] | None: ...
    def reading(self) -> dict[str, Any]: ...
    def cput(self) -> float: ...
    def cput_at(self, now: float) -> float: ...
    def expect_usage(self, least: float, most: float) -> None: ...
    def read_step(self, number: int) -> dict[str, Any]: ...
    def limits(self) -> dict[str, Any]: ...
    def disks(self) -> list[str]:
        """Each block device that the cgroup has used, as MAJOR:MINOR. The list only grows."""

    def set_disk_layers(self, above: list[list[int]]) -> None:
        """For each of `disks`, the places in that list of those that pass it their requests."""

    def take_trace(self) -> bytes: ...
    def close(self) -> None: ...

class Inotify:
    """If the kernel gives no instance, `fd` is -1 and every watch fails."""

    @property
    def fd(self) -> int: ...
    def watch(self, path: str, mask: int) -> int: ...
    def unwatch(self, watch: int) -> None: ...
    def read(self) -> list[dict[str, Any]]:
        """Some of the waiting events, each with its `watch`, `mask` and `name`."""

    def close(self) -> None: ...

def parse_keyed_value(content: bytes, key: str) -> int | None:
    """One value from lines of `key value`."""

def parse_cpu_max(content: bytes) -> dict[str, int] | None:
    """The `quota` and the `period`, or None if there is no limit."""
