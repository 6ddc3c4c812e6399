"""Decides which runs are one job, and adds what the scheduler told to what was measured.

The result depends only on the runs, and not on the order in which they arrived.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from cputally.cluster.accounting.amounts import whole
from cputally.cluster.accounting.calendar import DAY, MINUTE, SECOND
from cputally.cluster.accounting.run import HOST_LOCAL, MILLI, Run, lineage_of
from cputally.model.facts import TELLING_FIRST
from cputally.model.job_id import number_of
from cputally.model.multi_host import attempts
from cputally.model.outcome import STARTS_AGAIN, Outcome, decide_outcome

# How long after a run a new one with its id is still the same job.
ALWAYS_THE_SAME = 10 * MINUTE
IF_ITS_END_IS_UNKNOWN = 7 * DAY
IF_IT_WAS_REQUEUED = 90 * DAY
ROUNDING = 2 * SECOND  # a scheduler's dates are whole seconds
# sacct's dates have no zone, so in the hour that autumn repeats they can be an hour off.
FURTHEST_MATCH = 65 * MINUTE

Value = TypeVar("Value")


class JobRow(NamedTuple):
    """A job as lists and totals need it. Its figures are the measured ones, if it has any."""

    id: int
    lineage: str
    cluster: str
    scheduler: str
    jobid: str
    array_id: str | None
    number: str  # what every spelling of its id starts with
    array_number: str | None
    name: str | None
    user: str | None
    account: str | None
    queue: str | None
    state: str
    outcome: Outcome | None
    verdicts: str | None
    start: int
    end: int
    run_count: int
    measured: bool
    is_lower_bound: bool
    is_unregistered: bool
    lacks_hosts: bool
    cput: int
    allocated: int
    used: int
    idle: int
    is_told: bool
    told_cput: int | None
    disagreement: str | None  # with the scheduler's record, as a list of words


@dataclass
class _Start:
    """A start of a job as the scheduler told it, with its runs; or else one run alone."""

    told: Run | None
    runs: list[Run] = field(default_factory=list)

    @property
    def members(self) -> list[Run]:
        return [self.told, *self.runs] if self.told else self.runs


def _owner(runs: Iterable[Run]) -> str | None:
    """A run in which only the scheduler's own processes were seen looks like root's."""
    return next((run.user for run in runs if run.user not in (None, "root")), None)


def _may_be_one(runs: Iterable[Run], others: Iterable[Run]) -> bool:
    return len({_owner(runs), _owner(others)} - {None}) <= 1


def _overlap(one: Run, other: Run) -> int:
    """Negative if they are apart."""
    return min(one.end, other.end) - max(one.start, other.start)


def adopt_tasks(runs: Sequence[Run]) -> Iterator[Run]:
    """Without JobIDRaw, sacct names a task 16_1. Its measured run has both ids."""
    tasks: dict[str, list[Run]] = {}
    for run in runs:
        if run.measured and run.array_id:
            tasks.setdefault(lineage_of(run.cluster, run.scheduler, run.array_id), []).append(run)
    for run in runs:
        for task in () if run.measured else tasks.get(run.lineage, ()):
            if _overlap(run, task) > -FURTHEST_MATCH and _may_be_one([run], [task]):
                run = run._replace(lineage=task.lineage)
        yield run


def _starts(runs: Sequence[Run]) -> list[_Start]:
    told = [_Start(run) for run in runs if not run.measured]
    alone = [run for run in runs if run.measured]
    # First by overlap. Only a start that got no run that way may take one that is merely near.
    for reach in ROUNDING, FURTHEST_MATCH:
        open_starts = [start for start in told if not start.runs]
        rest: list[Run] = []
        for run in alone:
            near = [
                (overlap, index)
                for index, start in enumerate(open_starts)
                if start.told
                and (overlap := _overlap(run, start.told)) >= -reach
                and _may_be_one([run], start.members)
            ]
            (open_starts[max(near)[1]].runs if near else rest).append(run)
        alone = rest
    starts = told + [_Start(None, [run]) for run in alone]
    return sorted(starts, key=lambda start: min((run.start, run.key) for run in start.members))


def _outcome(run: Run, told: Run | None) -> Outcome | None:
    reported = run.reported or (told.reported if told else None)
    return decide_outcome(reported, run.killed_under, run.oom_kills)


@dataclass
class _Chain:
    """The starts of one job, while they are being gathered."""

    starts: list[_Start] = field(default_factory=list)
    owner: str | None = None
    last: Run | None = None  # the run that ends last
    last_outcome: Outcome | None = None

    def takes(self, start: _Start) -> bool:
        assert self.last
        if len({self.owner, _owner(start.members)} - {None}) > 1:
            return False
        wait = ALWAYS_THE_SAME
        if self.last_outcome in STARTS_AGAIN:
            wait = IF_IT_WAS_REQUEUED
        elif not self.last_outcome:
            wait = IF_ITS_END_IS_UNKNOWN
        return min(run.start for run in start.members) <= self.last.end + wait

    def add(self, start: _Start) -> None:
        self.starts.append(start)
        self.owner = self.owner or _owner(start.members)
        for run in start.members:
            if not self.last or run.end >= self.last.end:
                self.last, self.last_outcome = run, _outcome(run, start.told)


def jobs_of(runs: Sequence[Run]) -> list[tuple[JobRow, list[Run]]]:
    """`runs` share a lineage. Each job's id, and its runs' job_id, are left to the caller."""
    if len(runs) == 1:
        (run,) = runs
        return [_assemble([_Start(None, [run]) if run.measured else _Start(run)])]
    chains: list[_Chain] = []
    for start in _starts(sorted(runs, key=lambda run: (run.start, run.key))):
        if not (chain := next((each for each in reversed(chains) if each.takes(start)), None)):
            chains.append(chain := _Chain())
        chain.add(start)
    return [_assemble(chain.starts) for chain in chains]


def _first(values: Iterable[Value | None]) -> Value | None:
    return next(filter(None, values), None)


def _assemble(starts: list[_Start]) -> tuple[JobRow, list[Run]]:
    measured = [run for start in starts for run in start.runs]
    told = [start.told for start in starts if start.told]
    known = measured + told
    account = _first(run.account for run in known)
    registered_cpus = {run.host: run.cpus for run in measured if run.cpus and run.is_registered}
    runs = [run for start in starts for run in _settle(start, registered_cpus, bool(account))]
    own = [run for run in runs if run.measured] or runs
    tries = attempts(own) if len(own) > 1 else [own]
    states, outcomes = ({run.state for run in tries[-1]}, {run.outcome for run in tries[-1]})
    state = next(each for each in ("running", "suspended", "finished") if each in states)
    amounts = [whole(run) for run in own]
    first, array_id = known[0], _first(run.array_id for run in told + measured)
    matched = [start for start in starts if start.told and start.runs]
    disagreement = sorted({word for start in matched for word in _disagreement(start)})
    verdicts = {each for run in measured if run.verdicts for each in run.verdicts.split(",")}
    job = JobRow(
        id=0,
        lineage=first.lineage,
        cluster=first.cluster,
        scheduler=first.scheduler,
        jobid=first.jobid,
        array_id=array_id,
        number=number_of(first.jobid) or first.jobid,
        array_number=number_of(array_id) if array_id else None,
        name=_first(run.name for run in told + measured),
        user=_owner(known) or _first(run.user for run in known),
        account=account,
        queue=_first(run.queue for run in known),
        state=state,
        outcome=_first(o for o in TELLING_FIRST if o in outcomes) if state == "finished" else None,
        verdicts=",".join(sorted(verdicts)) or None,
        start=min(run.start for run in runs),
        end=max(run.end for run in runs),
        run_count=len(runs),
        measured=bool(measured),
        is_lower_bound=any(run.is_lower_bound for run in measured),
        is_unregistered=first.scheduler not in HOST_LOCAL
        and any(
            not (run.is_registered or run.told_key or run.host in registered_cpus) for run in own
        ),
        lacks_hosts="hosts" in disagreement,
        cput=sum(each.cput for each in amounts),
        allocated=sum(each.allocated for each in amounts),
        used=sum(each.used for each in amounts),
        idle=sum(each.idle for each in amounts),
        is_told=bool(told),
        told_cput=sum(run.cput for run in told) if told else None,
        disagreement=",".join(disagreement) or None,
    )
    return job, runs


def _settle(start: _Start, registered_cpus: dict[str, int], is_charged: bool) -> Iterator[Run]:
    """Sets what each run held. The scheduler's request fills in what the host did not know."""
    told = start.told
    has_ended = bool(told and told.own_state == "finished")
    cpus = memory = gpus = 0
    if told:
        yield told._replace(
            is_counted=has_ended and not start.runs,
            state=told.own_state,
            outcome=told.reported,
            held_cpus=told.cpus or 0,
            held_memory=told.memory or 0,
            held_gpus=told.gpus,
        )
        hosts = max(told.host_count, len({run.host for run in start.runs}), 1)
        cpus, memory = (told.cpus or 0) // hosts, (told.memory or 0) // hosts
        gpus = 0 if any(run.gpus for run in start.runs) else told.gpus // hosts
    for run in start.runs:
        state = "finished" if has_ended or not run.is_open else run.own_state
        # A job can forge its environment, so that never decides what an account pays.
        claimed = 0 if is_charged else run.claimed_cpus or 0
        yield run._replace(
            told_key=told.key if told else None,
            is_counted=True,
            state=state,
            outcome=_outcome(run, told) if state == "finished" else None,
            held_cpus=run.cpus or registered_cpus.get(run.host) or cpus or claimed,
            held_memory=run.memory or memory,
            held_gpus=run.gpus or gpus,
        )


def _disagreement(start: _Start) -> Iterator[str]:
    told, runs = start.told, start.runs
    if not told or told.own_state != "finished" or any(r.own_state != "finished" for r in runs):
        return
    cpus = {run.host: run.cpus for run in runs}
    held = sum(filter(None, cpus.values()))
    if told.host_count > len(cpus):
        yield "hosts"
    elif told.cpus and all(cpus.values()) and abs(held - told.cpus) >= MILLI:
        yield "ncpus"
    cput = sum(run.cput for run in runs)
    is_off = abs(cput - told.cput) > max(5 * SECOND, cput // 50)
    if is_off and not (told.is_lower_bound and told.cput < cput):
        yield "cput"
    if abs(max(run.walltime for run in runs) - told.walltime) > max(MINUTE, told.walltime // 50):
        yield "walltime"
    if told.account and any(run.account not in (None, told.account) for run in runs):
        yield "account"
