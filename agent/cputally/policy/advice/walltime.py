"""Findings and advice on a job's time limits."""

import math
from typing import TYPE_CHECKING

from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Answer
from cputally.util.units import format_span

if TYPE_CHECKING:
    from cputally.config.schema import Advice

HOUR = 3600
LEAST_SPARE = 300  # a short job can lose that much to one slow file server


def advise_on_time(facts: Attempt, limits: "Advice", answer: Answer, may_lower: bool) -> None:
    """Call after the advice on CPUs, since fewer of them can take longer."""
    limit, walltime, suggestion = facts.walltime_limit, facts.walltime or 0, answer.suggestion
    delay = _delay_with_fewer_cpus(facts, suggestion.ncpus)
    need = rounded_up(max(walltime * limits.time_margin, walltime + delay + LEAST_SPARE))
    guess = "How much longer it needed is unknown, so the advice is a guess."
    if facts.kill and facts.kill.rule == "cput":
        answer.add("out_of_time", f"CPU time is the time of all its CPUs, added up. {guess}")
        if used := max(facts.cput_limit or 0, facts.cput or 0):
            suggestion.cput = rounded_up(used * limits.raise_factor)
    elif facts.outcome == "timeout":
        answer.add("out_of_time", f"It was stopped before it could finish. {guess}")
        if used := (limit or walltime):
            suggestion.walltime = max(rounded_up((used + delay) * limits.raise_factor), need)
    elif not limit or not walltime:
        return
    elif walltime > limits.near_limit * limit:
        answer.add(
            "time_near_limit",
            f"It has used {format_span(walltime)} of its {format_span(limit)}. "
            "A slower run would be stopped unfinished.",
        )
        suggestion.walltime = max(need, math.ceil(limit))
    elif walltime + delay > limit:
        suggestion.walltime = need
    elif (
        may_lower
        and facts.run_count == 1  # a later start may have gone on from a checkpoint
        and walltime < limits.underuse * limit
        and limit - need >= max(limits.min_idle_time, 1)
    ):
        answer.add(
            "too_much_time",
            f"It took {format_span(walltime)}, and asked for {format_span(limit)}. "
            "A job that asks for less time starts sooner.",
        )
        suggestion.walltime = need


def rounded_up(seconds: float) -> int:
    step = HOUR if seconds > 4 * HOUR else 900 if seconds > HOUR else 300
    return max(math.ceil(seconds / step), 1) * step


def _delay_with_fewer_cpus(facts: Attempt, ncpus: int | None) -> float:
    """At worst, the job did all its work in bursts on every CPU. A known peak rules that out."""
    if not (ncpus and facts.ncpus and ncpus < facts.ncpus) or facts.peak_cpus is not None:
        return 0.0
    return (facts.cput or 0) * (1 / ncpus - 1 / facts.ncpus)
