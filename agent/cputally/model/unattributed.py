"""CPU time that a scheduler's parent cgroup holds, and no job was given."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class ParentCgroup:
    scheduler: str
    # The parent's time from before it was first seen, plus the cput of its closed runs.
    settled: float = 0.0
    unattributed: float = 0.0


@dataclass(slots=True)
class UnattributedCpu:
    """Checkpoints store these fields by name, so a change here is a change of ledger format."""

    boot_id: str
    parents: dict[int, ParentCgroup] = field(default_factory=dict)  # by inode
    unattributed: dict[str, float] = field(default_factory=dict)  # by scheduler

    def open(self, parent: int, scheduler: str, earlier: float) -> None:
        self.parents[parent] = ParentCgroup(scheduler, earlier)
        self.unattributed.setdefault(scheduler, 0.0)

    def settle(self, parent: int, cput: float | None) -> None:
        if book := self.parents.get(parent):
            book.settled += cput or 0.0

    def balance(self, parent: int, parent_cput: float, live_cput: float) -> None:
        """The jobs were read after the parent, so the remainder errs low, and its maximum holds."""
        book = self.parents[parent]
        remainder = round(parent_cput - book.settled - live_cput, 6)
        if remainder > book.unattributed:
            self.unattributed[book.scheduler] += remainder - book.unattributed
            book.unattributed = remainder
