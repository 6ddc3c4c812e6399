"""PBS's exec_vnode, such as `(n1[0]:ncpus=16+n1[1]:ncpus=4)`, and the amounts in it."""

import re
from collections.abc import Container
from functools import lru_cache

from cputally.model.gpu_count import count_gpus
from cputally.model.run import Run
from cputally.placement.view import Amount, Holdings
from cputally.util.units import format_kb, format_number, parse_size, whole_if_possible

_AMOUNT = re.compile(r"\d{1,15}(?:\.\d{1,15})?([bw]|[kmgtp](?:i?b|w)?)?", re.ASCII | re.IGNORECASE)
WORD = 8  # bytes


@lru_cache(maxsize=256)
def parse_amount(text: str) -> tuple[Amount, bool] | None:
    """The amount, and whether it is a size. None if the text is no amount."""
    if not (match := _AMOUNT.fullmatch(text)):
        return None
    if text[-1] in "wW":
        return parse_size(f"{text[:-1]}b") * WORD, True
    return (parse_size(text), True) if match[1] else (whole_if_possible(float(text)), False)


def format_amount(amount: Amount, is_size: bool) -> str:
    return format_kb(int(amount)) if is_size else format_number(amount)


def parse_exec_vnode(text: str) -> Holdings:
    holdings: Holdings = {}
    for part in text.split("+"):
        vnode, *pairs = part.strip("() ").split(":")
        for name, _, value in (pair.partition("=") for pair in pairs):
            if amount := parse_amount(value):
                held = holdings.setdefault(vnode, {})
                held[name] = held.get(name, 0) + amount[0]
    return holdings


def holds_gpus(run: Run) -> bool:
    """Such a job's CPUs often wait for its GPUs, and are not wasted."""
    return bool(count_gpus(run.gpus, run.exec_vnode))


def format_chunk(holdings: Holdings, sizes: Container[str]) -> str:
    parts = (
        vnode + "".join(f":{name}={format_amount(n, name in sizes)}" for name, n in held.items())
        for vnode, held in holdings.items()
    )
    return f"({'+'.join(parts)})"
