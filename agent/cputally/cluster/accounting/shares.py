"""Divides an attempt among its hosts: what it held on each, and what it used there."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from cputally.cluster.accounting.record import Record, moments_of, progress_of
from cputally.cluster.accounting.timeline import Progress, Timeline
from cputally.model.attempt import GPU_SHARES, Attempt
from cputally.model.efficiency import CpuUse
from cputally.model.gpu_count import count_gpus
from cputally.model.job import Job
from cputally.model.join import ROUNDING, overlap
from cputally.model.run import Run
from cputally.util.hostlist import host_names

MIB = 1 << 20


class Allocation(NamedTuple):
    ncpus: float
    memory: int  # bytes
    gpus: float
    billing: float  # Slurm's weighted sum of it all, or without one its default: the CPUs
    gpu_shares: float = 0  # shards, or MPS's percent


NOTHING = Allocation(0, 0, 0, 0)


@dataclass(slots=True)
class Share:
    """One host's share of an attempt, as far as it had come at some moment. Measures read this."""

    attempt: Attempt
    run: Run | None  # None if no node recorded it
    held: Allocation
    memory_peak: float  # over its whole life, or 0 if that is unknown
    walltime: float
    progress: Progress
    cpu_use: CpuUse  # of the time in which its use is known
    is_underused: bool = True  # over its whole life

    def used(self, counter: str) -> float:
        """Return one of a run's counters, or 0 if it is unknown."""
        return self.progress.get(counter) or 0


@dataclass(slots=True)
class Stay:
    """The time that an attempt spent on one host, with at most one run."""

    attempt: Attempt
    host: str
    held: Allocation
    clock: Timeline  # gives the walltime
    start: int
    end: int
    use: Timeline  # gives the counters: the run's, or else a part of the scheduler's
    run: Run | None = None
    memory_peak: float = 0
    # A resized job's run is divided among its attempts.
    run_began_earlier: bool = False
    run_goes_on: bool = False
    gpu_type: str = ""

    def shares_at(self, moments: Sequence[int]) -> list[Share]:
        """Return how far it had come at each moment, from its start to its end."""
        shares = list(map(self._share_at, moments))
        first, last = shares[0].cpu_use, shares[-1].cpu_use
        if not CpuUse(last.used - first.used, last.held - first.held).idle:
            for share in shares:
                share.is_underused = False
        return shares

    def _share_at(self, moment: int) -> Share:
        # What a run used just outside its attempt's dates is put at their nearest end.
        if moment == self.start and not self.run_began_earlier:
            progress: Progress = {}
        elif moment == self.end and not self.run_goes_on:
            progress = self.use.final
        else:
            progress = self.use.at(moment)
        known = walltime = self.clock.at(moment).get("walltime") or 0
        if self.run and not self.run.exact:  # the node did not see all of the time
            known = min(walltime, progress.get("walltime") or 0)
        use = CpuUse()
        if self.held.ncpus and self.use.final.get("cput") is not None:
            use = CpuUse(progress.get("cput") or 0, self.held.ncpus * known)
        return Share(self.attempt, self.run, self.held, self.memory_peak, walltime, progress, use)


def stays_of(job: Job, records: Sequence[Record]) -> Iterator[tuple[int, Stay]]:
    """Yield each stay of the job, with the number of its attempt."""
    runs = {each.key: each for each in records if isinstance(each.content, Run)}
    kept = {id(each.content): each for each in records}
    for number, attempt in enumerate(job.attempts):
        if not attempt.record:
            stays = [_by_its_node(attempt, run, runs) for run in attempt.runs]
        elif attempt.start is None:
            continue
        else:
            stays = list(_by_the_scheduler(job, number, kept[id(attempt.record)], runs))
            stays += _other_gpus(attempt, stays)
        for stay in stays:
            yield number, stay


def _timeline_of(run: Run, runs: Mapping[str, Record]) -> Timeline:
    return runs[run.key.replace("\0", "\\x00")].timeline()


def held_by(run: Run, attempt: Attempt) -> Allocation:
    """Return what the run held, as its node saw it."""
    # A job can forge its environment, so that never decides what an account pays.
    is_claimed = run.ncpus_source == "environment" and attempt.trusted("account")
    ncpus = 0 if is_claimed else run.ncpus or 0
    return Allocation(ncpus, run.memory_asked_for or 0, count_gpus(run.gpus, run.exec_vnode), ncpus)


def _peak_of(run: Run) -> int:
    return run.memory_needed_bytes or run.memory_peak_bytes or run.memory_sampled_peak_bytes or 0


def _by_its_node(attempt: Attempt, run: Run, runs: Mapping[str, Record]) -> Stay:
    own = _timeline_of(run, runs)
    held = held_by(run, attempt)
    return Stay(attempt, run.host, held, own, own.start, own.end, own, run, _peak_of(run))


def _by_the_scheduler(
    job: Job, number: int, record: Record, runs: Mapping[str, Record]
) -> Iterator[Stay]:
    attempt = job.attempts[number]
    start, end = record.span
    if record.content.state != "finished":  # the nodes may have been read later
        end = max([end, *(moments_of(run)[1] for run in attempt.runs)])
    clock = Timeline(start, end, progress_of(attempt), record.waypoints)
    earlier, own, later = _runs_through_resizes(job, number)
    on_host = defaultdict(list)
    for run in own:
        on_host[run.host].append(run)
    seen = {host: held_by(there[0], attempt) for host, there in on_host.items()}
    shares = _divide(attempt, list(seen.values()), others := _other_hosts(attempt, list(on_host)))
    for (host, there), held in zip(on_host.items(), shares, strict=False):
        cuts = [start, *(min(max(moments_of(run)[0], start), end - 1) for run in there[1:]), end]
        for run, (since, until) in zip(there, itertools.pairwise(cuts), strict=True):
            use = _timeline_of(run, runs)
            stay = Stay(attempt, host, held, clock, since, until, use, run, _peak_of(run))
            stay.run_began_earlier, stay.run_goes_on = run.key in earlier, run.key in later
            yield stay
    whole = sum(held.ncpus for held in shares)
    for host, held in zip(others, shares[len(seen) :], strict=True):
        # The scheduler's figures of use cover all hosts, so they stand in only if no node has any.
        part = 0 if own else held.ncpus / whole if whole else 1 / len(shares)
        counters = {n: v * part for n, v in clock.final.items() if part and v is not None}
        peak = 0 if attempt.memory_seen_per_task else (attempt.memory_seen or 0) * part
        yield Stay(
            attempt, host, held, clock, start, end, Timeline(start, end, counters), None, peak
        )


def _gpus_by_type(attempt: Attempt) -> dict[str, int]:
    """Return how many it held of each type, the most first. GPUs of no named type are under ""."""
    types = dict((attempt.record and attempt.record.gpu_types) or {})
    named = sum(number for name, number in types.items() if name not in GPU_SHARES)
    if (rest := ((attempt.record and attempt.record.gpu_count) or 0) - named) > 0:
        types[""] = rest
    return dict(sorted(types.items(), key=lambda each: (each[0] in GPU_SHARES, -each[1], each[0])))


def _with_gpus(held: Allocation, gpu_type: str, number: int) -> Allocation:
    return held._replace(**{"gpu_shares" if gpu_type in GPU_SHARES else "gpus": number})


def _other_gpus(attempt: Attempt, stays: list[Stay]) -> list[Stay]:
    """Name the stays' type of GPU, and return a stay that holds only GPUs for each further type."""
    if not (attempt.gpu_types and stays):
        return []
    (main, _), *others = _gpus_by_type(attempt).items()
    for stay in stays:
        stay.gpu_type = main
    clock = stays[0].clock
    idle = Stay(
        attempt, stays[0].host, NOTHING, clock, clock.start, clock.end, clock._replace(final={})
    )
    return [replace(idle, held=_with_gpus(NOTHING, *each), gpu_type=each[0]) for each in others]


def _runs_through_resizes(job: Job, number: int) -> tuple[set[str], list[Run], set[str]]:
    """Return an attempt's runs, between the keys of those that earlier and later ones have."""
    first = last = number
    while first and job.attempts[first - 1].was_resized:
        first -= 1
    while job.attempts[last].was_resized and last + 1 < len(job.attempts):
        last += 1
    if first == last:
        return set(), list(job.attempts[number].runs), set()
    every = [(run, each) for each in job.attempts[first : last + 1] for run in each.runs]

    def runs_in(attempts: Sequence[Attempt]) -> list[Run]:
        return [
            run
            for run, home in every
            if any(each is home or overlap(run, each) > ROUNDING for each in attempts)
        ]

    before, after = job.attempts[first:number], job.attempts[number + 1 : last + 1]
    own = runs_in([job.attempts[number]])
    return {run.key for run in runs_in(before)}, own, {run.key for run in runs_in(after)}


def _other_hosts(attempt: Attempt, measured: Sequence[str]) -> list[str]:
    """Return the attempt's hosts that no node recorded. One with no known name is empty."""
    named: list[str] = []
    with suppress(ValueError):
        named = [name for each in attempt.host_names for name in _expanded(each)]
    assert attempt.record
    missing = (attempt.record.host_count or len(named) or 1) - len(measured)
    short = {host.partition(".")[0].lower() for host in measured}
    rest = [name for name in named if name.partition(".")[0].lower() not in short]
    return rest if len(rest) == missing else [""] * min(max(missing, 0), 10_000)


def _expanded(names: str) -> list[str]:
    return host_names(names) if "[" in names or "," in names else [names]


def _divide(attempt: Attempt, seen: list[Allocation], others: list[str]) -> list[Allocation]:
    """Divide the allocation exactly: in the proportions that the nodes saw, or else evenly."""
    record = attempt.record
    assert record
    billing = (record.ncpus or 0) if record.billing is None else record.billing
    wholes = Allocation(record.ncpus or 0, record.memory_limit or 0, record.gpu_count or 0, billing)
    if record.gpu_types:
        wholes = _with_gpus(wholes._replace(gpus=0), *next(iter(_gpus_by_type(attempt).items())))
    if not seen and len(others) == 1:
        return [wholes]
    columns = []
    for name, whole in wholes._asdict().items():
        weights = [getattr(held, name) for held in seen] + [0] * len(others)
        if not whole:  # the nodes stand in, unless the scheduler said that it held none
            said = {"gpus": record.gpu_types, "billing": record.billing}.get(name)
            columns.append(weights if said is None else [0] * len(weights))
            continue
        if others or not any(weights) or (name != "gpus" and not all(weights)):
            weights = [1] * len(weights)
        step = MIB if name == "memory" else 1
        sums = list(itertools.accumulate(weights, initial=0))
        cuts = [whole * so_far // (sums[-1] * step) * step for so_far in sums[:-1]] + [whole]
        columns.append([after - before for before, after in itertools.pairwise(cuts)])
    return list(map(Allocation, *columns))
