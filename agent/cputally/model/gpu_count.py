"""How many GPUs a job holds."""

import re
from collections.abc import Sequence


def count_gpus(gpus: Sequence[str], exec_vnode: str | None) -> int:
    """OpenPBS says how many, but not which."""
    if gpus or not exec_vnode:
        return len(gpus)
    return sum(map(int, re.findall(r":ngpus=(\d{1,6})", exec_vnode)))
