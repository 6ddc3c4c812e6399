"""Reads every GPU and the energy meter once. A worker thread calls it, since any read may hang."""

import time
from typing import Protocol

from cputally.config.devices import Devices
from cputally.daemon.devices.amd import AmdGpus
from cputally.daemon.devices.nvidia import NvidiaGpus
from cputally.daemon.devices.power import HostMeter, find_meter
from cputally.host import cgroupfs
from cputally.host.devices import gpu_makers
from cputally.host.numa import read_busy_seconds
from cputally.model.device_poll import GpuPoll, MeterPoll
from cputally.model.gpu_sample import GpuSample
from cputally.util.errors import CputallyError


class GpuSource(Protocol):
    def read(self) -> list[GpuSample]: ...
    def close(self) -> None: ...


class GpuReader:
    def __init__(self, config: Devices) -> None:
        self._config = config
        self._mount = cgroupfs.find_mount()
        self._sources: dict[str, GpuSource] = {}

    def read(self) -> GpuPoll:
        config, gpus, problems = self._config, [], {}
        for maker in gpu_makers(config.sysfs):
            if maker not in self._sources:
                is_nvidia = maker == "nvidia"
                source = NvidiaGpus(config.timeout) if is_nvidia else AmdGpus(config.sysfs)
                self._sources[maker] = source
            try:
                found = self._sources[maker].read()
                faults = (f"GPU {gpu.position}: {gpu.problem}" for gpu in found if gpu.problem)
                problems[maker] = "; ".join(faults)
                gpus += found
            except CputallyError as error:
                problems[maker] = str(error)
        at = time.monotonic()
        pids = {process.pid for gpu in gpus for process in gpu.processes or ()}
        cgroups = {pid: f"{self._mount}/{cgroupfs.cgroup_of(pid)}" for pid in pids}
        return GpuPoll(at, tuple(gpus), cgroups, problems)

    def close(self) -> None:
        for source in self._sources.values():
            source.close()


class MeterReader:
    def __init__(self, config: Devices) -> None:
        self._config = config
        self._meter: HostMeter | None = None

    def read(self) -> MeterPoll | None:
        """None if the host has no meter."""
        meter = self._meter = self._meter or find_meter(self._config.sysfs, self._config.energy)
        if not meter:
            return None
        readings, problem = [], ""
        try:
            readings = meter.read()
        except CputallyError as error:
            self._meter, problem = None, str(error)
        includes_gpus = meter.is_whole_node and self._config.meter_includes_gpus
        busy = sum(read_busy_seconds().values())
        return MeterPoll(time.monotonic(), meter.source, readings, includes_gpus, busy, problem)

    def close(self) -> None:
        pass
