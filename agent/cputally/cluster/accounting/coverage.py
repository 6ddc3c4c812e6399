"""How far each node has been read, and what is known to be missing."""

from typing import Literal, NamedTuple

SCHEDULER_ROUNDS = 5  # the scheduler is asked once in this many of cluster.interval


class Node(NamedTuple):
    """Moments are by the collector's clock."""

    id: int
    url: str
    cluster: str
    host: str
    revision: int = 0  # rises with each write, so that two collectors never both store a page
    is_retired: bool = False
    retired_at: int | None = None  # if an admin gave up on it
    is_optional: bool = False  # only the scheduler named it, so it may have no agent
    is_twin: bool = False  # another URL leads to the same agent
    interval: int = 0  # at which it is polled
    version: str | None = None  # None while nothing has answered at its URL
    contacted: int | None = None
    read_until: int | None = None  # everything up to here is stored
    problem: str | None = None  # why the last poll failed

    # These three together are the cursor.
    ledger: str | None = None
    sequence: int = 0
    amendment: int = 0
    last_record: str | None = None  # the one at `sequence`, by which a restored ledger is noticed

    boot_id: str | None = None
    started: int | None = None  # when its agent started
    unattributed: int = 0
    dropped_records: int = 0

    @property
    def has_no_agent(self) -> bool:
        return self.is_optional and self.version is None


Reason = Literal[
    "wiped",
    "restored",
    "pruned",
    "dropped",
    "agent_down",
    "untracked",
    "wrong_date",
    "unattributed",
    "bad_record",
    "expired",
    "bad_import",  # the scheduler's, so its node is 0
]


class Gap(NamedTuple):
    """Gaps with the same node, reason and bucket are merged, and their amounts added."""

    node_id: int
    reason: Reason
    bucket: int
    since: int | None  # None is from the beginning
    until: int
    amount: int = 0  # records, or microseconds of CPU time
    detail: str | None = None
    record: bytes | None = None  # one that could not be read, so that it is not lost
