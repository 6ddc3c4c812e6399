"""The model kernel and disks: all that outlives an agent."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path

from cputally.daemon.discovery.directory_watches import _APPEARED, Event
from cputally.host.registry import FORMAT
from cputally.model.checkpoint import READING_MARK
from cputally.model.machine import Machine
from tests.simulation.kernel import SimulatedCgroup

CORES = 8
BOOT_ID = "boot"


class Crash(BaseException):
    """The agent dies. No `except Exception` may catch it."""


class Host:
    def __init__(self, loop, chance):
        self.loop = loop
        self.chance = chance
        self.tick = chance.choice([0.004, 0.004, 1.0])
        self.has_smt = chance.random() < 0.5
        self.offline = frozenset()
        self.set_cpus()
        self.cgroups = []  # those that exist
        self.removed_cput = chance.uniform(0, 100)  # the parent keeps its removed children's time
        self.writes_until_crash = None
        self.before_action = lambda cgroup, action: None
        self.registry = Registry(self)
        self.lose_state()

    def set_cpus(self):
        threads = 2 if self.has_smt else 1
        core_of = {cpu: cpu % CORES for cpu in range(CORES * threads) if cpu not in self.offline}
        self.machine = Machine("n1", BOOT_ID, self.tick, core_of, threads)

    def lose_state(self):
        self.journal, self.ledger = Journal(self), Ledger(self)

    def write(self):
        """Called before each write of the agent's, any of which may be its last."""
        if self.writes_until_crash is not None:
            self.writes_until_crash -= 1
            if self.writes_until_crash < 0:
                raise Crash

    def cput(self):
        """Of the parent cgroup."""
        return self.removed_cput + sum(cgroup.counter for cgroup in self.cgroups)


class Cgroup(SimulatedCgroup):
    def __init__(self, host, jobid, inode):
        self._host = host
        self._counter, self._counted_at = 0.0, None
        super().__init__(host.loop, f"/jobs/{jobid}", inode)
        self.owner, self.admins_quota = "somebody", None
        self.jobid, self.made_at, self.removed_at = jobid, host.loop.now(), math.inf

    @property
    def counter(self):
        """The kernel charges time at ticks, so this lags by up to a tick for each busy CPU."""
        is_busy = self.populated and not self.frozen
        if self._counted_at != (moment := (self._loop.now(), is_busy)):
            lag = self._host.tick * self.load * self._host.chance.choice([0, 0.5, 1]) * is_busy
            self._counter, self._counted_at = max(self._counter, self.used - lag), moment
        return self._counter

    @property
    def effective_cpuset(self):
        """A cpuset whose CPUs are all offline gets its parent's."""
        online = self._host.machine.core_of.keys()
        return frozenset(self.cpuset & online or online)

    def write_quota(self, quota):
        self._host.write()
        if quota and quota != self.admins_quota:
            self._host.before_action(self, "cap")
        super().write_quota(quota)

    def mark_cap(self, cap):
        self._host.write()
        super().mark_cap(cap)

    def _signal(self, name, payloads):
        self._host.write()
        self._host.before_action(self, name)
        super()._signal(name, payloads)


class Journal:
    def __init__(self, host):
        self._host = host
        self.intents = {}

    def load(self, boot_id):
        return dict(self.intents)

    def save(self, intent):
        self._host.write()
        self.intents[intent.inode] = intent
        if not (intent.cap or intent.kill):
            del self.intents[intent.inode]


class Ledger:
    """Stands in for the writer and its store. A batch is committed whole, or not at all."""

    def __init__(self, host):
        self._host = host
        self.records, self.checkpoints, self.highest = {}, {}, {}
        self.unattributed = None

    def submit(self, batch):
        self._host.write()
        for key, entry in batch.entries.items():
            assert key not in self.records, f"{key} was written after its final record"
            self.highest[entry.jobid] = max(entry.run, self.highest.get(entry.jobid, 0))
            self.checkpoints[key] = entry.checkpoint
            if entry.checkpoint is None:
                self.records[key] = entry.record
                del self.checkpoints[key]
        self.checkpoints |= {k: v for k, v in batch.progress.items() if k in self.checkpoints}
        for key in batch.readings.keys() & self.checkpoints.keys():
            unchanged = self.checkpoints[key].partition(READING_MARK)[0]
            self.checkpoints[key] = unchanged + batch.readings[key]
        self.unattributed = batch.unattributed


class Registry:
    """Stands in for host.registry.Registry, and for the inotify watch on it."""

    pending = Path("pending")

    def __init__(self, host):
        self._host = host
        self.files = {}
        self.events = []

    def register(self, registration):
        stamped = replace(registration, boot_id=BOOT_ID, written_at=self._host.loop.now())
        path = self.path_of(registration.jobid)
        self.files[path] = json.dumps({"format": FORMAT, **asdict(stamped)})
        self.events.append(Event(1, _APPEARED, path.name))

    def path_of(self, jobid):
        return self.pending / f"{jobid}.json"

    def read(self, path):
        if path not in self.files:
            raise FileNotFoundError
        return self.files[path]

    def pending_files(self):
        return {path: None for path in self.files if path.parent == self.pending}.keys()

    def bound_files(self):
        return {int(path.stem): path for path in self.files if path.parent != self.pending}

    def bound_file(self, inode):
        return Path(f"bound/{inode}.json")

    def claim(self, path, inode):
        self._host.write()
        claimed = self.bound_file(inode)
        self.files[claimed] = self.files.pop(path)
        return claimed

    def remove(self, path):
        self._host.write()
        self.files.pop(path, None)

    def prepare(self):
        pass

    def set_public(self, public):
        pass


class Watches:
    def __init__(self, registry):
        self._registry = registry
        registry.events.clear()

    def watch(self, directory):
        pass

    def read(self):
        events, self._registry.events = self._registry.events, []
        return events
