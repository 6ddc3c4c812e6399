"""One poll of a host's GPUs or of its energy meter, and what the exporter is told of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cputally.model.energy import EnergyTotals, MeterReading
from cputally.model.gpu_sample import GpuSample


class GpuPoll(NamedTuple):
    at: float
    gpus: tuple[GpuSample, ...]
    cgroups: Mapping[int, str]  # by pid
    problems: Mapping[str, str]  # by maker; empty if all went well


class MeterPoll(NamedTuple):
    at: float
    source: str
    readings: Sequence[MeterReading]
    includes_gpus: bool
    busy_seconds: float  # of all the host's CPUs, since it booted
    problem: str = ""


class DeviceStatus(NamedTuple):
    sources_up: Mapping[str, bool]
    energy: EnergyTotals
