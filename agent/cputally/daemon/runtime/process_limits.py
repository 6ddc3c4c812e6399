"""What the agent's process may use."""

import gc
import resource
from collections.abc import Container
from typing import NamedTuple

MOST_FILES = 1 << 20
OWN_FILES = 128  # the ledger, look-ups, pidfds and the like


class Descriptors(NamedTuple):
    limit: int
    for_jobs: int  # how many jobs there is room for
    for_connections: int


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
    return Descriptors(limit, (limit - own - connections) // per_job, connections)


def tune_gc() -> None:
    """A scrape makes many objects and no cycles, so looking for cycles in them is waste."""
    gc.freeze()
    gc.set_threshold(50_000)
