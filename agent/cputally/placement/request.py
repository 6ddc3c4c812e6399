"""What a job asks of the nodes: chunks of resources, and how they may be arranged."""

from dataclasses import dataclass, field
from typing import Literal

from cputally.placement.view import Amount

Arrangement = Literal["free", "scatter", "pack"]

_FLAGS = dict.fromkeys("ty1", "true") | dict.fromkeys("fn0", "false")


@dataclass
class Chunk:
    count: int
    amounts: dict[str, Amount] = field(default_factory=lambda: {"ncpus": 1})
    labels: list[tuple[str, str]] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)  # the amounts, as they were given


@dataclass
class Request:
    text: str
    chunks: list[Chunk] = field(default_factory=list)
    sizes: set[str] = field(default_factory=set)  # the resources that it gives in bytes
    arrangement: Arrangement = "free"


def normal_label(value: str) -> str:
    """PBS compares a host's name, and reads a flag, in any case."""
    return _FLAGS.get(value.lower(), value.lower())
