"""Places every job on the vnodes, and remembers the result until a job comes, goes or changes."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from cputally.config.node import Node
from cputally.host.numa import NumaNode
from cputally.model.machine import Machine
from cputally.model.run import Run
from cputally.placement.allotment import Allotment
from cputally.placement.exec_vnode import format_chunk, holds_gpus, parse_exec_vnode
from cputally.placement.view import Amount, Holdings, PlacedBy
from cputally.util.units import whole_if_possible

GPU_RESOURCE = "ngpus"
# Every field that a job's place depends on.
_CLAIM = attrgetter(
    "start",
    "state",
    "ncpus",
    "cpuset",
    "exec_vnode",
    "gpus",
    "memory_asked_for",
)


class Place(NamedTuple):
    position: int  # of its job
    ncpus: Amount
    exec_vnode: str | None
    placed_by: PlacedBy
    holds: Holdings
    has_gpus: bool


Placement = tuple[Allotment, list[Place]]


class Placer:
    """For any thread. Nothing that it returns may be changed."""

    def __init__(self) -> None:
        self._latest: tuple[object, Placement] | None = None

    def place(
        self, machine: Machine, numa: Sequence[NumaNode], settings: Node, runs: Sequence[Run]
    ) -> Placement:
        hardware = [(node.number, node.cpus, node.memory) for node in numa]
        inputs, latest = (machine, hardware, settings, list(map(_CLAIM, runs))), self._latest
        if not latest or latest[0] != inputs:
            allotment = Allotment(machine, numa, settings.ncpus_are_cores)
            latest = self._latest = inputs, (allotment, _place(runs, allotment, settings))
        return latest[1]


def _place(runs: Sequence[Run], allotment: Allotment, settings: Node) -> list[Place]:
    """Jobs whose place is known go first, and the others take what is left."""
    ordered = sorted(
        ((position, run, allotment.placed_by(run)) for position, run in enumerate(runs)),
        key=lambda entry: (entry[2] == "assumed", entry[1].start or 0),
    )
    places = []
    for position, run, placed_by in ordered:
        holds = allotment.take(run, placed_by)
        ncpus = rounded(sum(held.get("ncpus", 0) for held in holds.values()))
        exec_vnode = run.exec_vnode or (format_chunk(holds, ("mem",)) if holds else None)
        if shared := _host_level(run, settings):
            holds[allotment.host] = shared
        places.append(Place(position, ncpus, exec_vnode, placed_by, holds, holds_gpus(run)))
    return places


def _host_level(run: Run, settings: Node) -> dict[str, Amount]:
    held: dict[str, Amount] = {}
    if run.exec_vnode and settings.resources:
        for amounts in parse_exec_vnode(run.exec_vnode).values():
            for name in amounts.keys() & settings.resources.keys():
                held[name] = held.get(name, 0) + amounts[name]
    if run.gpus and GPU_RESOURCE in settings.resources:
        held.setdefault(GPU_RESOURCE, len(run.gpus))
    return held


def rounded(ncpus: Amount) -> Amount:
    return whole_if_possible(round(ncpus, 6))
