"""CPU time that a scheduler's parent cgroup holds, and no job was given."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from cputally.model.stored import StoredFormat, UnknownFields


@dataclass(slots=True)
class ParentCgroup:
    scheduler: str
    # The parent's time from before it was first seen, plus the cput of its closed runs.
    settled: float = 0.0
    unattributed: float = 0.0


@dataclass(slots=True)
class UnattributedCpu:
    """The ledger stores these fields by name: to rename one, add an upgrade to the format."""

    boot_id: str
    parents: dict[int, ParentCgroup] = field(default_factory=dict)  # by inode
    unattributed: dict[str, float] = field(default_factory=dict)  # by scheduler
    # The layouts that have been looked for. A parent that appears in one of them is new, even if
    # no agent saw it being made, so all of its time counts.
    watched: list[str] = field(default_factory=list)
    unknown: Annotated[UnknownFields, Field(exclude=True)] = ()

    @staticmethod
    def load(text: bytes | str) -> "UnattributedCpu":
        """Raises ValueError."""
        loaded, unknown = _FORMAT.load(text)
        return replace(loaded, unknown=unknown)

    def dump(self) -> bytes:
        return _FORMAT.dump(self, self.unknown)

    def open(self, inode: int, scheduler: str, earlier: float) -> None:
        self.parents[inode] = ParentCgroup(scheduler, earlier)
        self.unattributed.setdefault(scheduler, 0.0)

    def settle(self, inode: int, cput: float | None) -> None:
        if parent := self.parents.get(inode):
            parent.settled += cput or 0.0

    def balance(self, inode: int, parent_cput: float, live_cput: float) -> None:
        parent = self.parents[inode]
        remainder = round(parent_cput - parent.settled - live_cput, 6)
        # The jobs were read after the parent. This underestimates, so keep the running maximum.
        if remainder > parent.unattributed:
            self.unattributed[parent.scheduler] += remainder - parent.unattributed
            parent.unattributed = remainder


_FORMAT = StoredFormat(UnattributedCpu)
