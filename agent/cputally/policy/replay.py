"""Runs a policy over a profile with the daemon's own rules, uncorrected for tick lag."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from cputally.config.enforce import Enforce
from cputally.model.cpupercent import MovingAverage, Smoothing
from cputally.model.profile import Row, cput_at
from cputally.model.run import CPU_RULES, RULES, Action, Verdict, Violation
from cputally.policy import rules
from cputally.policy.job_policy import HardPolicy, JobPolicy

SAME_TIME = 1e-6


class Series(NamedTuple):
    elapsed: list[float]
    cput: list[float]
    resident: Sequence[int | None] = ()

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Series":
        return cls(
            elapsed=[row.elapsed_seconds for row in rows],
            cput=[row.cput_seconds for row in rows],
            resident=[row.memory_resident_bytes for row in rows],
        )


class Replayed(BaseModel):
    cpupercent: float | None
    violations: list[Violation]


def poll_times(smoothing: Smoothing, start: float) -> Iterator[float]:
    gaps = map(smoothing.gap_before, itertools.count())
    return itertools.islice(itertools.accumulate(gaps, initial=start), 1, None)


def trial_config(enforce: Enforce, queue: str | None) -> Enforce:
    """The config as replay tries it: turned on, and with `queue`'s thresholds for every job."""
    keys: dict[str, object] = {"mode": "warn"}
    if queue:
        keys |= {**dict(enforce.thresholds(queue)), "queues": {}}
    if names_no_rule(enforce):
        keys |= dict.fromkeys(CPU_RULES, True)
    return enforce.with_keys(**keys)


def names_no_rule(enforce: Enforce) -> bool:
    sections = (enforce, *enforce.queues.values())
    return not any(section.model_fields_set.intersection(RULES) for section in sections)


def replay(series: Series, policy: JobPolicy, smoothing: Smoothing) -> Replayed:
    start, first_cput = series.elapsed[0], series.cput[0]
    average, cpu, judge = MovingAverage(first_cput, start), policy.cpu, None
    if cpu:
        judge = rules.CpuJudge(cpu.thresholds, smoothing, cpu.threads, 0.0, start, first_cput)
    found = list(_hard_violations(series, policy.hard)) if policy.hard else []
    for moment in poll_times(smoothing, start):
        if moment > series.elapsed[-1] + SAME_TIME:
            break
        cput = cput_at(series.elapsed, series.cput, moment)
        average = average.after_poll(smoothing, cpu.threads if cpu else 0, cput, moment)
        if cpu and judge and (verdict := judge.poll(moment, moment, cput)):
            found.append(_violation(verdict, cpu.thresholds.action, moment))
            judge = None
    found.sort(key=lambda violation: violation.elapsed_seconds)
    kills = (index for index, violation in enumerate(found) if violation.action == "kill")
    return Replayed(cpupercent=average.percent, violations=found[: next(kills, len(found)) + 1])


def _hard_violations(series: Series, limits: HardPolicy) -> Iterator[Violation]:
    if limits.mem:
        for moment, resident in zip(series.elapsed, series.resident, strict=False):
            if resident and (verdict := rules.judge_memory(resident, limits.mem)):
                yield _violation(verdict, "kill", moment)
                break
    for rule, values, limit in (
        ("cput", series.cput, limits.cput),
        ("walltime", series.elapsed, limits.walltime),
    ):
        if limit and (index := bisect.bisect_right(values, limit)) < len(values):
            verdict = rules.judge_time(rule, values[index], limit)  # type: ignore[arg-type]
            assert verdict
            yield _violation(verdict, "kill", series.elapsed[index])


def _violation(verdict: Verdict, action: Action, moment: float) -> Violation:
    return Violation(**verdict.model_dump(), action=action, elapsed_seconds=round(moment, 6))
