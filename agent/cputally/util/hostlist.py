"""Lists of hosts with ranges, as Slurm writes them."""

import itertools
import re
from collections.abc import Iterator

MAX_NODES = 100_000
_RANGES = re.compile(r"\[(\d[\d,-]*)\]", re.ASCII)
_ENTRY = re.compile(r"(?:[^\s,\[]|\[[^\]\s]*\]|\[)+")


def entries(text: str) -> list[str]:
    """Splits at spaces, and at the commas that are outside brackets."""
    return _ENTRY.findall(text)


def expand(text: str) -> Iterator[str]:
    """n[001-003,7] is n001, n002, n003 and n7."""
    parts, size = _RANGES.split(text), 1
    choices: list[list[str]] = [[part] for part in parts]
    for index in range(1, len(parts), 2):
        choices[index] = []
        for piece in parts[index].split(","):
            match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", piece)
            if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
                raise ValueError(f"{piece[:40]!r} is not a range like 001-200")
            if size * (len(choices[index]) + len(numbers)) > MAX_NODES:
                raise ValueError(f"it names more than {MAX_NODES} nodes")
            choices[index] += (str(number).zfill(len(match[1])) for number in numbers)
        size *= len(choices[index])
    return map("".join, itertools.product(*choices))


def host_names(text: str) -> list[str]:
    every = (name for entry in entries(text) for name in expand(entry))
    if len(names := list(itertools.islice(every, MAX_NODES + 1))) > MAX_NODES:
        raise ValueError(f"it names more than {MAX_NODES} nodes")
    return names
