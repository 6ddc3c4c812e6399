"""The rules. Live use, `policy explain` and `policy replay` all judge with this code."""

import math
from typing import Protocol

from cputally.model.cpupercent import MovingAverage, Smoothing
from cputally.model.run import CPU_RULES, Rule, Verdict
from cputally.util.units import format_kb, format_number, format_span

# Comparisons are strict, so rounding error must not tip a value that sits on its limit.
DECIMALS = 9
# A short span between two large times has fewer digits than that, so it gets a share on top.
CLOCK_ROUNDING = 1e-6


class CpuThresholds(Protocol):
    @property
    def cpuburst(self) -> bool: ...
    @property
    def cpuaverage(self) -> bool: ...
    @property
    def delta_cpufactor(self) -> float: ...
    @property
    def delta_percent_over(self) -> float: ...
    @property
    def average_cpufactor(self) -> float: ...
    @property
    def average_percent_over(self) -> float: ...
    @property
    def average_trialperiod(self) -> float: ...


class CpuLimit:
    """ncpus × a factor + a percentage of one CPU."""

    def __init__(self, ncpus: float, prefix: str, factor: float, percent_over: float) -> None:
        self.cpus = round(ncpus * factor + percent_over / 100, DECIMALS)
        self._terms = ncpus, prefix, factor, percent_over

    def broken_by(self, cpus: float) -> bool:
        return round(cpus, DECIMALS) > self.cpus

    @property
    def sum(self) -> str:
        ncpus, prefix, factor, percent_over = self._terms
        return (
            f"{format_number(ncpus)} x {prefix}_cpufactor {factor:g} + "
            f"{prefix}_percent_over {percent_over:g} / 100 = {format_number(self.cpus)} CPUs"
        )


def burst_limit(thresholds: CpuThresholds, ncpus: float) -> CpuLimit:
    return CpuLimit(ncpus, "delta", thresholds.delta_cpufactor, thresholds.delta_percent_over)


def average_limit(thresholds: CpuThresholds, ncpus: float) -> CpuLimit:
    return CpuLimit(ncpus, "average", thresholds.average_cpufactor, thresholds.average_percent_over)


def cpu_limit(rule: Rule, thresholds: CpuThresholds, ncpus: float) -> CpuLimit:
    return (burst_limit if rule == "cpuburst" else average_limit)(thresholds, ncpus)


def judge_burst(thresholds: CpuThresholds, ncpus: float, percent: float) -> Verdict | None:
    limit, cpus = burst_limit(thresholds, ncpus), percent / 100
    if not limit.broken_by(cpus):
        return None
    return Verdict(
        rule="cpuburst",
        message=f"ncpus {cpus:.1f} exceeded limit {format_number(ncpus)} (burst)",
        measured=cpus,
        limit=limit.cpus,
        arithmetic=f"cpupercent {percent:.1f} is {cpus:.3f} CPUs, which is above {limit.sum}",
    )


def judge_average(
    thresholds: CpuThresholds, ncpus: float, cput: float, walltime: float
) -> Verdict | None:
    limit = average_limit(thresholds, ncpus)
    if walltime <= thresholds.average_trialperiod or not limit.broken_by(cpus := cput / walltime):
        return None
    return Verdict(
        rule="cpuaverage",
        message=f"ncpus {cpus:.2f} exceeded limit {format_number(ncpus)} (sum)",
        measured=cpus,
        limit=limit.cpus,
        arithmetic=(
            f"cput {cput:.1f} s / walltime {walltime:.1f} s is {cpus:.3f} CPUs, "
            f"which is above {limit.sum}"
        ),
    )


def judge_memory(resident: int, limit: int) -> Verdict | None:
    if resident <= limit:
        return None
    return Verdict(
        rule="mem",
        message=f"mem {format_kb(resident)} exceeded limit {format_kb(limit)}",
        measured=resident,
        limit=limit,
        arithmetic=f"anon + shmem is {resident} bytes, which is above the {limit} requested",
    )


def judge_time(rule: Rule, seconds: float, limit: float) -> Verdict | None:
    if seconds <= limit:
        return None
    return Verdict(
        rule=rule,
        message=f"{rule} {math.ceil(seconds)} exceeded limit {format_number(limit)}",
        measured=seconds,
        limit=limit,
        arithmetic=(
            f"{rule} is {seconds:.3f} s, which is above the {format_number(limit)} s requested"
        ),
    )


def judge_idle_gpus(count: int, seconds: float, limit: float, then: str = "") -> Verdict | None:
    if seconds <= limit:
        return None
    gpus = "GPU has" if count == 1 else f"{count} GPUs have"
    return Verdict(
        rule="gpuidle",
        message=f"its {gpus} done no work for over {format_span(limit)}{then}",
        measured=seconds,
        limit=limit,
        arithmetic=(
            f"every poll for {seconds:.0f} s found no kernel running and no change of memory, "
            f"which is longer than the {format_number(limit)} s allowed"
        ),
    )


class CpuJudge:
    """Judges one unbroken stretch of a job by the CPU rules, from its first read on.

    Every uncertainty counts in the job's favour. A counter can be `lag` CPU-seconds behind, and a
    read is only known to lie between two times, so each gap is taken at its longest.
    """

    def __init__(
        self,
        thresholds: CpuThresholds,
        smoothing: Smoothing,
        ncpus: float,
        lag: float,
        at: float,
        cput: float,
    ) -> None:
        self._thresholds = thresholds
        self._smoothing = smoothing
        self._ncpus = ncpus
        self._lag = lag
        lowest_limit = min(cpu_limit(rule, thresholds, ncpus).cpus for rule in CPU_RULES)
        self._lowest_limit = lowest_limit * (1 + CLOCK_ROUNDING)
        self._first = self._latest = at, cput
        self._average = MovingAverage()

    def poll(self, before: float, after: float, cput: float) -> Verdict | None:
        thresholds, average = self._thresholds, self._average
        latest_at, latest_cput = self._latest
        self._latest = before, cput
        used = max(cput - latest_cput - self._lag, 0.0)
        self._average = average.after_poll(
            self._smoothing, self._ncpus, average.cput + used, average.walltime + after - latest_at
        )
        percent = self._average.percent or 0.0
        first_at, first_cput = self._first
        total, span = cput - first_cput - self._lag, after - first_at
        if percent / 100 <= self._lowest_limit and total <= self._lowest_limit * span:
            return None  # as at nearly every poll
        if thresholds.cpuburst and (verdict := judge_burst(thresholds, self._ncpus, percent)):
            return verdict
        if thresholds.cpuaverage:
            return judge_average(thresholds, self._ncpus, total, span)
        return None
