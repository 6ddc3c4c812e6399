"""This host's share of a job's CPUs, and where that number came from."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from cputally.model.machine import Machine
from cputally.model.reading import Limits
from cputally.model.registration import Registration
from cputally.util.units import parse_ncpus, whole_if_possible

NcpusSource = Literal["registered", "cpuset", "quota", "environment"]


@dataclass(frozen=True, slots=True)
class CpuAllocation:
    ncpus: int | float | None = None
    source: NcpusSource | None = None
    # The hardware threads that the job may keep busy. None: no trusted source, so never judged.
    threads: int | float | None = None


def find_allocation(
    registration: Registration,
    limits: Limits,
    from_environment: str | None,
    machine: Machine,
    ncpus_are_cores: bool,
) -> CpuAllocation:
    held = len(limits.cpuset)
    per_ncpu = machine.threads_per_core if ncpus_are_cores else 1
    if ncpus := registration.ncpus:
        threads = max(ncpus * per_ncpu, held, registration.threads or 0)
        return CpuAllocation(ncpus, "registered", threads)
    if held:
        cores = len({machine.core_of.get(cpu, cpu) for cpu in limits.cpuset})
        return CpuAllocation(cores if ncpus_are_cores else held, "cpuset", held)
    if limits.quota_cpus:
        quota = whole_if_possible(limits.quota_cpus)
        return CpuAllocation(quota, "quota", quota * per_ncpu)
    with suppress(ValueError):
        if from_environment and (claimed := parse_ncpus(from_environment)):
            return CpuAllocation(claimed, "environment")
    return CpuAllocation()
