"""The facts of a host that the model and the rules need, as a plain value."""

from collections.abc import Mapping
from dataclasses import dataclass

TICKS_PER_WINDOW = 20


@dataclass(frozen=True)
class Machine:
    host: str
    boot_id: str
    tick: float  # the longest that a CPU's time may go uncharged
    core_of: Mapping[int, int]  # each online CPU's core, named by that core's first CPU
    threads_per_core: int

    def usage_window(self, interval: float) -> float:
        return max(1.0, interval, TICKS_PER_WINDOW * self.tick)
