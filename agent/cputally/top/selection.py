"""Which jobs are listed, and in what order."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cputally.model.run import Run
from cputally.top import figures


class Order(NamedTuple):
    key: Callable[[Run], Any]  # None is unknown, and goes last either way
    largest_first: bool = True


def _natural(text: str) -> list[tuple[int, str]]:
    """Job 9 comes before job 10."""
    return [(len(digits), digits + rest) for digits, rest in re.findall(r"([0-9]*)([^0-9]*)", text)]


ORDERS = {
    "used": Order(figures.usage),
    "request": Order(figures.share_of_request),
    "memory": Order(lambda job: job.memory_bytes),
    "verdict": Order(lambda job: len(figures.verdicts(job))),
    "ncpus": Order(lambda job: job.ncpus),
    "walltime": Order(lambda job: job.walltime),
    "jobid": Order(lambda job: _natural(job.jobid), largest_first=False),
    "user": Order(lambda job: job.user, largest_first=False),
}


@dataclass
class Selection:
    order: str = "used"
    reversed: bool = False
    words: str = ""

    @property
    def descending(self) -> bool:
        return ORDERS[self.order].largest_first != self.reversed

    def next_order(self) -> None:
        names = list(ORDERS)
        self.order, self.reversed = names[(names.index(self.order) + 1) % len(names)], False

    def apply(self, runs: Iterable[Run]) -> list[Run]:
        words, key = self.words.casefold().split(), ORDERS[self.order].key
        chosen = [run for run in runs if not words or _has_all(run, words)]
        chosen.sort(key=lambda run: (_natural(run.jobid), run.run))
        known = [run for run in chosen if key(run) is not None]
        known.sort(key=key, reverse=self.descending)
        return known + [run for run in chosen if key(run) is None]


def _has_all(run: Run, words: list[str]) -> bool:
    fields = run.jobid, run.user, run.name, run.account, run.queue, run.scheduler, run.state
    text = " ".join([*filter(None, fields), *figures.verdicts(run), *figures.remarks(run)])
    return all(word in text.casefold() for word in words)
