"""Runs a policy over a profile with the daemon's own rules, uncorrected for tick lag."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from cputally.config.enforce import Thresholds
from cputally.model.cpupercent import MovingAverage, Smoothing
from cputally.model.job import Action, Verdict, Violation
from cputally.model.profile import cput_at
from cputally.policy import rules

SAME_TIME = 1e-6


class Series(NamedTuple):
    elapsed: list[float]
    cput: list[float]
    resident: Sequence[int | None] = ()


class HardLimits(NamedTuple):
    mem: int | None = None
    cput: float | None = None
    walltime: float | None = None


class Outcome(BaseModel):
    cpupercent: float | None
    violations: list[Violation]


def poll_times(smoothing: Smoothing, start: float) -> Iterator[float]:
    gaps = map(smoothing.gap_before, itertools.count())
    return itertools.islice(itertools.accumulate(gaps, initial=start), 1, None)


def replay(
    series: Series,
    thresholds: Thresholds,
    smoothing: Smoothing,
    ncpus: float | None,
    limits: HardLimits,
) -> Outcome:
    start, first_cput = series.elapsed[0], series.cput[0]
    average = MovingAverage(first_cput, start)
    judge = rules.CpuJudge(thresholds, smoothing, ncpus, 0.0, start, first_cput) if ncpus else None
    found = list(_hard_violations(series, thresholds, limits))
    for moment in poll_times(smoothing, start):
        if moment > series.elapsed[-1] + SAME_TIME:
            break
        cput = cput_at(series.elapsed, series.cput, moment)
        average.poll(smoothing, ncpus or 0, cput, moment)
        if judge and (verdict := judge.poll(moment, moment, cput)):
            found.append(_violation(verdict, thresholds.action, moment))
            judge = None
    found.sort(key=lambda violation: violation.elapsed_seconds)
    kills = (index for index, violation in enumerate(found) if violation.action == "kill")
    return Outcome(cpupercent=average.percent, violations=found[: next(kills, len(found)) + 1])


def _hard_violations(
    series: Series, thresholds: Thresholds, limits: HardLimits
) -> Iterator[Violation]:
    if thresholds.mem and limits.mem:
        for moment, resident in zip(series.elapsed, series.resident, strict=False):
            if resident and (verdict := rules.judge_memory(resident, limits.mem)):
                yield _violation(verdict, "kill", moment)
                break
    for rule, values, limit in (
        ("cput", series.cput, limits.cput if thresholds.cput else None),
        ("walltime", series.elapsed, limits.walltime if thresholds.walltime else None),
    ):
        if limit and (index := bisect.bisect_right(values, limit)) < len(values):
            verdict = rules.judge_time(rule, values[index], limit)  # type: ignore[arg-type]
            assert verdict
            yield _violation(verdict, "kill", series.elapsed[index])


def _violation(verdict: Verdict, action: Action, moment: float) -> Violation:
    return Violation(**verdict.model_dump(), action=action, elapsed_seconds=round(moment, 6))
