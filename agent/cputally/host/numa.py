"""Reads the host's NUMA nodes, and how busy its CPUs and memory are."""

import os
from pathlib import Path
from typing import NamedTuple

from cputally.host.facts import read_cpu_list

NODE_DIRECTORY = Path("/sys/devices/system/node")
PROC = Path("/proc")
# user, nice, system, irq and softirq. Guest time is part of user, and stolen time was not used.
BUSY_COLUMNS = (1, 2, 3, 6, 7)


class NumaNode(NamedTuple):
    number: int
    cpus: frozenset[int]
    memory: int
    memory_used: int  # without what the kernel would reclaim


def read_numa_nodes(
    online: frozenset[int], directory: Path = NODE_DIRECTORY, proc: Path = PROC
) -> list[NumaNode]:
    nodes = [
        NumaNode(
            number,
            read_cpu_list(directory / f"node{number}/cpulist") & online,
            *_read_memory(directory / f"node{number}/meminfo"),
        )
        for number in sorted(read_cpu_list(directory / "online"))
    ]
    if not any(node.cpus for node in nodes):  # a kernel built without NUMA
        return [NumaNode(0, online, *_read_memory(proc / "meminfo"))]
    return [node for node in nodes if node.cpus or node.memory]


def _read_memory(meminfo: Path) -> tuple[int, int]:
    rows = (line.split() for line in meminfo.read_text().splitlines())
    sizes = {row[-3]: int(row[-2]) << 10 for row in rows if row[-1:] == ["kB"]}
    spare = ("MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:")
    total = sizes.get("MemTotal:", 0)
    return total, max(total - sum(sizes.get(name, 0) for name in spare), 0)


def read_busy_seconds(proc: Path = PROC) -> dict[int, float]:
    """Each online CPU's time at work since boot."""
    ticks_per_second = os.sysconf("SC_CLK_TCK")
    busy = {}
    with (proc / "stat").open("rb") as lines:
        next(lines)  # the total
        for line in lines:
            if not line.startswith(b"cpu"):
                break
            row = line.split()
            busy[int(row[0][3:])] = sum(int(row[n]) for n in BUSY_COLUMNS) / ticks_per_second
    return busy
