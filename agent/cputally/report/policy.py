"""`policy explain` and `policy replay` in words."""

from collections.abc import Iterable

from cputally.model.job import Job
from cputally.policy.explain import Explanation
from cputally.policy.replay import Outcome
from cputally.report import output
from cputally.util.units import format_hms, format_number


def write_explanation(explained: Explanation) -> None:
    threads = explained.threads
    cores = f" ({threads} hardware threads)" if threads != explained.ncpus else ""
    print(
        f"A job with ncpus {explained.ncpus}{cores}, with mode {explained.mode} and action "
        f"{explained.action}:\n"
    )
    for rule, judged, arithmetic in (
        ("cpuburst", "its moving average (cpupercent / 100)", explained.cpuburst_arithmetic),
        ("cpuaverage", "cput / walltime, after the trial period,", explained.cpuaverage_arithmetic),
    ):
        state = "on" if rule in explained.rules else "off"
        print(f"  {rule} ({state}) trips when {judged} is above\n    {arithmetic}\n")
    print("How long a steady load lasts from the job's start:\n")
    output.write_table(
        ["LOAD (CPUS)", "OVER", "CPUBURST", "CPUAVERAGE"],
        (
            [
                format_number(overuse.cpus),
                f"{overuse.cpus / threads - 1:+.0%}",
                _lasts(overuse.cpuburst_after_seconds),
                _lasts(overuse.cpuaverage_after_seconds),
            ]
            for overuse in explained.overuse
        ),
        left=4,
    )
    print(
        f'\nTo allow "50% over" ({format_number(threads * 1.5)} CPUs), set delta_cpufactor = 1.5, '
        "and average_cpufactor = 1.5\nif cpuaverage is on. delta_percent_over = 50 "
        "does not do that: "
        "it adds half of one CPU."
    )


def _lasts(seconds: float | None) -> str:
    return "never trips" if seconds is None else f"trips at {format_number(seconds)} s"


def write_outcome(outcome: Outcome) -> None:
    for violation in outcome.violations:
        moment = violation.elapsed_seconds
        print(
            f"At {format_number(moment)} s ({format_hms(moment)}), {violation.rule} would "
            f"{violation.action} the job: {violation.message}\n  {violation.arithmetic}"
        )
    if not outcome.violations:
        print("No rule would be broken.")
    if outcome.cpupercent is None:
        print("The profile ends before the first poll, so it has no cpupercent.")
    else:
        print(f"The last cpupercent is {outcome.cpupercent:.1f}.")


def write_hits(hits: Iterable[tuple[Job, Outcome]]) -> None:
    output.write_table(
        ["JOBID", "RUN", "USER", "WHEN", "RULE", "ACTION", "AFTER", "MESSAGE"],
        (
            [
                job.jobid,
                str(job.run),
                job.user,
                output.format_date((job.start or 0) + violation.elapsed_seconds),
                violation.rule,
                violation.action,
                format_hms(violation.elapsed_seconds),
                violation.message,
            ]
            for job, outcome in hits
            for violation in outcome.violations
        ),
        left=6,
    )
