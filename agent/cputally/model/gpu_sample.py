"""What one poll says of a host's GPUs, from any maker, and which of them a scheduler means."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

# What a scheduler's number counts: see `find_gpus`.
Numbering = Literal["auto", "index", "minor"] | tuple[str, ...]


class GpuProcess(NamedTuple):
    pid: int
    memory: int | None
    work: float | None  # in the latest interval, to be weighed against other processes'


class GpuSample(NamedTuple):
    """A GPU or a MIG instance. None is what it could not tell."""

    uuid: str
    position: int | None = None  # in PCI order. None for a MIG instance
    minor: int | None = None  # of its device file
    model: str | None = None
    is_partitioned: bool = False  # as by MIG, so jobs hold its instances and never itself
    utilization: float | None = None  # in the latest interval, from 0 to 1
    memory: int | None = None
    joules: float | None = None  # a counter, which starts again when the driver does
    watts: float | None = None
    processes: tuple[GpuProcess, ...] | None = None
    problem: str | None = None


def find_gpus(names: Sequence[str], gpus: Sequence[GpuSample], numbering: Numbering) -> list[str]:
    """The UUIDs of those registered GPUs that can be told for certain.

    Slurm numbers GPUs in PCI order if it detects them itself, and otherwise in the order of their
    device files. With "auto", numbers count only if both orders give the same set of GPUs.
    """
    present = {gpu.uuid for gpu in gpus}
    numbers = {int(name) for name in names if name.isascii() and name.isdecimal()}
    orders = _orders(gpus, numbering) if numbers else []
    readings = {frozenset(order[n] for n in numbers if n < len(order)) for order in orders}
    numbered = sorted(*readings) if len(readings) == 1 else []
    return [uuid for uuid in dict.fromkeys([*names, *numbered]) if uuid in present]


def numbers_are_clear(gpus: Sequence[GpuSample], numbering: Numbering) -> bool:
    return len({tuple(order) for order in _orders(gpus, numbering)}) == 1


def _orders(gpus: Sequence[GpuSample], numbering: Numbering) -> list[Sequence[str]]:
    if isinstance(numbering, tuple):
        return [numbering]
    # Each MIG instance takes a number, and a GPU that did not answer leaves a hole in the order.
    if any(gpu.is_partitioned or gpu.minor is None for gpu in gpus):
        return []
    keys = {"auto": ("position", "minor"), "index": ("position",), "minor": ("minor",)}[numbering]
    return [[gpu.uuid for gpu in sorted(gpus, key=attrgetter(key))] for key in keys]
