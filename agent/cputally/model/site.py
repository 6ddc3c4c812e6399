"""What the scheduler's text says of the cluster around a waiting job."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Allowance(NamedTuple):
    """Memory is in MiB, and times are in minutes, as Slurm keeps them."""

    limit: float
    used: float | None = None


@dataclass
class Limits:
    """The limits of an association, or of a QOS. A QOS's may be those of one user or account."""

    qos: str | None = None
    account: str | None = None
    user: str | None = None  # a name, or a uid
    parent: str | None = None  # account
    partition: str | None = None
    # By the name in `scontrol show assoc_mgr`, and then by resource. A plain count's is "".
    values: dict[str, dict[str, Allowance]] = field(default_factory=dict)


class Partition(NamedTuple):
    max_time: float | None = None
    max_nodes: int | None = None
    qos: str | None = None


class Reservation(NamedTuple):
    name: str
    start: float
    end: float
    is_maintenance: bool


@dataclass
class NodeState:
    state: str = ""
    is_closed: bool = False  # it takes no jobs until an admin acts
    reason: str | None = None
    partitions: set[str] = field(default_factory=set)


@dataclass
class Site:
    limits: list[Limits] = field(default_factory=list)
    partitions: dict[str, Partition] = field(default_factory=dict)
    reservations: list[Reservation] = field(default_factory=list)
    nodes: dict[str, NodeState] = field(default_factory=dict)
    node_mentions: int = 0
    lists_every_node: bool = False  # and not only those that are out of service
    node_list: list[str] = field(default_factory=list)  # its lines, as `node --from` reads them
    uids: dict[str, str] = field(default_factory=dict)  # by name
    now: float | None = None  # the latest moment that the text shows
