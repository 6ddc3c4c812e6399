"""What ran inside a job: its steps, their tasks, and its programs.

Records store these fields by name. `cputally finish` uses them, so they avoid pydantic.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any, Self

from cputally.model.outcome import MOST_TELLING_FIRST, Outcome

OTHER = "(other)"
# The most that a run, or an attempt, lists. What the others used is in the entry OTHER.
MAX_STEPS = 50
MAX_TASKS = 512  # of all its steps together
MAX_PROGRAMS = 20
# Slurm makes these itself, and they last as long as the job.
STANDING_STEPS = ("batch", "extern", "interactive")


class _Part:
    __slots__: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Self | Mapping[str, Any]) -> Self:
        """Return it as this type, whether it is one already or is its JSON."""
        if not isinstance(given, Mapping):
            return given
        known = {name: given[name] for name in cls.__slots__ if name in given}
        if "tasks" in known:
            known["tasks"] = tuple(map(Task.of, known["tasks"]))
        return cls(**known)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload,no-any-return]


@dataclass(frozen=True, slots=True)
class Task(_Part):
    """One of the processes that a step started, with all that it ran."""

    id: int  # its rank, which no other host has
    cput: float


@dataclass(frozen=True, slots=True)
class Step(_Part):
    """One `srun`, or the batch script itself. None is unknown."""

    id: str  # as after the dot in sacct: 0, 1, batch, extern. Or OTHER
    name: str  # the scheduler's; its id if that is not known
    cput: float | None = None
    walltime: float | None = None
    memory_needed_bytes: int | None = None
    outcome: Outcome | None = None
    exit_status: int | None = None
    ncpus: float | None = None
    task_count: int | None = None
    tasks: tuple[Task, ...] = ()  # those that a node measured
    exact: bool | None = None  # a node read it after its last task ended; None until it ends
    count: int = 1  # how many steps OTHER stands for


@dataclass(frozen=True, slots=True)
class Program(_Part):
    """All the processes of one name. The name is the user's text, and private. Times are seconds.

    Every figure but `cput` is from samples, and so a lower bound.
    """

    name: str
    cput: float = 0.0
    children_cput: float = 0.0  # the part of cput that went to children too short to be seen
    memory_resident_peak_bytes: int | None = None  # a page counts for each process that shares it
    processes: int = 0  # these two are the most at one time
    threads: int = 0
    syscall_bytes: int = 0  # read and written
    serial_seconds: float = 0.0  # it was the job's busiest, and the job used about one CPU
    pinned_seconds: float = 0.0  # its busy threads were bound to too few of the job's CPUs:
    pinned_threads: int = 0  # this many threads,
    pinned_cpus: int = 0  # to this many CPUs


def check_parts(parts: Sequence[Step | Task | Program]) -> Sequence[Step | Task | Program]:
    """Return them. Raises ValueError for a figure that no job can have."""
    for part in parts:
        for name in part.__slots__:
            if isinstance(value := getattr(part, name), tuple):
                check_parts(value)
            elif isinstance(value, (int, float)) and not 0 <= value < 1 << 63:  # nor is NaN
                raise ValueError(f"a {name} is negative, or too large to be real")
    return parts


def fewest_steps(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Return the steps in Slurm's order, within MAX_STEPS and MAX_TASKS. No cput is lost."""
    steps = sorted(steps, key=_worth, reverse=True)
    kept = [step for step in steps if step.id != OTHER][:MAX_STEPS]
    room = MAX_TASKS
    for place, step in enumerate(kept):
        if len(step.tasks) > room:
            kept[place] = replace(step, tasks=())
        else:
            room -= len(step.tasks)
    rest = steps[len(kept) :]
    kept.sort(key=_in_slurms_order)
    if rest:
        cput, count = _sum(step.cput for step in rest), sum(step.count for step in rest)
        kept.append(Step(OTHER, OTHER, cput, count=count))
    return tuple(kept)


def _worth(step: Step) -> tuple[bool, bool, bool, float, float]:
    has_failed = step.outcome not in ("completed", None)
    is_standing = step.id in STANDING_STEPS
    return step.id != OTHER, is_standing, has_failed, step.cput or 0, step.walltime or 0


def _in_slurms_order(step: Step) -> tuple[bool, int, str]:
    is_numbered = step.id not in STANDING_STEPS
    return is_numbered, len(step.id) if is_numbered else 0, step.id


def add_up_steps(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Return the steps of an attempt, from those of all its runs."""
    shares: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        shares[step.id].append(step)
    return fewest_steps(map(_one_step, shares.values()))


def _one_step(shares: Sequence[Step]) -> Step:
    outcomes, exact = {share.outcome for share in shares}, [share.exact for share in shares]
    return replace(
        shares[0],
        cput=_sum(share.cput for share in shares),
        walltime=max((each.walltime for each in shares if each.walltime is not None), default=None),
        memory_needed_bytes=_sum(share.memory_needed_bytes for share in shares),
        outcome=next((each for each in MOST_TELLING_FIRST if each in outcomes), None),
        task_count=_sum(share.task_count for share in shares),
        tasks=tuple(sorted((task for each in shares for task in each.tasks), key=attrgetter("id"))),
        exact=None if None in exact else all(exact),
        count=max(share.count for share in shares),
    )


def join_steps(measured: Sequence[Step], recorded: Sequence[Step]) -> tuple[Step, ...]:
    """Return the steps that nodes measured, with what only the scheduler's record knows."""
    if not measured:
        return tuple(recorded)
    by_id = {step.id: step for step in recorded if step.id != OTHER}
    joined = [_with_record(step, by_id.pop(step.id, None)) for step in measured]
    if measured[-1].id == OTHER:  # which has the time of those that are left
        return fewest_steps([*joined, *(replace(s, cput=None, count=0) for s in by_id.values())])
    return fewest_steps([*joined, *by_id.values()])


def _with_record(step: Step, record: Step | None) -> Step:
    if not record:
        return step
    return replace(
        record,
        cput=step.cput if step.exact else max(step.cput or 0, record.cput or 0),
        walltime=record.walltime if step.walltime is None else step.walltime,
        memory_needed_bytes=step.memory_needed_bytes or record.memory_needed_bytes,
        task_count=record.task_count or step.task_count,
        tasks=step.tasks,
        exact=step.exact,
    )


def largest_programs(programs: Iterable[Program], cput: float) -> tuple[Program, ...]:
    """Return the largest first, and last OTHER, with which they add up to `cput`."""
    named = (program for program in programs if program.name != OTHER)
    kept = sorted(named, key=lambda program: (-program.cput, program.name))[:MAX_PROGRAMS]
    # /proc and the cgroup count in different steps, so the programs may be a little ahead.
    total = sum(program.cput for program in kept)
    scale = cput / total if total > cput else 1
    for place, program in enumerate(kept):
        own, children = (int(t * scale * 1e6) / 1e6 for t in (program.cput, program.children_cput))
        kept[place] = replace(program, cput=own, children_cput=children)
    rest = cput - sum(program.cput for program in kept)
    return (*kept, Program(OTHER, max(round(rest, 6), 0.0)))


def add_up_programs(programs: Iterable[Program], cput: float) -> tuple[Program, ...]:
    """Return the programs of several runs, whose cput together is given."""
    shares: dict[str, list[Program]] = defaultdict(list)
    for program in programs:
        shares[program.name].append(program)
    return largest_programs(map(_one_program, shares.values()), cput) if shares else ()


def _one_program(shares: Sequence[Program]) -> Program:
    """Add up its counters. The other figures are those of the run in which each was highest."""
    peaks = (share.memory_resident_peak_bytes for share in shares)
    return replace(
        max(shares, key=lambda share: share.pinned_seconds),
        cput=sum(share.cput for share in shares),
        children_cput=sum(share.children_cput for share in shares),
        syscall_bytes=sum(share.syscall_bytes for share in shares),
        memory_resident_peak_bytes=max(filter(None, peaks), default=None),
        processes=max(share.processes for share in shares),
        threads=max(share.threads for share in shares),
        serial_seconds=max(share.serial_seconds for share in shares),
    )


def _sum(values: Iterable[float | None]) -> Any:
    known = [value for value in values if value is not None]
    return round(sum(known), 6) if known else None
