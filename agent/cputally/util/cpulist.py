"""The kernel's CPU lists, such as `0-3,8`."""

import itertools
import re
from collections.abc import Iterable
from functools import lru_cache

from cputally.util.units import MAX_NCPUS

_RANGE = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)


@lru_cache(maxsize=256)
def parse_cpu_list(text: str) -> frozenset[int]:
    """Empty if the list is empty or malformed: either way it says nothing of the job."""
    mask = 0
    for part in text.strip().split(","):
        if not (match := _RANGE.fullmatch(part)):
            return frozenset()
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < MAX_NCPUS:
            return frozenset()
        mask |= (2 << last) - (1 << first)
    return frozenset(cpu for cpu, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")


def format_cpu_list(cpus: Iterable[int]) -> str:
    parts = []
    for _, pairs in itertools.groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]):
        run = [cpu for _, cpu in pairs]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(parts)
