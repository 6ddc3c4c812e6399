"""Findings and advice on a job's GPUs."""

from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.history import History
from cputally.util.units import count, format_share

# Work could hide in the time that was not measured. The first and last polls are always missing.
ENOUGH_MEASURED = 0.8
_HOW_TO_USE_ONE = (
    "Check that the program was built for GPUs and is told to use them. If it cannot, ask for "
    "none: the job will start sooner."
)


def advise_on_gpus(facts: Attempt, history: History, answer: Answer, may_lower: bool) -> None:
    limits = history.limits
    held, busy, used = facts.gpu_count, facts.gpu_utilization, facts.gpus_used
    if not held or not facts.walltime or facts.walltime < limits.min_walltime:
        return
    if used == 0 and not facts.runs and busy is None:
        answer.add(
            "gpu_unused",
            f"It held {count(held, 'GPU')}, and Slurm saw no work on any. {_HOW_TO_USE_ONE} "
            "(Slurm also prints zeros where it is not set up to measure GPUs.)",
        )
        return
    if busy is None or used is None:
        if facts.gpu_memory_peak is not None:
            answer.add_detail("gpu_unknown", "Its GPUs do not say how busy they are, as with MIG.")
        return
    if (measured := (facts.gpu_measured or 0) / (held * facts.walltime)) < ENOUGH_MEASURED:
        text = (
            f"Its GPUs were measured for only {format_share(measured)} of its time, "
            "too little to advise on."
        )
        answer.add_detail("gpu_unknown", text)
    elif not used:
        answer.add(
            "gpu_unused",
            f"It held {count(held, 'GPU')}, and was never seen to work on a GPU. {_HOW_TO_USE_ONE}",
        )
    elif used < held:
        answer.add(
            "gpus_unused",
            f"It held {held} GPUs and worked on only {used}. Most programs use one GPU unless they "
            "are told to use more.",
        )
        if may_lower and history.gpus < held and not facts.has_several_hosts:
            answer.suggestion.gpus = history.gpus
    elif busy < limits.gpu_underuse and not facts.gpu_shared:
        answer.add(
            "gpu_underused",
            f"Its {'GPU was' if held == 1 else 'GPUs were'} busy only {format_share(busy)} of the "
            "time. A GPU often waits for its data: try more CPUs for loading it, larger batches, "
            "or a faster disk.",
        )
