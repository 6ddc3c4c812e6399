"""Joins runs and the scheduler's records into attempts and jobs, for every source.

What an attempt held is the scheduler's word, and what it used is the kernel's. Where one side has
no record, the other stands in. The result does not depend on the order of the input.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cputally.model.attempt import Attempt
from cputally.model.efficiency import CpuUse
from cputally.model.job import Job, add_up
from cputally.model.job_id import task_of
from cputally.model.outcome import STARTS_AGAIN, Outcome, decide_outcome
from cputally.model.run import Run
from cputally.model.steps import join_steps
from cputally.util.units import whole_if_possible

MINUTE, DAY = 60, 86400
# How long after an attempt a new one with its id is still the same job.
ALWAYS_THE_SAME = 10 * MINUTE
IF_ITS_END_IS_UNKNOWN = 7 * DAY
IF_IT_WAS_REQUEUED = 90 * DAY
ROUNDING = 2  # a scheduler's dates are whole seconds
# sacct's dates have no zone, so in the hour that autumn repeats they can be an hour off.
FURTHEST_MATCH = 65 * MINUTE
# These number their jobs for each host, or use a name again, so each run is a job of its own.
HOST_LOCAL = frozenset({"run", "htcondor", "sessions", "containers", "services"})

_THE_SCHEDULER_KNOWS_BEST = """
    user account queue qos reservation submitted eligible raw_id start ncpus memory_limit gpu_count
    gpu_types billing host_count host_names was_resized ncpus_requested request_flags workflow_rule
    failed_step
""".split()  # noqa: SIM905
_THE_NODES_KNOW_BEST = ("name", "exit_status", "select", "walltime_limit", "cput_limit")


def job_key(cluster: str, scheduler: str, jobid: str) -> str:
    """Return what the runs and records that may be one job have in common."""
    # Saved text cannot always tell PBS from Torque, and gives the server's name short or long.
    if scheduler in ("pbs", "torque"):
        scheduler, jobid = "pbs", ".".join(jobid.lower().split(".")[:2])
    return f"{cluster}/{scheduler}/{jobid}"


def join(runs: Sequence[Run], records: Sequence[Attempt] = ()) -> list[Job]:
    """Return the jobs that these runs and records of one job key make, the earliest first."""
    if len(runs) + len(records) == 1:
        return [Job([_attempt(runs, next(iter(records), None), {})])]
    if runs and runs[0].scheduler in HOST_LOCAL:
        return [job for run in sorted(runs, key=span_of) for job in join([run])]
    chains: list[_Chain] = []
    for part in _match(runs, records):
        if not (chain := next((each for each in reversed(chains) if each.takes(part)), None)):
            chains.append(chain := _Chain())
        chain.add(part)
    return [Job(_attempts(chain.parts)) for chain in chains]


def one_job(runs: Sequence[Run], records: Sequence[Attempt] = ()) -> Job:
    """Return the job of runs and records that are known to be one job's."""
    return Job(_attempts(_match(runs, records)))


def span_of(part: Run | Attempt) -> tuple[float, float]:
    """Return its start, and its end or how far it has come."""
    length = (part.walltime or 0) + (getattr(part, "suspended", None) or 0)
    if (start := part.start) is None:
        start = (part.end or getattr(part, "submitted", None) or 0) - length
    return start, max(part.end or start + length, start)


def overlap(one: Run | Attempt, other: Run | Attempt) -> float:
    """Return for how long both went on. It is negative if they are apart."""
    starts, ends = zip(span_of(one), span_of(other), strict=True)
    return float(min(ends) - max(starts))


def owner_of(part: Run | Attempt) -> str | None:
    """Return whose it is. A run in which only the scheduler's processes were seen is nobody's."""
    is_in_doubt = isinstance(part, Run) and part.account_source != "registered"
    return None if part.user == "root" and is_in_doubt else part.user


def may_be_one(*parts: Run | Attempt) -> bool:
    return len(set(map(owner_of, parts)) - {None}) <= 1


@dataclass
class _Part:
    """The scheduler's record of an attempt with the runs that match it, or else one run alone."""

    record: Attempt | None
    runs: list[Run] = field(default_factory=list)

    @property
    def members(self) -> list[Run | Attempt]:
        return [self.record, *self.runs] if self.record else [*self.runs]

    @property
    def start(self) -> float:
        return min(span_of(each)[0] for each in self.members)

    @property
    def owner(self) -> str | None:
        return next(filter(None, map(owner_of, self.members)), None)


def _match(runs: Sequence[Run], records: Sequence[Attempt]) -> list[_Part]:
    dates = [run.start or 0 for run in runs]
    dates += (each.start or each.end or 0 for each in records if each.state != "queued")
    waits = [each for each in records if each.state == "queued"]
    # A record of a wait holds only until something later is known.
    wait = max(waits, key=lambda each: each.submitted or 0, default=None)
    if wait and dates and max(dates) >= (wait.submitted or 0):
        wait = None
    kept = (each for each in records if each.state != "queued" or each is wait)
    parts = [_Part(record) for record in sorted(kept, key=span_of)]
    alone = sorted(runs, key=lambda run: (span_of(run)[0], run.key))
    # First by overlap. Only a record that got no run that way may take one that is merely near.
    for reach in ROUNDING, FURTHEST_MATCH:
        free = [(part.record, part) for part in parts if part.record and not part.runs]
        rest: list[Run] = []
        for run in alone:
            near = [
                (shared, index)
                for index, (record, part) in enumerate(free)
                if record.start is not None
                and (shared := overlap(run, record)) >= -reach
                and may_be_one(run, record, *part.runs[:1])
            ]
            (free[max(near)[1]][1].runs if near else rest).append(run)
        alone = rest
    return sorted(parts + [_Part(None, [run]) for run in alone], key=lambda part: part.start)


@dataclass
class _Chain:
    """The parts of one job, while they are being gathered."""

    parts: list[_Part] = field(default_factory=list)
    owner: str | None = None
    has_root: bool = False
    end: float = -math.inf
    outcome: Outcome | None = None  # of what ends last

    def takes(self, part: _Part) -> bool:
        if len({self.owner, part.owner} - {None}) > 1:
            return False
        # Root's own job must not be taken for the unseen part of another user's.
        has_root = self.has_root or any(each.user == "root" for each in part.members)
        is_mixed = has_root and (self.owner or part.owner) not in (None, "root")
        wait = ALWAYS_THE_SAME
        if self.outcome in STARTS_AGAIN:
            wait = IF_IT_WAS_REQUEUED
        elif not (self.outcome or is_mixed):
            wait = IF_ITS_END_IS_UNKNOWN
        return part.start <= self.end + wait

    def add(self, part: _Part) -> None:
        self.parts.append(part)
        self.owner = self.owner or part.owner
        self.has_root = not self.owner and any(each.user == "root" for each in part.members)
        for each in part.members:
            if (end := span_of(each)[1]) >= self.end:
                outcome = _outcome(each, part.record) if isinstance(each, Run) else each.outcome
                self.end, self.outcome = end, outcome


def _outcome(run: Run, record: Attempt | None) -> Outcome | None:
    if run.reported_outcome or not (record and record.outcome):
        return run.outcome
    return decide_outcome(record.outcome, run.killed_under, run.oom_kills)


def _side_by_side(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that overlap in time. Run numbers cannot tell, as each host has its own."""
    groups: list[list[Run]] = []
    end_on: dict[str, float] = {}  # by host, in the latest group
    for run in runs:
        start, end = span_of(run)
        end = end if run.state == "finished" else math.inf
        # Slurm may remove a host's cgroup between steps. Then, unlike after a requeue, another
        # host's run goes on through most of this one.
        is_again = run.host in end_on and not any(
            until >= (start + end) / 2 for host, until in end_on.items() if host != run.host
        )
        if is_again or not any(until >= start for until in end_on.values()):
            groups.append([])
            end_on.clear()
        groups[-1].append(run)
        end_on[run.host] = end
    return groups


def _attempts(parts: Sequence[_Part]) -> list[Attempt]:
    runs = [run for part in parts for run in part.runs]
    known = _known_of_the_job(parts, runs)
    alone = _side_by_side(part.runs[0] for part in parts if not part.record)
    whole = [part for part in parts if part.record] + [_Part(None, group) for group in alone]
    whole.sort(key=lambda part: part.start)
    attempts = [_attempt(part.runs, part.record, known) for part in whole]
    for number, attempt in enumerate(attempts, 1):
        if len(attempt.runs) != 1:
            attempt.run_count = max(number, attempt.record.run_count if attempt.record else 1)
        # Slurm starts a new record when a job is resized, while its cgroups go on.
        if not attempt.runs and any(overlap(run, attempt) > ROUNDING for run in runs):
            attempt.cput = None
    return attempts


def _known_of_the_job(parts: Sequence[_Part], runs: Sequence[Run]) -> dict[str, Any]:
    """Return what root or the scheduler said of any part, for the runs that were told less."""
    known: dict[str, Any] = {"ncpus": {}}
    for run in runs:
        for name in "account", "queue":
            if getattr(run, f"{name}_source") == "registered":
                known.setdefault(name, getattr(run, name))
        if run.ncpus and run.ncpus_source == "registered":
            known["ncpus"][run.host] = run.ncpus
    for record in filter(None, (part.record for part in parts)):
        known = {name: v for name in ("account", "queue") if (v := getattr(record, name))} | known
    return known | {"user": next(filter(None, (part.owner for part in parts)), None)}


def _attempt(runs: Sequence[Run], record: Attempt | None, known: dict[str, Any]) -> Attempt:
    if not runs:
        assert record
        return Attempt.of(vars(record) | {"record": record})
    hosts = max(len({run.host for run in runs}), record.host_count or 1 if record else 1)
    attempt = _measured([_settled(run, record, known, hosts) for run in runs] if known else runs)
    if not record:
        return attempt
    attempt.record, attempt.as_measured = record, _measured(runs)
    for name in _THE_SCHEDULER_KNOWS_BEST:
        setattr(attempt, name, getattr(record, name) or getattr(attempt, name))
    for name in _THE_NODES_KNOW_BEST:
        if getattr(attempt, name) is None:
            setattr(attempt, name, getattr(record, name))
    attempt.steps = join_steps(attempt.steps, record.steps)
    attempt.task_count = max(attempt.task_count or 1, record.task_count or 1)
    if attempt.ncpus != attempt.as_measured.ncpus:
        attempt.threads = None
    if record.state == "finished":
        attempt.end, attempt.walltime_is_lower_bound = record.end or attempt.end, False
        attempt.walltime = attempt.walltime if record.walltime is None else record.walltime
        return attempt
    # Either side may have been read later than the other.
    attempt.walltime = max(attempt.walltime or 0, record.walltime or 0)
    if attempt.end and not attempt.outcome and attempt.end < span_of(record)[1] - ALWAYS_THE_SAME:
        attempt.state, attempt.end = record.state or "running", None
    return attempt


def _measured(runs: Sequence[Run]) -> Attempt:
    if len(runs) == 1:
        attempt = Attempt.from_run_fields(vars(runs[0]))
    else:
        attempt = Attempt.from_run_fields(add_up([list(map(vars, runs))]))
        for name in "waiting", "throttled", "io_waiting":  # advice holds these against walltime
            values = [value for run in runs if (value := getattr(run, name)) is not None]
            setattr(attempt, name, max(values, default=None))
    attempt.runs = runs
    return attempt


def _settled(run: Run, record: Attempt | None, known: dict[str, Any], hosts: int) -> Run:
    """Return the run with what its node did not know. No counter changes."""
    changes: dict[str, Any] = {"user": known["user"] or run.user}
    for name in "account", "queue":
        own = getattr(run, name) if getattr(run, f"{name}_source") == "registered" else None
        if trusted := (record and getattr(record, name)) or own or known.get(name):
            changes |= {name: trusted, f"{name}_source": "registered"}
    if run.ncpus_source in (None, "environment"):
        share = record.ncpus / hosts if record and record.ncpus else None
        if ncpus := known["ncpus"].get(run.host) or share:
            changes |= {"ncpus": whole_if_possible(ncpus), "ncpus_source": "registered"}
            efficiency = CpuUse.of(run.cput, ncpus, run.walltime).efficiency
            changes |= {"threads": None, "efficiency": efficiency}
    if record:
        changes["name"] = run.name or record.name
        changes["array_id"] = run.array_id or task_of(record.jobid or "")
    if record and record.state == "finished":
        if run.state != "finished":  # it ended unseen
            changes |= run.ended_unseen(span_of(run)[1])
        changes["outcome"] = _outcome(run, record) or changes.get("outcome")
        changes["reported_outcome"] = run.reported_outcome or record.outcome
    is_same = all(getattr(run, name) == value for name, value in changes.items())
    return run if is_same else run.model_copy(update=changes)
