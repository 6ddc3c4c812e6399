"""Run numbers: one more than the highest that this host remembers for a job id."""

from collections import OrderedDict
from collections.abc import Callable

JobName = tuple[str, str]  # scheduler and job id
# Closed runs stay in memory too, because the ledger may be behind, failing or off.
CLOSED_REMEMBERED = 2048


class RunNumbers:
    def __init__(self, stored_highest: Callable[[str, str], int], remembered: int) -> None:
        self._stored_highest = stored_highest
        self._remembered = max(remembered, CLOSED_REMEMBERED)
        self._live: dict[JobName, list[int]] = {}
        self._closed: OrderedDict[JobName, int] = OrderedDict()

    def take(self, name: JobName) -> int:
        known = (*self._live.get(name, ()), self._closed.get(name, 0), self._stored_highest(*name))
        self.hold(name, max(known) + 1)
        return max(known) + 1

    def hold(self, name: JobName, number: int) -> None:
        self._live.setdefault(name, []).append(number)

    def release(self, name: JobName, number: int) -> None:
        self._live[name].remove(number)
        if not self._live[name]:
            del self._live[name]
        self._closed[name] = max(number, self._closed.pop(name, 0))
        if len(self._closed) > self._remembered:
            self._closed.popitem(last=False)
