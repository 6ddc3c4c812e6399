"""What top says of a job in a word or a number."""

from typing import Literal

from cputally.model.run import Action, Run
from cputally.placement.exec_vnode import holds_gpus

OVERUSE, UNDERUSE = 1.1, 0.5  # of the CPUs that it asked for
Fit = Literal["over", "fits", "under", "unknown"]
OUTCOMES: dict[Action, str] = {
    "warn": "warned",
    "throttle": "throttled",
    "kill": "killed",
    "impossible": "not held",
}


def usage(run: Run) -> float | None:
    return None if run.state == "finished" else run.usage_cpus


def share_of_request(run: Run) -> float | None:
    used = usage(run)
    return used / run.ncpus if run.ncpus and used is not None else None


def fit(run: Run) -> Fit:
    used = usage(run)
    if not run.ncpus or used is None or run.state != "running":
        return "unknown"
    if used > OVERUSE * (run.threads or run.ncpus):
        return "over"
    return "under" if used < UNDERUSE * run.ncpus and not holds_gpus(run) else "fits"


def verdicts(run: Run, with_rules: bool = True) -> list[str]:
    broken = [OUTCOMES[v.action] + f" ({v.rule})" * with_rules for v in reversed(run.violations)]
    return broken + ["oom"] * bool(run.oom_kills)


def remarks(run: Run) -> list[str]:
    return [run.state] * (run.state != "running") + ["gpu"] * holds_gpus(run)


def program(run: Run) -> str | None:
    """Return the program that has used most of its CPU time."""
    return run.programs[0].name if len(run.programs) > 1 else None
