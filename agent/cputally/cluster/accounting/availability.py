"""Works out how much of the machine was there, and up, in a period."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cputally.cluster.accounting.calendar import SECOND, Period
from cputally.cluster.accounting.measures import GIB

GOES_ON = 1 << 62


class Stretch(NamedTuple):
    """A time in which something had one size, or in which a host was down."""

    since: int
    until: int
    queue: str  # empty for the cluster as a whole, and for an outage
    host: str  # empty for all of them together
    cpus: int
    memory: int  # bytes
    gpus: int
    is_down: bool = False


class Available(NamedTuple):
    cpu_seconds: float
    memory_gib_seconds: float
    gpu_seconds: float


def _without_overlaps(outages: Iterable[Stretch]) -> Iterator[Stretch]:
    reached = 0
    for outage in sorted(outages):
        if outage.until > reached:
            yield outage._replace(since=max(outage.since, reached))
            reached = outage.until


class Machine:
    """One cluster."""

    def __init__(self, stretches: Iterable[Stretch]) -> None:
        self.sizes: dict[str, list[Stretch]] = defaultdict(list)  # by queue
        outages: dict[str, list[Stretch]] = defaultdict(list)
        for each in stretches:
            (outages[each.host] if each.is_down else self.sizes[each.queue]).append(each)
        self._outages = {host: list(_without_overlaps(own)) for host, own in outages.items()}
        self._outages[""] = [each for own in self._outages.values() for each in own]

    def known_since(self, of_queues: bool) -> int | None:
        """Return since when its whole size, or the sizes of its queues, have been seen."""
        seen = (own for queue, own in self.sizes.items() if bool(queue) == of_queues)
        return min((each.since for own in seen for each in own), default=None)

    def available(self, queue: str, period: Period) -> Available:
        """Return its size over the period, less the hosts that were down."""
        cpus = memory = gpus = 0
        for size in self.sizes.get(queue, ()):
            since, until = max(size.since, period.since), min(size.until, period.until)
            for each in (size, *self._outages.get(size.host, ())) if since < until else ():
                if (time := min(each.until, until) - max(each.since, since)) > 0:
                    amounts, time = size if size.host else each, -time if each.is_down else time
                    cpus += amounts.cpus * time
                    memory += amounts.memory * time
                    gpus += amounts.gpus * time
        return Available(cpus / SECOND, memory / GIB / SECOND, gpus / SECOND)
