"""Adds up a run's CPU time and I/O by program name, from looks at its processes.

When a process waits for a child, the kernel adds the child's CPU time and I/O to its own. So what
a parent gains, less what its children were seen to use, is their last moments, and then the
children that were never seen. Times are seconds, and moments are the run's walltime.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

from cputally.model.steps import MAX_PROGRAMS, Program, largest_programs

MAX_NAMES = 256  # beyond these, the smallest are forgotten
SAVED_NAMES = 2 * MAX_PROGRAMS
SAVED_PROCESSES = 64
SHORTEST_RATE = 0.1  # /proc counts in hundredths, so a rate over less time than this is noise
# CPU time that nothing else explains goes to those that were running, up to this times their rate.
SPEED_UP = 1.5
ONE_CPU = (0.5, 1.1)


@dataclass(slots=True)
class Process:
    """One read of a process. Checkpoints store these fields by name."""

    pid: int
    started: int  # in ticks since boot. With the pid, it is the process's identity
    parent: int
    command: str  # the kernel's name for it
    name: str  # that, or its script's
    at: float
    own: float = 0.0
    children: float = 0.0  # CPU time of the children that it has waited for
    read: int | None = None  # these two include those children. None: /proc does not tell
    written: int | None = None
    threads: int = 0
    resident: int = 0
    state: str = ""
    cpus: float = 0.0  # lately, with its unseen children
    children_cpus: float = 0.0

    def is_same(self, other: "Process | None") -> bool:
        return other is not None and other.started == self.started


class Glimpse(NamedTuple):
    """A process as it was last read between two looks."""

    process: Process
    changed_at: float | None = None  # when it was first found to be gone, or another program


class Pinning(NamedTuple):
    name: str
    threads: int
    cpus: int


class Look(NamedTuple):
    at: float
    processes: Sequence[Process] = ()
    io_stalled: float | None = None  # the kernel's count for the whole cgroup
    pinning: Pinning | None = None


@dataclass(frozen=True, slots=True)
class ProgramUse:
    """A tally as of its latest look. Checkpoints store these fields by name."""

    at: float = 0.0
    cput: float = 0.0  # the whole run's
    named: float = 0.0  # the part of that which was put down to some program
    programs: tuple[Program, ...] = ()
    cpus: dict[str, float] = field(default_factory=dict)  # of those that were running
    processes: tuple[Process, ...] = ()  # the largest
    newest: int = -1  # the start of the newest process that is not among those
    read: int | None = None
    written: int | None = None
    io_stalled: float | None = None
    io_blocked: float = 0.0  # by samples, which also see waits that the kernel does not count

    @property
    def io_waiting(self) -> float | None:
        return round(max(self.io_stalled or 0.0, self.io_blocked), 6) if self.at else None

    def programs_at(self, walltime: float, cput: float) -> tuple[Program, ...]:
        """Return the programs. What was used since the look goes to those that were running."""
        programs: Iterable[Program] = self.programs
        if cpus := sum(self.cpus.values()):
            seconds = max(min((cput - self.cput) / cpus, SPEED_UP * (walltime - self.at)), 0)
            programs = (_grown(each, self.cpus.get(each.name, 0) * seconds) for each in programs)
        return largest_programs(programs, cput)

    def to_blame(self, rule: str) -> str | None:
        """Return the name of the largest program for the rule on memory, and else the busiest."""

        def blame(program: Program) -> tuple[float, float]:
            if rule == "mem":
                return program.memory_resident_peak_bytes or 0, program.cput
            return 0 if rule == "cput" else self.cpus.get(program.name, 0), program.cput

        return max(self.programs, key=blame).name if self.programs else None


def _grown(program: Program, seconds: float) -> Program:
    if not (seconds and program.cput):
        return program
    children = program.children_cput * (1 + seconds / program.cput)
    return replace(program, cput=program.cput + seconds, children_cput=children)


@dataclass(slots=True)
class _Tail:
    """The most CPU time that an ended process is thought to have used after it was last read."""

    process: Process
    seconds: float


@dataclass(slots=True)
class _Estate:
    """What a process's ended children were seen to use, and so must not be counted again."""

    cput: float = 0.0
    read: int = 0
    written: int = 0
    tails: list[_Tail] = field(default_factory=list)


_NO_ESTATE = _Estate()
_BY_AGE = attrgetter("started", "pid")
_FIELDS = attrgetter(*Program.__slots__)
_NEW_TOTALS = {name: getattr(Program(""), name) for name in Program.__slots__}


class ProgramTally:
    __slots__ = (
        "_counted_before",
        "_credited",
        "_read",
        "_totals",
        "_written",
        "processes",
        "saw_children",
        "use",
    )

    def __init__(self, saved: ProgramUse | None = None) -> None:
        use = self.use = saved or ProgramUse()
        self.processes = {process.pid: process for process in use.processes}
        self._totals: dict[str, dict[str, Any]] = {}  # between looks, only those not in `use`
        self.saw_children = False  # in the latest look, some process had waited for one
        self._counted_before = use.newest
        self._read, self._written = use.read, use.written
        self._credited: dict[str, float] = defaultdict(float)  # in the look that is being added

    def add(self, look: Look, glimpses: Mapping[int, Glimpse], cput: float) -> ProgramUse:
        """Take in a look, whose processes become the tally's. `cput` was read after it."""
        earlier, self._credited, self.saw_children = self.use, defaultdict(float), False
        for program in earlier.programs:
            self._totals[program.name] = dict(zip(Program.__slots__, _FIELDS(program), strict=True))
        tails, newcomers = self._follow_processes(look, glimpses)
        # A process that was moved into the job brings CPU time that is not the job's.
        room = cput - earlier.named - sum(self._credited.values())
        if brought := sum(own + children for _, own, children in newcomers):
            share = min(max(room, 0) / brought, 1)
            for name, own, children in newcomers:
                self._credit(name, own * share, children * share)
        # Nobody in the job waited for these, so only the cgroup's counter has their last moments.
        self._pay(tails, cput - earlier.cput - sum(self._credited.values()), SPEED_UP)
        self._counted_before = -1

        seconds = max(look.at - earlier.at, 0)
        cpus = (cput - earlier.cput) / seconds if seconds else 0
        self._note_patterns(look, seconds, cpus)
        is_blocked = any(process.state == "D" for process in look.processes)
        running = self._note_peaks(look.processes)
        programs, saved, newest = self._largest_programs(running), *self._largest_processes()
        self.use = ProgramUse(
            at=look.at,
            cput=cput,
            named=earlier.named + sum(self._credited.values()),
            programs=programs,
            cpus={each.name: running[each.name] for each in programs if running.get(each.name)},
            processes=saved,
            newest=newest,
            read=self._read,
            written=self._written,
            io_stalled=look.io_stalled or earlier.io_stalled,
            io_blocked=earlier.io_blocked + (seconds * max(1 - cpus, 0) if is_blocked else 0),
        )
        self._credited.clear()
        return self.use

    def _follow_processes(
        self, look: Look, glimpses: Mapping[int, Glimpse]
    ) -> tuple[list[_Tail], list[tuple[str, float, float]]]:
        """Credit the known processes. Return the tails that are left, and what new ones used."""
        known, alive = self.processes, {process.pid: process for process in look.processes}
        self.processes = alive
        ended = [each for each in known.values() if not each.is_same(alive.get(each.pid))]
        estates: dict[int, _Estate] = {}
        tails, newcomers = [], []
        for process in sorted([*alive.values(), *ended], key=_BY_AGE, reverse=True):
            before, estate = known.get(process.pid), estates.pop(process.pid, _NO_ESTATE)
            if not (before and before.is_same(process)):
                if process.started > self._counted_before:
                    self._credit_io(process.name, process.read, process.written)
                    newcomers.append((process.name, process.own, process.children))
                tails += estate.tails
                continue
            glimpse = glimpses.get(process.pid)
            last, changed_at = glimpse if glimpse and before.is_same(glimpse[0]) else (before, None)
            unseen = (changed_at or look.at) - last.at
            if process is alive.get(process.pid):
                if process.name != before.name and last is not before:
                    before = self._credit_before_exec(before, last, unseen, process)
                self._advance(before, process, estate)
                tails += estate.tails
                continue
            self._advance(before, last := copy(last), estate)
            heir = estates.setdefault(last.parent, _Estate())
            heir.cput += last.own + last.children
            heir.read += last.read or 0
            heir.written += last.written or 0
            heir.tails += estate.tails
            # One that was only caught starting has no rate, and counts as a child never seen.
            if last.own + last.children >= SHORTEST_RATE:
                heir.tails.append(_Tail(last, last.cpus * max(unseen, 0)))
        return tails + [tail for estate in estates.values() for tail in estate.tails], newcomers

    def _credit_before_exec(
        self, before: Process, last: Process, unseen: float, now: Process
    ) -> Process:
        """Credit a process's old name, until halfway through the time in which it changed."""
        own = min(last.own + (before.cpus - before.children_cpus) * unseen / 2, now.own)
        self._credit(before.name, max(own - before.own, 0), 0)
        return replace(before, own=own, at=last.at + unseen / 2)

    def _advance(self, before: Process, now: Process, estate: _Estate) -> None:
        """Credit what a process has used between two reads, and give the later one its rate."""
        own = max(now.own - before.own, 0)
        counted = before.children + estate.cput
        self.saw_children |= now.children > before.children
        children = self._pay(estate.tails, max(now.children - counted, 0))
        self._credit(now.name, own, children)
        read, written = (before.read or 0) + estate.read, (before.written or 0) + estate.written
        if now.read is None or now.written is None:
            now.read, now.written = read, written
        else:
            self._credit_io(now.name, max(now.read - read, 0), max(now.written - written, 0))
        if estate is not _NO_ESTATE:  # it may have been read just before it waited for them
            now.children = max(now.children, counted)
            now.read, now.written = max(now.read, read), max(now.written, written)
        if now.state == "Z" and now.threads < 2:
            now.cpus = now.children_cpus = 0
        elif (seconds := now.at - before.at) >= SHORTEST_RATE:
            now.cpus, now.children_cpus = (own + children) / seconds, children / seconds
        else:
            now.cpus, now.children_cpus = before.cpus, before.children_cpus

    def _pay(self, tails: Sequence[_Tail], seconds: float, most: float = 1.0) -> float:
        """Share CPU time among tails, up to `most` times their size. Return what is left."""
        if seconds <= 0 or not (wanted := sum(tail.seconds for tail in tails)):
            return seconds
        share = min(seconds / wanted, most)
        for tail in tails:
            if paid := tail.seconds * share:
                children = paid * tail.process.children_cpus / tail.process.cpus
                self._credit(tail.process.name, paid - children, children)
                tail.seconds = max(tail.seconds - paid, 0)
        return max(seconds - wanted * share, 0)

    def _totals_of(self, name: str) -> dict[str, Any]:
        if name not in self._totals:
            self._totals[name] = _NEW_TOTALS | {"name": name}
        return self._totals[name]

    def _credit(self, name: str, own: float, children: float) -> None:
        totals = self._totals_of(name)
        totals["cput"] += own + children
        totals["children_cput"] += children
        self._credited[name] += own + children

    def _credit_io(self, name: str, read: int | None, written: int | None) -> None:
        if read is not None and written is not None:
            self._totals_of(name)["syscall_bytes"] += read + written
            self._read, self._written = (self._read or 0) + read, (self._written or 0) + written

    def _note_patterns(self, look: Look, seconds: float, cpus: float) -> None:
        if pinning := look.pinning:
            totals = self._totals_of(pinning.name)
            totals["pinned_seconds"] += seconds
            totals["pinned_threads"], totals["pinned_cpus"] = pinning.threads, pinning.cpus
        elif ONE_CPU[0] <= cpus <= ONE_CPU[1] and self._credited:
            name = max(self._credited, key=self._credited.__getitem__)
            if self._credited[name] > cpus * seconds / 2:
                self._totals_of(name)["serial_seconds"] += seconds

    def _note_peaks(self, processes: Iterable[Process]) -> dict[str, float]:
        """Raise each program's peaks, and return the CPUs that each is using."""
        by_name = defaultdict(list)
        for process in processes:
            by_name[process.name].append(process)
        running = {}
        for name, group in by_name.items():
            totals, resident, threads, cpus = self._totals_of(name), 0, 0, 0.0
            for process in group:
                resident += process.resident
                threads += process.threads
                cpus += process.cpus
            if resident > (totals["memory_resident_peak_bytes"] or 0):
                totals["memory_resident_peak_bytes"] = resident
            totals["processes"] = max(totals["processes"], len(group))
            totals["threads"] = max(totals["threads"], threads)
            running[name] = cpus
        return running

    def _largest_programs(self, running: Mapping[str, float]) -> tuple[Program, ...]:
        kept = list(self._totals.values())
        if len(kept) > SAVED_NAMES:
            # Half a minute at its present rate gives a new program the chance to grow.
            kept.sort(key=lambda each: -each["cput"] - 30 * running.get(each["name"], 0))
        self._totals = {each["name"]: each for each in kept[SAVED_NAMES:MAX_NAMES]}
        return tuple(Program(**each) for each in kept[:SAVED_NAMES])

    def _largest_processes(self) -> tuple[tuple[Process, ...], int]:
        kept = list(self.processes.values())
        if len(kept) <= SAVED_PROCESSES:
            return tuple(kept), -1
        kept.sort(key=lambda process: -process.own - process.children)
        return tuple(kept[:SAVED_PROCESSES]), max(each.started for each in kept[SAVED_PROCESSES:])
