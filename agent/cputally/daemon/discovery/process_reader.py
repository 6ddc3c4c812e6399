"""Reads one job's processes from /proc. Any such read can hang, so worker threads call this.

Of a command line, only a script's base name ever leaves here.
"""

import itertools
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from mmap import PAGESIZE
from typing import NamedTuple

from cputally.host import cgroupfs
from cputally.host.cgroupfs import read_small
from cputally.model.program_tally import SHORTEST_RATE, Glimpse, Look, Pinning, Process
from cputally.model.steps import OTHER
from cputally.util.text import decode

MAX_PROCESSES = 4096
MAX_CGROUPS = 2048
MAX_THREADS = 1024
MAX_NAME = 64
BUSY = 0.05  # CPUs
MUCH_IO = 16 << 20
STUCK_AFTER = 2.0
TICKS = os.sysconf("SC_CLK_TCK")
_IO = re.compile(rb"rchar: (\d+)\nwchar: (\d+)")
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|julia|node|java|R|bash|dash|sh|zsh|t?csh)[\d.]*")
# Only flags that take no value may come first: anything else could make an argument of it.
_SCRIPT = re.compile(
    rb"[^\0]*\0(?:(?:-[uOBSxw]+|-jar|-[XD][^\0]+|--no-[a-z]+|--slave)\0)*(?:--file=)?"
    rb"(?!-)(?:[^\0]*/)?([^\0/]+\.(?:py|pl|rb|jl|js|jar|[Rr]|[a-z]{0,2}sh))\0"
)


class Request(NamedTuple):
    known: Mapping[int, Process]
    began: float  # the monotonic time at which the run's walltime was 0
    cput: float
    is_thorough: bool  # list the cgroups even if the known processes explain the job's CPU time
    pinning_below: float  # look for threads that are bound to fewer CPUs than this
    also: Sequence[int] = ()  # processes that have ended, and so are in no list


class ProcessReader:
    __slots__ = ("_inode", "_path", "_proc", "_reading", "_unexplained")

    def __init__(self, path: str, inode: int, proc: str = "/proc") -> None:
        self._path, self._inode, self._proc = path, inode, proc
        self._reading: dict[int, float] = {}  # since when each pid is being read
        self._unexplained = 0.0  # the job's CPU time that its processes lacked when last listed

    def stuck_reads(self) -> int:
        """Return how many threads are stuck. Later reads leave out their processes."""
        long_ago = time.monotonic() - STUCK_AFTER
        return sum(since < long_ago for since in self._reading.copy().values())

    def look(self, request: Request) -> Look:
        known, began = request.known, request.began
        # Parents come first. So a child's time is never seen twice: alive, and then in its parent.
        read = (self._read(pid, known[pid], began) for pid in known)
        found = {each.pid: each for each in read if each and each.is_same(known[each.pid])}
        io_stalled = None
        with suppress(OSError):
            job = cgroupfs.open_cgroup(self._path, self._inode)
            try:
                gap = abs(request.cput - _cpu_time(found.values()) - self._unexplained)
                if request.is_thorough or len(found) < len(known) or gap > (len(found) + 2) / 50:
                    found = self._listed(job, found, request)
                    self._unexplained = request.cput - _cpu_time(found.values())
                io_stalled = _stalled(read_small("io.pressure", job))
            finally:
                os.close(job)
        busy = [p for p in found.values() if p.pid not in known or p.own > known[p.pid].own]
        pinning = self._pinning(busy, request.pinning_below) if request.pinning_below else None
        processes = sorted(found.values(), key=lambda process: (process.started, process.pid))
        return Look(time.monotonic() - began, processes, io_stalled, pinning)

    def glance(self, busy: Iterable[Process], glimpses: dict[int, Glimpse], began: float) -> bool:
        """Read these processes into `glimpses`. Return whether one has ended, or has a new name."""
        has_changed = False
        for known in busy:
            last, changed_at = glimpses.get(known.pid) or Glimpse(known)
            if changed_at is None:
                with_io = (known.read or 0) + (known.written or 0) > MUCH_IO
                now = self._read(known.pid, known, began, with_io)
                if now and now.is_same(known) and now.command == known.command:
                    glimpses[known.pid] = Glimpse(now)
                else:
                    glimpses[known.pid] = Glimpse(last, time.monotonic() - began)
                    has_changed = True
        return has_changed

    def _listed(self, job: int, found: dict[int, Process], request: Request) -> dict[int, Process]:
        """Return the known processes that are still the job's, and as many new ones as fit."""
        cgroups = cgroupfs.subtree(job, ".", MAX_CGROUPS)
        pids = {pid for path in cgroups for pid in cgroupfs.member_pids(job, path)}
        pids.update(request.also)
        kept = {pid: each for pid, each in found.items() if pid in pids or each.state == "Z"}
        for pid in sorted(pids - kept.keys())[: MAX_PROCESSES - len(kept)]:
            if process := self._read(pid, None, request.began):
                kept[pid] = process
        return kept

    def _read(
        self, pid: int, known: Process | None, began: float, with_io: bool = True
    ) -> Process | None:
        if pid in self._reading:
            return known and copy(known)
        now = self._reading[pid] = time.monotonic()
        try:
            process = _parse_stat(pid, read_small(f"{self._proc}/{pid}/stat"), now - began)
            if not process:
                return None
            if with_io and (io := _IO.match(read_small(f"{self._proc}/{pid}/io"))):
                process.read, process.written = int(io[1]), int(io[2])
            if known and known.command == process.command:
                process.name = known.name
            else:
                process.name = self._name(process)
            if not known:
                _rate_over_its_life(process)
            return process
        finally:
            del self._reading[pid]

    def _name(self, process: Process) -> str:
        # A command line is in the process's memory, so this is the read that is likeliest to hang.
        if _INTERPRETER.fullmatch(process.command) and len(self._reading) == 1:
            command_line = read_small(f"{self._proc}/{process.pid}/cmdline")
            if script := _SCRIPT.match(command_line):
                return decode(script[1])[:MAX_NAME]
        return "other" if process.command == OTHER else process.command

    def _pinning(self, busy: Sequence[Process], job_cpus: float) -> Pinning | None:
        """Return the threads that queue for a few of the job's CPUs, to which they are bound."""
        if sum(process.threads for process in busy) < 2 or self._reading:
            return None
        queues: dict[frozenset[int], list[str]] = defaultdict(list)
        for process, thread in itertools.islice(self._threads(busy), MAX_THREADS):
            with suppress(OSError):
                cpus = frozenset(os.sched_getaffinity(thread))
                if len(cpus) < job_cpus and self._is_runnable(process.pid, thread):
                    queues[cpus].append(process.name)
        crowded = {cpus: names for cpus, names in queues.items() if len(names) >= 2 * len(cpus)}
        if not (names := Counter(itertools.chain(*crowded.values()))):
            return None
        return Pinning(names.most_common(1)[0][0], names.total(), len(set().union(*crowded)))

    def _threads(self, processes: Iterable[Process]) -> Iterator[tuple[Process, int]]:
        for process in processes:
            if process.threads == 1:
                yield process, process.pid
                continue
            with suppress(OSError), os.scandir(f"{self._proc}/{process.pid}/task") as threads:
                yield from ((process, int(thread.name)) for thread in threads)

    def _is_runnable(self, pid: int, thread: int) -> bool:
        self._reading[pid] = time.monotonic()
        try:
            stat = read_small(f"{self._proc}/{pid}/task/{thread}/stat")
        finally:
            self._reading.pop(pid, None)
        return stat.rpartition(b") ")[2].startswith(b"R")


def _parse_stat(pid: int, stat: bytes, at: float) -> Process | None:
    # The command's name, in brackets, may hold anything.
    head, _, rest = stat.rpartition(b") ")
    fields = rest.split(None, 22)
    if len(fields) < 23 or fields[0] == b"X":  # X: its parent is taking its time over
        return None
    command = head.partition(b"(")[2].decode("utf-8", "backslashreplace")
    return Process(
        pid=pid,
        started=int(fields[19]),
        parent=int(fields[1]),
        command=command,
        name=command,
        at=at,
        own=(int(fields[11]) + int(fields[12])) / TICKS,
        children=(int(fields[13]) + int(fields[14])) / TICKS,
        threads=int(fields[17]),
        resident=int(fields[21]) * PAGESIZE,
        state=chr(fields[0][0]),
    )


def _rate_over_its_life(process: Process) -> None:
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - process.started / TICKS
    process.children_cpus = process.children / max(age, SHORTEST_RATE)
    process.cpus = process.own / max(age, SHORTEST_RATE) + process.children_cpus
    if age < SHORTEST_RATE:  # too young to tell, so worth watching
        process.cpus = max(process.cpus, BUSY)


def _cpu_time(processes: Iterable[Process]) -> float:
    return sum(process.own + process.children for process in processes)


def _stalled(pressure: bytes) -> float | None:
    total = pressure.partition(b"\n")[0].rpartition(b"total=")[2]
    return int(total) / 1e6 if total.isdigit() else None
