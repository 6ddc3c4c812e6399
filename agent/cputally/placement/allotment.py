"""Which vnodes each job's CPUs and memory are counted on."""

import math
from collections.abc import Iterable, Mapping, Sequence

from cputally.host.numa import NumaNode
from cputally.model.machine import Machine
from cputally.model.run import Run
from cputally.placement.exec_vnode import parse_exec_vnode
from cputally.placement.view import Amount, Holdings, PlacedBy
from cputally.util.cpulist import parse_cpu_list

Shares = dict[str, Amount]  # by vnode


class Allotment:
    def __init__(self, machine: Machine, numa: Sequence[NumaNode], ncpus_are_cores: bool) -> None:
        self._machine = machine
        self._ncpus_are_cores = ncpus_are_cores
        self.host = machine.host.partition(".")[0]
        self.vnodes = {f"{self.host}[{node.number}]": node for node in numa}
        self.ncpus = {name: self.count(node.cpus) for name, node in self.vnodes.items()}
        self._memory = {name: node.memory for name, node in self.vnodes.items()}
        self.ncpus_left: Shares = dict(self.ncpus)
        self.memory_left: Shares = dict(self._memory)
        self.pinned: set[int] = set()
        self.with_unpinned: set[str] = set()  # vnodes where it is not known which CPUs are held

    def cores(self, cpus: Iterable[int]) -> set[int]:
        return {self._machine.core_of.get(cpu, cpu) for cpu in cpus}

    def count(self, cpus: frozenset[int]) -> int:
        return len(self.cores(cpus) if self._ncpus_are_cores else cpus)

    def unheld(self, cpus: frozenset[int]) -> Iterable[int]:
        if not self._ncpus_are_cores:
            return cpus - self.pinned
        taken = self.cores(self.pinned)
        return (cpu for cpu in cpus if self._machine.core_of.get(cpu, cpu) not in taken)

    def placed_by(self, run: Run) -> PlacedBy:
        # A cpuset larger than the request, even in whole cores, is a pool that jobs share.
        most = math.ceil(run.ncpus or 0) * self._machine.threads_per_core
        if run.cpuset and len(parse_cpu_list(run.cpuset)) <= most:
            return "cpuset"
        named = parse_exec_vnode(run.exec_vnode) if run.exec_vnode else {}
        with_cpus = {vnode for vnode, held in named.items() if held.get("ncpus")}
        return "exec_vnode" if with_cpus and with_cpus <= self.vnodes.keys() else "assumed"

    def take(self, run: Run, placed_by: PlacedBy) -> Holdings:
        """A suspended job's CPUs are free for others. Its memory is not."""
        named = parse_exec_vnode(run.exec_vnode) if run.exec_vnode else {}
        cpus = parse_cpu_list(run.cpuset or "")
        memory: Shares = {}
        ncpus: Shares = {}
        if placed_by == "cpuset":
            ncpus = {name: self.count(cpus & n.cpus) for name, n in self.vnodes.items()}
        elif placed_by == "exec_vnode":
            ncpus, memory = (
                {name: named.get(name, {}).get(resource, 0) for name in self.vnodes}
                for resource in ("ncpus", "mem")
            )
        elif run.ncpus:
            within = [n for n, node in self.vnodes.items() if node.cpus & (cpus or node.cpus)]
            room = {name: self.ncpus_left[name] for name in within or self.vnodes}
            ncpus = _fill(min(run.ncpus, sum(self.ncpus.values())), room)
        if not any(memory.values()):
            memory = self._spread_memory(run, ncpus)

        holds: Holdings = {}
        for name in self.vnodes:
            if ncpus.get(name) and run.state == "running":
                holds[name] = {"ncpus": ncpus[name]}
                self.ncpus_left[name] -= ncpus[name]
            if memory.get(name):
                holds.setdefault(name, {})["mem"] = memory[name]
                self.memory_left[name] -= memory[name]
        if run.state == "running" and placed_by == "cpuset":
            self.pinned |= cpus
        elif run.state == "running":
            self.with_unpinned.update(holds if run.ncpus else self.vnodes)
        return holds

    def _spread_memory(self, run: Run, ncpus: Shares) -> Shares:
        """Puts memory on the vnodes of the job's CPUs first, as the kernel would."""
        wanted = run.memory_asked_for or 0
        if not wanted:
            return {}
        wanted = min(wanted, sum(self._memory.values()))
        total = sum(ncpus.values()) or 1
        near = {
            name: int(min(wanted * ncpus.get(name, 0) // total, max(left, 0)))
            for name, left in self.memory_left.items()
        }
        nearest_first = sorted(near, key=lambda name: -ncpus.get(name, 0))
        room = {name: self.memory_left[name] - near[name] for name in nearest_first}
        far = _fill(wanted - sum(near.values()), room)
        return {name: near[name] + far.get(name, 0) for name in near}


def _fill(amount: Amount, room: Mapping[str, Amount]) -> Shares:
    """One vnode if any has the room, else each in turn. The roomiest takes any excess."""
    if whole := next((name for name, left in room.items() if left >= amount), None):
        return {whole: amount}
    shares = {}
    for name, left in room.items():
        shares[name] = min(amount, max(left, 0))
        amount -= shares[name]
    shares[max(room, key=room.__getitem__)] += amount
    return shares
