"""What the sampler last read of one cgroup."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Reading:
    at: float = 0.0
    # By the name of Run's field. A figure that the kernel did not give is left out.
    figures: dict[str, int | float] = field(default_factory=dict)
    # The counters were read after the cgroup emptied, so they are its last.
    read_while_empty: bool = False

    @property
    def cput(self) -> float | None:
        return self.figures.get("cput")


@dataclass(frozen=True, slots=True)
class Limits:
    """What the job's own cgroup allows it."""

    cpuset: frozenset[int] = frozenset()  # empty if inherited
    effective_cpuset: frozenset[int] = frozenset()
    quota_cpus: float | None = None  # never a cap that the agent wrote
