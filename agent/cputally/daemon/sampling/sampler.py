"""The native sampler's thread and its probes, with named results.

The main thread calls everything here. `Sampler.stats` and `Probe.reading` only copy from memory,
and any thread may call them. What a reading means for a run is decided in daemon.tracking. Tests
replace these two classes to run in simulated time.
"""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from cputally import _fastpath
from cputally.daemon.sampling.figure_table import figure_table
from cputally.host.block_devices import devices_above
from cputally.host.cgroup import Quota
from cputally.host.cgroup_files import EVENTS
from cputally.model.reading import Reading
from cputally.model.tracked_run import SAMPLED_FIGURES
from cputally.util.cpulist import parse_cpu_list

OWN_EVENTS = 0  # the number of the watch on the job's own cgroup.events


class Pace(NamedTuple):
    interval: float  # between reads of cpu.stat
    window: float  # over which usage is taken
    slow_interval: float  # between reads of the other files
    memory_interval: float  # between reads of the memory in use
    trace_interval: float  # between a profile's points; 0 keeps none


class Notice(NamedTuple):
    """A job's cgroup.events, limits, disks or usage have changed, or its profile is ready."""

    token: int
    subject: Literal["events", "limits", "disks", "trace", "usage"]
    # The rest is only for "events".
    at: float = 0.0
    watch: int = OWN_EVENTS
    populated: bool = False
    frozen: bool = False
    backdated: bool = False  # the sampler was stalled, so `at` is the earliest that it could be


class EventsState(NamedTuple):
    populated: bool
    frozen: bool
    watched: bool  # False if inotify refused, so that changes are only found by the slow reads


class Read(NamedTuple):
    """cput as it was at some moment between two times."""

    before: float
    after: float
    cput: float


class CgroupLimits(NamedTuple):
    """As they are in the cgroup, so `quota` may be the agent's own cap."""

    cpuset: frozenset[int]
    effective_cpuset: frozenset[int]
    quota: Quota | None


class SamplerStats(NamedTuple):
    samples: int
    errors: int
    overruns: int  # sweeps that were skipped for want of time
    overflows: int  # of its inotify queue
    swept_at: float


class Probe:
    """The sampler's hold on one cgroup. Its last reading outlives the cgroup and `close`."""

    __slots__ = ("_native",)

    def __init__(self, native: _fastpath.Probe) -> None:
        self._native = native

    @property
    def inode(self) -> int:
        return self._native.inode

    def watch_events(self, number: int, inner: str) -> EventsState:
        """Follows the cgroup.events of the cgroup at the relative path `inner`."""
        return EventsState(**self._native.watch(number, os.fsencode(f"{inner}/{EVENTS}")))

    def unwatch_events(self, number: int) -> None:
        self._native.unwatch(number)

    def read(self, slow_files: bool = False) -> Read | None:
        """Reads the cgroup now. None if that failed."""
        read = self._native.read(slow_files)
        return Read(read["before"], read["after"], read["cput"]) if read else None

    def reading(self) -> Reading:
        return Reading(**self._native.reading())

    def cput(self) -> float:
        """Return the cput of the latest reading, or 0."""
        return self._native.cput()

    def cput_at(self, now: float) -> float:
        """Return that cput, carried on to `now` at the job's usage, for one interval at most."""
        return self._native.cput_at(now)

    def expect_usage(self, least: float, most: float) -> None:
        """Ask for one notice, when the usage leaves this range of CPUs."""
        self._native.expect_usage(least, most)

    def read_step(self, number: int) -> Reading:
        """Read the step that holds this watch's payload. If it is gone, return its last reading."""
        return Reading(**self._native.read_step(number))

    def limits(self) -> CgroupLimits:
        limits = self._native.limits()
        return CgroupLimits(
            cpuset=parse_cpu_list(limits["cpuset"].decode("latin-1")),
            effective_cpuset=parse_cpu_list(limits["effective_cpuset"].decode("latin-1")),
            quota=limits["quota"] and Quota(**limits["quota"]),
        )

    def place_disks(self, sysfs: Path) -> None:
        """Call on a notice of new disks. Until then, the job's I/O figures hold still."""
        self._native.set_disk_layers(devices_above(self._native.disks(), sysfs))

    def follow_pace(self) -> None:
        """Call after the sampler's pace has changed."""
        self._native.follow_pace()

    def take_trace(self) -> bytes:
        """Removes the profile's waiting points, in the format of model.profile.POINT."""
        return self._native.take_trace()

    def close(self) -> None:
        self._native.close()


class Sampler:
    def __init__(self, jobs_kept_open: int = 0) -> None:
        """That many jobs keep all their files open. The rest keep cpu.stat and memory.current."""
        self._native = _fastpath.Sampler(
            figure_table(SAMPLED_FIGURES),
            cput="cput",
            memory="memory_bytes",
            resident="memory_resident_bytes",
            memory_peak="memory_peak_bytes",
            jobs_kept_open=jobs_kept_open,
        )

    @property
    def notice_fd(self) -> int:
        """Readable while notices wait."""
        return self._native.notice_fd

    def set_pace(self, pace: Pace) -> None:
        self._native.set_pace(**pace._asdict())

    def start(self) -> None:
        self._native.start()

    def stop(self) -> None:
        self._native.stop()

    def open(self, path: str, token: int) -> Probe:
        """Raises OSError. Notices carry `token`. With 0, for a step, only cpu.stat is read."""
        return Probe(_fastpath.Probe(self._native, os.fsencode(path), token))

    def notices(self) -> list[Notice]:
        """Some of those that wait; call it until it returns none."""
        return [Notice(**notice) for notice in self._native.notices()]

    def stats(self) -> SamplerStats:
        return SamplerStats(**self._native.stats())
