"""Stands in for daemon.devices.service: polls of made-up GPUs and a meter, in simulated time."""

from dataclasses import dataclass, field

from cputally.daemon.devices.accounts import DeviceAccounts
from cputally.model.device_poll import GpuPoll, MeterPoll
from cputally.model.energy import MeterReading
from cputally.model.gpu_sample import GpuProcess, GpuSample

OUTSIDE = None  # the cgroup of a process that is in no job


@dataclass
class SimulatedGpu:
    uuid: str
    position: int
    minor: int
    watts: float = 100
    work: dict = field(default_factory=dict)  # the share of the time that each cgroup uses
    memory: dict = field(default_factory=dict)  # by cgroup; 1000 for those that work
    overrides: dict = field(default_factory=dict)  # fields of its sample
    reset_at: float = 0.0

    def sample(self, now, pids):
        cgroups = [each for each in {**self.work, **self.memory} if not each or each.populated]
        processes = tuple(
            GpuProcess(
                pids.setdefault(each, len(pids) + 1),
                self.memory.get(each, 1000),
                0 if each and each.frozen else self.work.get(each, 0),
            )
            for each in cgroups
        )
        return GpuSample(
            self.uuid,
            self.position,
            self.minor,
            utilization=min(sum(process.work for process in processes), 1),
            memory=sum(process.memory for process in processes),
            joules=self.watts * (now - self.reset_at),
            processes=processes,
        )._replace(**self.overrides)


def lost():
    return dict.fromkeys(("utilization", "memory", "joules", "processes")) | {"problem": "lost"}


class SimulatedDevices:
    def __init__(self, minors=(0, 1, 2, 3), host_watts=None, includes_gpus=False):
        self.gpus = [SimulatedGpu(f"GPU-{n}", n, minor) for n, minor in enumerate(minors)]
        self.host_watts, self.includes_gpus = host_watts, includes_gpus
        self.hangs = False
        self.before_poll = lambda: None  # in the same turn of the agent's loop

    def attach(self, tracker, errors):
        self.accounts, self._loop = DeviceAccounts(tracker, errors), tracker.loop
        self._tracker = tracker
        tracker.loop.every(lambda: tracker.config.devices.interval, self._poll)
        self._poll()
        return self

    def _poll(self):
        now, pids = self._loop.now(), {}
        if self.gpus and not self.hangs:
            samples = tuple(gpu.sample(now, pids) for gpu in self.gpus)
            cgroups = {pid: f"{each.path}/task" if each else "/" for each, pid in pids.items()}
            problem = "".join(sample.problem or "" for sample in samples)
            self.before_poll()
            self._tracker.handle_notices()
            self.accounts.take_gpus(GpuPoll(now, samples, cgroups, {"nvidia": problem}))
        if self.host_watts:
            watts = self.host_watts + self.includes_gpus * sum(gpu.watts for gpu in self.gpus)
            reading = MeterReading("meter", watts * now % 50_000, wraps_at=50_000)
            poll = MeterPoll(now, "rapl", [reading], self.includes_gpus, 0)
            self.accounts.take_meter(poll, self._tracker.config.devices.interval)
