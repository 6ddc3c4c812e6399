"""How much of the CPUs that a job held did work, and how much stood idle."""

from collections.abc import Iterable
from typing import NamedTuple


class CpuUse(NamedTuple):
    """The CPU seconds that were used and held. Both are 0 unless both are known."""

    used: float = 0
    held: float = 0

    @classmethod
    def of(cls, cput: float | None, ncpus: float | None, walltime: float | None) -> "CpuUse":
        return cls(cput, ncpus * walltime) if ncpus and walltime and cput is not None else cls()

    @classmethod
    def total(cls, parts: Iterable["CpuUse"]) -> "CpuUse":
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def efficiency(self) -> float | None:
        return ratio(self.used, self.held)

    @property
    def idle(self) -> float:
        """A job that used more than it held has none, and makes up for nobody else's."""
        return max(self.held - self.used, 0)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None
