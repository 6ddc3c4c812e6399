"""Where a run's limits of time lie, for plots and pages alike."""

from collections.abc import Iterator
from typing import NamedTuple

from cputally.model.run import Run

VERDICTS = {"warn": "warned", "throttle": "throttled", "kill": "killed", "impossible": "over"}


class Moment(NamedTuple):
    label: str
    elapsed_seconds: float
    is_limit: bool  # or else something happened then


def cput_limit_of(run: Run) -> float | None:
    judged = (each.limit for each in run.violations if each.rule == "cput")
    return next(judged, run.cput_limit)


def moments_of(run: Run) -> Iterator[Moment]:
    """Yield its verdicts, and when it reached a limit of walltime or of idle GPUs."""
    judged = (each.limit for each in run.violations if each.rule == "walltime")
    if limit := next(judged, run.walltime_limit):
        reached, length = limit + (run.suspended or 0), (run.walltime or 0) + (run.suspended or 0)
        if reached < 1.02 * length:  # a scheduler's clock starts a moment before the cgroup's
            yield Moment("walltime limit", min(reached, length), True)
    for each in run.violations:
        if each.rule == "gpuidle":
            idle_since = max(each.elapsed_seconds - each.measured, 0)
            yield Moment("GPUs idle from here", idle_since, True)
            yield Moment(f"gpuidle limit to {each.action}", idle_since + each.limit, True)
        yield Moment(f"{VERDICTS[each.action]}: {each.rule}", each.elapsed_seconds, False)
