"""What the agent's process may use."""

import gc
import resource
from collections.abc import Container
from typing import NamedTuple

from cputally._fastpath import MOST_FILES_OF_A_JOB

MOST_FILES = 1 << 20
OWN_FILES = 128  # the ledger, look-ups, pidfds and the like
# Under a limit as high as systemd's, this many jobs keep all their files open, which saves CPU
# time. Each open file holds a page of kernel memory, so further jobs do not.
ROOMY_LIMIT, JOBS_KEPT_OPEN = 1 << 17, 256


class Descriptors(NamedTuple):
    limit: int
    for_jobs: int  # how many jobs there is room for
    for_connections: int
    jobs_kept_open: int


def claim_descriptors(max_connections: int, controllers: Container[str]) -> Descriptors:
    """Raises the open-file limit, and shares it out."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = share_descriptors(hard, max_connections, controllers)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors.limit, hard))
    return descriptors


def share_descriptors(hard: int, max_connections: int, controllers: Container[str]) -> Descriptors:
    """So that jobs can never starve a scrape."""
    limit = MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, MOST_FILES)
    own, connections = min(OWN_FILES, limit // 3), min(max_connections, limit // 4)
    per_job = 2 if "memory" in controllers else 1  # cpu.stat and memory.current stay open
    kept_open = JOBS_KEPT_OPEN if limit >= ROOMY_LIMIT else 0
    left = limit - own - connections - kept_open * MOST_FILES_OF_A_JOB
    return Descriptors(limit, left // per_job, connections, kept_open)


def tune_gc() -> None:
    """A scrape makes many objects and no cycles, so looking for cycles in them is waste."""
    gc.freeze()
    gc.set_threshold(50_000)
