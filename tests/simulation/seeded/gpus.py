"""The model host's GPUs, and the jobs that hold them."""

import math

from cputally.model.gpu_sample import GpuProcess, GpuSample
from cputally.model.registration import Registration
from tests.simulation.devices import SimulatedDevices, lost
from tests.simulation.seeded.jobs import Run

GPUS = 3
# KILL_AFTER ends between two polls, so that a notice counted from the wrong moment comes out short.
INTERVAL, WARN_AFTER, KILL_AFTER = 2, 8, 5
DRIVERS_MEMORY = 2.5 * INTERVAL  # how far back its buffer of utilisation reaches


class Gpu:
    def __init__(self, position, minor):
        self.uuid, self.position, self.minor = f"GPU-{position}", position, minor
        self.worked_at = {}  # by the cgroup of the process; None is outside every job
        self.is_lost = False
        self._read_at = -math.inf

    def sample(self, now, pids):
        since, self._read_at = max(self._read_at, now - DRIVERS_MEMORY), now
        busy = [cgroup for cgroup, at in self.worked_at.items() if at >= since]
        processes = tuple(GpuProcess(pids.setdefault(c, len(pids) + 1), 0, 1) for c in busy)
        sample = GpuSample(
            self.uuid, self.position, self.minor, None, False, 0.1 * bool(busy), 0, 0, 0, processes
        )
        return sample._replace(**lost()) if self.is_lost else sample


def host_gpus(chance):
    devices = SimulatedDevices()
    devices.gpus = list(map(Gpu, range(GPUS), chance.choice([range(GPUS), (2, 0, 1)])))
    return devices


class GpuRun(Run):
    """An innocent one pauses for just under the limit. An idle one never works."""

    def __init__(self, scenario, jobid, gpu, is_idle):
        super().__init__(scenario, jobid)
        chance = self.chance
        self.gpu, self.is_idle = gpu, is_idle
        self.name = gpu.uuid
        if not is_idle:
            # The scheduler may number GPUs in either order, or leave the first out.
            numbers = gpu.position, gpu.minor, max(gpu.position - 1, 0)
            self.name = chance.choice([gpu.uuid, *map(str, numbers)])

    def registration(self):
        return Registration(self.jobid, ncpus=self.ncpus, gpus=(self.name,))

    def life(self):
        chance, loop = self.chance, self.host.loop
        self.mem = None
        self.register()
        self._start()
        self.scenario.count["idle GPU jobs" if self.is_idle else "GPU jobs"] += 1
        worker = chance.choice([self.cgroup, self.cgroup, None])  # None: through an MPS server
        for _ in range(chance.randint(4, 9)):
            if not self.is_idle:
                self.gpu.worked_at[worker] = loop.now()
            yield chance.uniform(WARN_AFTER / 2, WARN_AFTER - 0.1)
            if not self.is_idle and chance.random() < 0.1:
                self.cgroup.change(frozen=True)
                yield 3 * WARN_AFTER
                self.cgroup.change(frozen=False)
        self.cgroup.change(populated=False)
        yield 0.01
        self.gpu.worked_at.clear()
        self.remove()
