"""Findings and advice on a job's time limits."""

from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.history import TIME, History
from cputally.util.units import format_span


def advise_on_time(facts: Attempt, history: History, answer: Answer, may_lower: bool) -> None:
    """Call after the advice on CPUs, since fewer of them can take longer."""
    limits, lesson, suggestion = history.limits, history.time, answer.suggestion
    limit, walltime = facts.walltime_limit, facts.walltime or 0
    guess = "How much longer it needed is unknown, so the advice is a guess."
    if facts.kill and facts.kill.rule == "cput":
        answer.add("out_of_time", f"CPU time is the time of all its CPUs, added up. {guess}")
        if used := max(facts.cput_limit or 0, facts.cput or 0):
            suggestion.cput = TIME.rounded_up(used * limits.raise_factor)
        return
    if facts.outcome == "timeout":
        answer.add("out_of_time", f"It was stopped before it could finish. {guess}")
        suggestion.walltime = time_request(facts, history, suggestion.ncpus, may_lower=False)
        return
    if not limit or facts.walltime is None:
        return
    may_lower = may_lower and facts.run_count == 1 and not facts.walltime_is_lower_bound
    request = suggestion.walltime = time_request(facts, history, suggestion.ncpus, may_lower)
    took = f"It took {format_span(walltime)}, and asked for {format_span(limit)}."
    if lesson.after_kills > limit:
        answer.add("like_jobs_ran_out", f"Of its kind, {lesson.why_not_less()}")
    elif lesson.is_tight(limit):
        who = "It" if walltime > limits.near_limit * limit else "Another run"
        spent = format_span(walltime if who == "It" else lesson.most)
        answer.add(
            "time_near_limit",
            f"{who} has used {spent} of its {format_span(limit)}. "
            "A slower run would be stopped unfinished.",
        )
    elif request and request < limit:
        answer.add("too_much_time", f"{took} A job that asks for less time starts sooner.")
    elif (
        may_lower
        and not request
        and walltime < limits.underuse * limit
        and limit - walltime >= limits.min_idle_time
    ):
        why = lesson.why_not_less() or "The next job may take longer, so keep that for now."
        answer.add("too_much_time", f"{took} {why}")


def time_request(
    facts: Attempt, history: History, ncpus: int | None, may_lower: bool
) -> int | None:
    """Return the time limit for such a job with this many CPUs, or None to keep its own."""
    lesson, limit = history.time, facts.walltime_limit
    request = lesson.request(limit, may_lower)
    if not (ncpus and facts.ncpus and ncpus < facts.ncpus) or facts.peak_cpus is not None:
        return request
    # At worst, the job did all its work in bursts on every CPU. A known peak rules that out.
    slower = 1 + history.average_cpus * (1 / ncpus - 1 / facts.ncpus)
    need = TIME.rounded_up(max(lesson.most + TIME.spare / slower, lesson.after_kills) * slower)
    if request:
        return max(request, need)
    return need if limit and need > limit else None
