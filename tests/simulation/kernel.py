"""Stands in for cgroups (host.cgroup.Cgroup) and the sampler (daemon.sampling.sampler)."""

import errno
import os

from cputally.daemon.sampling.sampler import CgroupLimits, EventsState, Notice, Read
from cputally.model.reading import Reading


class SimulatedCgroup:
    """A job that is its own payload, and uses `load` CPUs unless it is capped or frozen."""

    def __init__(self, loop, path, inode):
        self.path, self.inode = path, inode
        self.load = 0
        self.populated = self.frozen = self.removed = False
        self.cpuset = frozenset()
        self.quota = None
        self.resident = None  # None: there is no memory controller
        self.ignores = set()  # of "SIGTERM" and "SIGKILL"
        self.failures = {}  # the errno that a method raises, by its name
        self.signals = []
        self.marked_cap = None
        self.probe = None
        self._loop = loop
        self._used, self._used_at = 0.0, loop.now()

    def change(self, **fields):
        self._used, self._used_at = self.used, self._loop.now()
        before = self.populated, self.frozen
        for name, value in fields.items():
            assert hasattr(self, name), name
            setattr(self, name, value)
        if self.probe and before != (self.populated, self.frozen):
            self.probe.notify("events", populated=self.populated, frozen=self.frozen)

    @property
    def used(self):
        cpus = self.load if self.populated and not self.frozen else 0
        if self.quota:
            cpus = min(cpus, self.quota.quota / self.quota.period)
        return self._used + cpus * (self._loop.now() - self._used_at)

    @property
    def counter(self):
        """What cpu.stat says."""
        return self.used

    @property
    def effective_cpuset(self):
        return self.cpuset

    def exists(self):
        return not self.removed

    def only_root_can_freeze(self, inner):
        return True

    def read_quota(self):
        self._fail_if_told("read_quota")
        return self.quota

    def write_quota(self, quota):
        self._fail_if_told("write_quota")
        self.change(quota=quota)

    def mark_cap(self, cap):
        self.marked_cap = cap

    def abandoned_cap(self):
        return self.marked_cap

    def terminate(self, payloads):
        self._fail_if_told("terminate")
        self._signal("SIGTERM", payloads)

    def kill(self, payloads):
        self._fail_if_told("kill")
        self._signal("SIGKILL", payloads)

    def _signal(self, name, payloads):
        assert payloads == ["."]
        self.signals.append(name)
        if name not in self.ignores:
            self.change(populated=False)

    def _fail_if_told(self, method):
        if code := errno.ENOENT if self.removed else self.failures.get(method):
            raise OSError(code, os.strerror(code))


class SimulatedProbe:
    """Like the real one, it learns of a changed cpuset or quota only when it reads slow files."""

    def __init__(self, sampler, cgroup, token):
        self.inode = cgroup.inode
        self._sampler, self._cgroup, self._token = sampler, cgroup, token
        self._limits = self._read_limits()
        cgroup.probe = self

    def notify(self, subject, **fields):
        self._sampler.notify(Notice(self._token, subject, self._sampler.loop.now(), **fields))

    def watch_events(self, number, inner):
        return EventsState(self._cgroup.populated, self._cgroup.frozen, watched=True)

    def read(self, slow_files=False):
        if self._cgroup.removed:
            return None
        if slow_files and self._limits != self._read_limits():
            self._limits = self._read_limits()
            self.notify("limits")
        now = self._sampler.loop.now()
        return Read(now, now, self._cgroup.counter)

    def reading(self):
        cgroup = self._cgroup
        figures = {"cput": cgroup.counter}
        if cgroup.resident is not None:
            figures["memory_resident_bytes"] = cgroup.resident
        return Reading(self._sampler.loop.now(), figures, read_while_empty=not cgroup.populated)

    def cput(self):
        return self.reading().cput or 0.0

    def limits(self):
        return self._limits

    def follow_pace(self):
        pass

    def take_trace(self):
        return b""

    def close(self):
        self._cgroup.probe = None

    def _read_limits(self):
        return CgroupLimits(self._cgroup.cpuset, self._cgroup.effective_cpuset, self._cgroup.quota)


class SimulatedSampler:
    probe_class = SimulatedProbe

    def __init__(self, loop, cgroups):
        self.loop = loop
        self.on_notice = None
        self._cgroups = cgroups
        self._notices = []
        self._pace = None

    def set_pace(self, pace):
        is_first, self._pace = not self._pace, pace
        if is_first:
            self.loop.every(lambda: self._pace.slow_interval, self._read_slow_files)

    def open(self, path, token):
        (cgroup,) = (each for each in self._cgroups if each.path == path and each.exists())
        return self.probe_class(self, cgroup, token)

    def notices(self):
        taken, self._notices = self._notices, []
        return taken

    def notify(self, notice):
        self._notices.append(notice)
        self.loop.soon(self.on_notice)

    def _read_slow_files(self):
        for cgroup in self._cgroups:
            if cgroup.probe:
                cgroup.probe.read(slow_files=True)
