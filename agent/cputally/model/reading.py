"""What the sampler last read of one cgroup. None is a figure that the kernel did not give."""

from dataclasses import dataclass
from typing import NamedTuple


class Reading(NamedTuple):
    """Checkpoints store these by position, so a new field goes last."""

    at: float = 0.0
    cput: float | None = None
    user: float | None = None
    system: float | None = None
    throttled: float | None = None
    waiting: float | None = None
    usage_cpus: float | None = None
    peak_cpus: float | None = None
    memory: int | None = None
    memory_peak: int | None = None
    memory_limit: int | None = None
    resident: int | None = None
    resident_peak: int | None = None
    anon: int | None = None
    cache: int | None = None
    shmem: int | None = None
    swap_cached: int | None = None
    oom_kills: int | None = None
    read_while_empty: bool = False


@dataclass(frozen=True, slots=True)
class Limits:
    """What the job's own cgroup allows it."""

    cpuset: frozenset[int] = frozenset()  # empty if inherited
    effective_cpuset: frozenset[int] = frozenset()
    quota_cpus: float | None = None  # never a cap that the agent wrote
