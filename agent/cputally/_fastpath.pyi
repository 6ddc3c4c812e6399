"""The native sampler. Times are seconds on the monotonic clock, unless named otherwise."""

from typing import Any

GATE_POPULATED: int
GATE_FROZEN: int
GATE_BACKDATED: int
NOTICE_LIMITS: int
NOTICE_TRACE: int

class Sampler:
    """One thread that reads every open Probe, and never takes the GIL."""

    @property
    def notice_fd(self) -> int:
        """Readable while notices wait."""

    def set_pace(
        self, interval: float, window: float, slow_interval: float, trace_interval: float
    ) -> None:
        """Usage is taken over `window`. Probes opened while `trace_interval` is 0 keep no trace."""

    def start(self) -> None: ...
    def stop(self) -> None: ...
    def notices(self) -> list[tuple[int, int, int, int]]:
        """Some waiting (token, nanoseconds, gate number or NOTICE_*, GATE_* bits)."""

    def tally(self) -> tuple[int, int, int, int, float]:
        """Samples, failed reads, skipped sweeps, inotify overflows, and the last sweep's time."""

class Probe:
    """One cgroup's kept-open cpu.stat. Its figures outlive the cgroup and `close`."""

    def __init__(self, sampler: Sampler, path: bytes, token: int) -> None: ...
    @property
    def inode(self) -> int: ...
    def watch(self, number: int, events_file: bytes) -> tuple[int, bool]:
        """Follows a cgroup.events, named from the probe's directory; gate 0 is the job's own.

        Returns its GATE_* bits, and False if no inotify watch was to be had.
        """

    def unwatch(self, number: int) -> None: ...
    def read(self, slow_files: bool = False) -> tuple[float, float, float] | None:
        """Reads now: the times before and after, and cput. None if the read failed."""

    def figures(self) -> tuple[Any, ...]:
        """The latest figures, from memory, in the order of model.reading.Reading."""

    def limits(self) -> tuple[bytes, bytes, tuple[int, int] | None]:
        """cpuset.cpus, cpuset.cpus.effective, and the quota and period of cpu.max."""

    def take_trace(self) -> bytes:
        """Removes the profile's waiting points, in the format of model.profile.POINT."""

    def close(self) -> None: ...

def parse(file_name: str, content: bytes) -> tuple[int | None, ...]:
    """Runs the sampler's parser for a cgroup file on `content`."""
