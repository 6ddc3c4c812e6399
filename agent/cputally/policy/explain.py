"""What a policy means for a job of a given size, worked out with the rules themselves."""

from pydantic import BaseModel

from cputally.config.enforce import Thresholds
from cputally.model.cpupercent import Smoothing
from cputally.model.run import CPU_RULES, Rule
from cputally.policy import rules
from cputally.policy.replay import poll_times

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
    thresholds: Thresholds,
    smoothing: Smoothing,
    mode: str,
    ncpus: float,
    threads: float,
    loads: list[float],
) -> Explanation:
    burst, average = (
        rules.burst_limit(thresholds, threads),
        rules.average_limit(thresholds, threads),
    )
    return Explanation(
        ncpus=ncpus,
        threads=threads,
        mode=mode,
        action=thresholds.action,
        rules=thresholds.rules,
        cpuburst_limit_cpus=burst.cpus,
        cpuburst_arithmetic=burst.sum,
        cpuaverage_limit_cpus=average.cpus,
        cpuaverage_arithmetic=average.sum,
        overuse=[
            Overuse(
                cpus=load,
                cpuburst_after_seconds=trips_after(
                    "cpuburst", thresholds, smoothing, threads, load
                ),
                cpuaverage_after_seconds=trips_after(
                    "cpuaverage", thresholds, smoothing, threads, load
                ),
            )
            for load in loads or [round(threads * factor, 2) for factor in OVERUSES]
        ],
    )


def trips_after(
    rule: Rule, thresholds: Thresholds, smoothing: Smoothing, ncpus: float, load: float
) -> float | None:
    if not rules.cpu_limit(rule, thresholds, ncpus).broken_by(load):
        return None
    alone = thresholds.model_copy(update={name: name == rule for name in CPU_RULES})
    judge = rules.CpuJudge(alone, smoothing, ncpus, 0.0, 0.0, 0.0)
    for _, moment in zip(range(MOST_POLLS), poll_times(smoothing, 0.0), strict=False):
        if judge.poll(moment, moment, load * moment):
            return round(moment, 6)
    return None
