"""A line for each NUMA node: who holds each CPU, and how hard it is used."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from cputally.model.run import Run
from cputally.placement.view import NodeView, Vnode
from cputally.top import figures
from cputally.top.columns import COLOURS
from cputally.top.history import bar
from cputally.util.cpulist import parse_cpu_list
from cputally.util.text import shown
from cputally.util.units import format_number, format_share, format_size

WIDEST_CELL = 4
CHOSEN = "#74c0fc"


class Cell(NamedTuple):
    """Where one cell stands for several CPUs, the highest rank shows."""

    rank: float
    glyph: str
    colour: str


FREE = Cell(0, "·", COLOURS["unknown"])
UNPINNED = Cell(1, "░", COLOURS["unknown"])
CONTESTED = Cell(5, "!", COLOURS["over"])
LEGEND = Text.assemble(
    ("▁▄█", COLOURS["fits"]),
    " use of a pinned job  ",
    (UNPINNED.glyph, UNPINNED.colour),
    " held, not pinned  ",
    (FREE.glyph, FREE.colour),
    " free  ",
    (CONTESTED.glyph, CONTESTED.colour),
    " shared  ",
    ("█", CHOSEN),
    " this job",
)


def cpu_map(node: NodeView, runs: Sequence[Run], chosen: Run | None, width: int) -> Text:
    pinned = _pinned_cells(node, runs, chosen)
    labels = [f"NUMA {vnode.numa:<{len(str(node.vnodes[-1].numa))}} " for vnode in node.vnodes]
    totals = _aligned([_totals(vnode) for vnode in node.vnodes])
    room = max(width - max(map(len, labels), default=0) - max(map(len, totals), default=0), 1)
    most = max((vnode.threads for vnode in node.vnodes), default=0) or 1
    per_cell, cell_width = math.ceil(most / room), max(min(room // most, WIDEST_CELL), 1)
    lines = []
    for vnode, label, total in zip(node.vnodes, labels, totals, strict=True):
        cells, line = _cells(vnode, node, pinned), Text(label)
        for start in range(0, most, per_cell):
            cell = max(cells[start : start + per_cell], default=Cell(0, " ", ""))
            line.append((cell.glyph * max(cell_width - 1, 1)).ljust(cell_width), cell.colour)
        lines.append(line.append(total))
    return Text("\n").join([*lines, LEGEND])


def _pinned_cells(node: NodeView, runs: Sequence[Run], chosen: Run | None) -> dict[int, Cell]:
    running = {(run.scheduler, run.jobid, run.run): run for run in runs if run.state == "running"}
    cells: dict[int, Cell] = {}
    for placed in node.jobs or ():
        run = running.get((placed.scheduler, placed.jobid, placed.run))
        if not run or placed.placed_by != "cpuset":
            continue
        share = min(figures.share_of_request(run) or 0, 1)
        cell = Cell(2 + share, bar(share), COLOURS[figures.fit(run)])
        if chosen and run.key == chosen.key:
            cell = Cell(4, cell.glyph, CHOSEN)
        for cpu in parse_cpu_list(run.cpuset or ""):
            cells[cpu] = CONTESTED if cpu in cells else cell
    return cells


def _cells(vnode: Vnode, node: NodeView, pinned: Mapping[int, Cell]) -> list[Cell]:
    """Jobs without CPUs of their own are drawn on the first CPUs that nobody has."""
    loose = (job for job in node.jobs or () if job.placed_by != "cpuset")
    held = sum(job.holds.get(vnode.name, {}).get("ncpus", 0) for job in loose)
    left = math.ceil(held * vnode.threads / (vnode.ncpus or 1))
    cells = []
    for cpu in sorted(parse_cpu_list(vnode.cpuset)):
        cells.append(pinned.get(cpu, UNPINNED if left > 0 else FREE))
        left -= cpu not in pinned
    return cells


def _totals(vnode: Vnode) -> list[str]:
    return [
        f"{shown(vnode.ncpus_assigned, format_number) or '-'}/{vnode.ncpus} held",
        f"{shown(vnode.used_cpus, '{:.1f}'.format) or '-'} busy",
        f"{format_share(vnode.mem_used_bytes / (vnode.mem_bytes or 1))} of",
        format_size(vnode.mem_bytes),
    ]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [" {}  {}  {} {}".format(*map(str.rjust, row, widths)) for row in rows]
