"""What a policy means for a job of a given size, worked out with the rules themselves."""

from pydantic import BaseModel

from cputally.config.enforce import Thresholds
from cputally.enforce import rules
from cputally.enforce.replay import poll_times
from cputally.model.cpupercent import Smoothing
from cputally.model.job import CPU_RULES, Rule

OVERUSES = (1.05, 1.125, 1.25, 1.5, 2.0)
MOST_POLLS = 200_000


class Overuse(BaseModel):
    """Seconds of steady load from the job's start until each rule trips; None is never."""

    cpus: float
    cpuburst_after_seconds: float | None
    cpuaverage_after_seconds: float | None


class Explanation(BaseModel):
    ncpus: int | float
    threads: int | float
    mode: str
    action: str
    rules: list[Rule]
    cpuburst_limit_cpus: float
    cpuburst_arithmetic: str
    cpuaverage_limit_cpus: float
    cpuaverage_arithmetic: str
    overuse: list[Overuse]


def explain(
    knobs: Thresholds,
    smoothing: Smoothing,
    mode: str,
    ncpus: float,
    threads: float,
    loads: list[float],
) -> Explanation:
    burst, average = rules.burst_limit(knobs, threads), rules.average_limit(knobs, threads)
    return Explanation(
        ncpus=ncpus,
        threads=threads,
        mode=mode,
        action=knobs.action,
        rules=knobs.rules,
        cpuburst_limit_cpus=burst.cpus,
        cpuburst_arithmetic=burst.sum,
        cpuaverage_limit_cpus=average.cpus,
        cpuaverage_arithmetic=average.sum,
        overuse=[
            Overuse(
                cpus=load,
                cpuburst_after_seconds=trips_after("cpuburst", knobs, smoothing, threads, load),
                cpuaverage_after_seconds=trips_after("cpuaverage", knobs, smoothing, threads, load),
            )
            for load in loads or [round(threads * factor, 2) for factor in OVERUSES]
        ],
    )


def trips_after(
    rule: Rule, knobs: Thresholds, smoothing: Smoothing, ncpus: float, load: float
) -> float | None:
    if not rules.cpu_limit(rule, knobs, ncpus).broken_by(load):
        return None
    alone = knobs.model_copy(update={name: name == rule for name in CPU_RULES})
    judge = rules.CpuJudge(alone, smoothing, ncpus, 0.0, 0.0, 0.0)
    for _, moment in zip(range(MOST_POLLS), poll_times(smoothing, 0.0), strict=False):
        if judge.poll(moment, moment, load * moment):
            return round(moment, 6)
    return None
