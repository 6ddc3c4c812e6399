"""What one job shows of the needs of its kind."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cputally.model.attempt import Attempt

if TYPE_CHECKING:
    from cputally.config.schema import Advice

FILLS_ITS_LIMIT = (0.98, 1.02)


class Demand(NamedTuple):
    """What one job showed of its need for one resource."""

    amount: float
    certain: float  # the part of that which is surely no page cache
    is_whole: bool = False  # if not, the job was cut short, and `amount` is only a lower bound
    ran_out_at: float = 0  # the limit that killed it
    is_glimpse: bool = False  # it ended too soon for the scheduler's samples to be trusted


class Use(NamedTuple):
    """What one job teaches its kind."""

    jobid: str | None
    submitted: float
    memory: Demand
    time: Demand
    average_cpus: float
    peak_cpus: float
    gpus: int

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "Use":
        demands: dict[str, Any] = {name: Demand(**given[name]) for name in ("memory", "time")}
        return cls(**{name: demands.get(name, given[name]) for name in cls._fields})

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"memory": self.memory._asdict(), "time": self.time._asdict()}


def ran_to_its_end(job: Attempt) -> bool:
    return (
        job.state == "finished"
        and job.outcome in ("completed", None)
        and not (job.exit_status or job.failed_step or job.oom_kills)
    )


def use_of(attempts: Sequence[Attempt], limits: "Advice") -> Use:
    """Return what a job needed: the most that any of its attempts did."""
    last = attempts[-1]
    use = _use_of_attempt(last, limits)
    if len(attempts) == 1 and last.run_count == 1:
        return use
    uses = [*(_use_of_attempt(each, limits) for each in attempts[:-1]), use]
    # A later start may have gone on from a checkpoint, so it alone does not show the whole job.
    is_complete = len(attempts) >= last.run_count
    return Use(
        last.jobid,
        min(each.submitted for each in uses),
        _largest([each.memory for each in uses], use.memory.is_whole and is_complete),
        _largest([each.time for each in uses], is_whole=False),
        max(each.average_cpus for each in uses),
        max(each.peak_cpus for each in uses),
        max(each.gpus for each in uses),
    )


def _largest(demands: Sequence[Demand], is_whole: bool) -> Demand:
    ran_out_at = max(each.ran_out_at for each in demands)
    return max(demands)._replace(is_whole=is_whole, ran_out_at=ran_out_at)


def _use_of_attempt(job: Attempt, limits: "Advice") -> Use:
    is_whole, walltime = ran_to_its_end(job), job.walltime or 0
    is_short = walltime < limits.min_walltime
    timed_out = job.outcome == "timeout" and not (job.kill and job.kill.rule == "cput")
    is_timed = is_whole and job.walltime is not None and not job.walltime_is_lower_bound
    # Schedulers give whole seconds, so a short job's average is taken at its lowest.
    average = (job.cput or 0) / (walltime + 1 if is_short else walltime or 1)
    return Use(
        job.jobid,
        job.submitted or job.start or 0,
        _memory_demand(job, is_whole, is_short),
        Demand(walltime, walltime, is_timed, (job.walltime_limit or walltime) if timed_out else 0),
        average,
        (job.cpupercent or 0) / 100 if job.peak_cpus is None else job.peak_cpus,
        job.gpus_used or 0,
    )


def _memory_demand(job: Attempt, is_whole: bool, is_short: bool) -> Demand:
    seen, certain = job.memory_seen or 0, job.memory_resident_seen
    is_from_scheduler = certain is None and job.memory_peak is None
    if certain is None:
        certain = seen if is_from_scheduler and not may_be_cache(job) else 0
    sampled = seen * job.tasks if job.memory_seen_per_task else seen
    ran_out_at = 0.0
    if job.oom_kills or job.breaches or job.outcome == "out_of_memory":
        measured = [each.measured or 0 for each in job.breaches if each.rule == "mem"]
        certain = int(max([certain, *measured]))
        ran_out_at = (job.memory_limit or seen) if measured or ran_out_of_memory(job) else 0
    amount = max(job.memory_needed or job.memory_peak or sampled, certain)
    # Of several hosts, one may need far more than the others.
    is_whole = is_whole and amount > 0 and not job.has_several_hosts
    return Demand(amount, certain, is_whole, ran_out_at, is_short and is_from_scheduler)


def may_be_cache(job: Attempt) -> bool:
    """Tell whether the scheduler's one figure is the job's limit, which page cache also fills."""
    if job.memory_resident_seen is not None or not (job.memory_seen and job.memory_limit):
        return False
    return FILLS_ITS_LIMIT[0] <= job.memory_seen / job.memory_limit <= FILLS_ITS_LIMIT[1]


def ran_out_of_memory(job: Attempt) -> bool:
    """Tell whether the job's own request for memory was too small."""
    if job.kill and job.kill.rule == "vmem":
        return False
    return bool(job.oom_kills or job.outcome == "out_of_memory") and not killed_below_limit(job)


def killed_below_limit(job: Attempt) -> bool:
    """Tell whether every host that saw an OOM kill was far from the job's limit there."""
    hosts = [(run.memory_peak_bytes, run.memory_asked_for) for run in job.runs if run.oom_kills]
    if len(job.runs) < 2:
        hosts = [(job.memory_peak, job.memory_limit)] if job.oom_kills else []
    return bool(hosts) and all(peak and limit and peak < limit / 2 for peak, limit in hosts)
