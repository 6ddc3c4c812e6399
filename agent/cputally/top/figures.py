"""What top says of a job in a word or a number."""

from typing import Literal

from cputally.model.job import Action, Job
from cputally.placement.exec_vnode import holds_gpus

OVERUSE, UNDERUSE = 1.1, 0.5  # of the CPUs that it asked for
Fit = Literal["over", "fits", "under", "unknown"]
OUTCOMES: dict[Action, str] = {
    "warn": "warned",
    "throttle": "throttled",
    "kill": "killed",
    "impossible": "not held",
}


def usage(job: Job) -> float | None:
    return None if job.state == "finished" else job.usage_cpus


def share_of_request(job: Job) -> float | None:
    used = usage(job)
    return used / job.ncpus if job.ncpus and used is not None else None


def fit(job: Job) -> Fit:
    used = usage(job)
    if not job.ncpus or used is None or job.state != "running":
        return "unknown"
    if used > OVERUSE * (job.threads or job.ncpus):
        return "over"
    return "under" if used < UNDERUSE * job.ncpus and not holds_gpus(job) else "fits"


def verdicts(job: Job, with_rules: bool = True) -> list[str]:
    broken = [OUTCOMES[v.action] + f" ({v.rule})" * with_rules for v in reversed(job.violations)]
    return broken + ["oom"] * bool(job.oom_kills)


def remarks(job: Job) -> list[str]:
    return [job.state] * (job.state != "running") + ["gpu"] * holds_gpus(job)
