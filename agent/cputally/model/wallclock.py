"""A run's walltime, from the moments when its cgroup emptied, filled, froze and thawed."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class WallClock:
    """Times are monotonic. `observe` returns the same object if nothing has changed."""

    started: float
    emptied: float | None = None
    frozen: float | None = None
    frozen_before: float = 0.0

    def until(self, now: float) -> float:
        """The end of the time that counts so far."""
        return max(now if self.emptied is None else self.emptied, self.started)

    def suspended(self, now: float) -> float:
        current = 0.0 if self.frozen is None else max(self.until(now) - self.frozen, 0.0)
        return self.frozen_before + current

    def walltime(self, now: float) -> float:
        return max(self.until(now) - self.started - self.suspended(now), 0.0)

    @property
    def running(self) -> bool:
        return self.emptied is None and self.frozen is None

    def observe(self, at: float, populated: bool, frozen: bool) -> "WallClock":
        clock = self
        if clock.frozen is not None and not (frozen and populated):
            clock = replace(clock, frozen=None, frozen_before=clock.suspended(at))
        if populated == (clock.emptied is not None):
            clock = replace(clock, emptied=None if populated else at)
        if frozen and populated and clock.frozen is None:
            clock = replace(clock, frozen=at)
        return clock
