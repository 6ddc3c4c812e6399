"""What a job asks of the nodes: chunks of resources, and how they may be arranged."""

from dataclasses import dataclass, field
from typing import Literal

from cputally.placement.view import Amount

Arrangement = Literal["free", "scatter", "vscatter", "pack"]
Scheduler = Literal["pbs", "torque", "slurm"]

MAX_CHUNKS = 100_000
# Labels that are no resource of PBS's. Torque's properties are Slurm's features.
PROPERTIES, HOST_OR_PROPERTY = "properties", "host or property"
ALWAYS_TEXT = ("host", "vnode")
_FLAGS = dict.fromkeys("ty1", "true") | dict.fromkeys("fn0", "false")


@dataclass
class Chunk:
    count: int
    amounts: dict[str, Amount] = field(default_factory=lambda: {"ncpus": 1})
    labels: list[tuple[str, str]] = field(default_factory=list)  # a|b is either
    written: dict[str, str] = field(default_factory=dict)  # the amounts, as they were given


@dataclass
class Spread:
    """Slurm's way: the request's one chunk is a task, and hosts may take unequal numbers."""

    fewest_hosts: int
    most_hosts: int
    most_on_a_host: int
    per_host: dict[str, Amount]
    required: list[str]


@dataclass
class Request:
    text: str
    scheduler: Scheduler = "pbs"
    chunks: list[Chunk] = field(default_factory=list)
    sizes: set[str] = field(default_factory=set)  # the resources that it gives in bytes
    arrangement: Arrangement = "free"
    spread: Spread | None = None
    exclusive: Literal["vnode", "host"] | None = None
    queues: list[str] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)  # hosts
    # Job-wide `-l` resources, as written. They join the chunk only if the vnodes list them.
    perhaps_on_nodes: dict[str, str] = field(default_factory=dict)
    not_weighed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why it may need less than it seems to

    @property
    def count(self) -> int:
        return sum(chunk.count for chunk in self.chunks)

    @property
    def resources(self) -> set[str]:
        """Those of which it wants some."""
        amounts = [chunk.amounts for chunk in self.chunks]
        amounts += [self.spread.per_host] if self.spread else []
        return {name for each in amounts for name, amount in each.items() if amount}


def normal_label(value: str) -> str:
    """PBS compares a host's name, and reads a flag, in any case."""
    return _FLAGS.get(value.lower(), value.lower())
