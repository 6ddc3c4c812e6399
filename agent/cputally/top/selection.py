"""Which jobs are listed, and in what order."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cputally.model.job import Job
from cputally.top import figures


class Order(NamedTuple):
    key: Callable[[Job], Any]  # None is unknown, and goes last either way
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

    def apply(self, jobs: Iterable[Job]) -> list[Job]:
        words, key = self.words.casefold().split(), ORDERS[self.order].key
        chosen = [job for job in jobs if not words or _has_all(job, words)]
        chosen.sort(key=lambda job: (_natural(job.jobid), job.run))
        known = [job for job in chosen if key(job) is not None]
        known.sort(key=key, reverse=self.descending)
        return known + [job for job in chosen if key(job) is None]


def _has_all(job: Job, words: list[str]) -> bool:
    fields = job.jobid, job.user, job.name, job.account, job.queue, job.scheduler, job.state
    text = " ".join([*filter(None, fields), *figures.verdicts(job), *figures.remarks(job)])
    return all(word in text.casefold() for word in words)
