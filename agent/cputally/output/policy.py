"""`policy explain` and `policy replay` in words."""

from collections.abc import Iterable

from cputally.model.run import Run, Violation
from cputally.model.table import Table, data_columns, shown_column
from cputally.model.units import DATE, SECONDS
from cputally.output import render
from cputally.policy.explain import Explanation, Overuse
from cputally.policy.replay import Replayed
from cputally.util.units import format_hms, format_number

JOB_COLUMNS = ("jobid", "run", "scheduler", "user", "account", "ncpus", "start")
OVERUSE_COLUMNS = (
    *data_columns(["ncpus", "cpuburst_limit_cpus", "cpuaverage_limit_cpus", *Overuse.model_fields]),
    shown_column("Load (CPUs)", lambda row: format_number(row["cpus"])),
    shown_column("Over", lambda row: f"{row['cpus'] / row['threads'] - 1:+.0%}"),
    shown_column("cpuburst", lambda row: _lasts(row["cpuburst_after_seconds"])),
    shown_column("cpuaverage", lambda row: _lasts(row["cpuaverage_after_seconds"])),
)
HIT_COLUMNS = (
    *data_columns([*JOB_COLUMNS, *Violation.model_fields]),
    *(shown_column(name, name) for name in ("jobid", "run", "user")),
    shown_column("When", lambda row: (row["start"] or 0) + row["elapsed_seconds"], DATE),
    *(shown_column(name, name) for name in ("rule", "action")),
    shown_column("After", "elapsed_seconds", SECONDS),
    shown_column("Message", "message"),
)


def write_explanation(explained: Explanation, form: str) -> None:
    whole = explained.model_dump(mode="json")
    table = Table(OVERUSE_COLUMNS, [whole | overuse for overuse in whole["overuse"]])
    render.write(table, form, lambda: _explain_in_words(explained, table), whole)


def _explain_in_words(explained: Explanation, overuse: Table) -> None:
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
    render.write_text(overuse)
    print(
        f'\nTo allow "50% over" ({format_number(threads * 1.5)} CPUs), set delta_cpufactor = 1.5, '
        "and average_cpufactor = 1.5\nif cpuaverage is on. delta_percent_over = 50 "
        "does not do that: "
        "it adds half of one CPU."
    )


def _lasts(seconds: float | None) -> str:
    return "never trips" if seconds is None else f"trips at {format_number(seconds)} s"


def write_replayed(outcome: Replayed, form: str) -> None:
    whole = outcome.model_dump(mode="json")
    table = Table(data_columns(Violation.model_fields), whole["violations"])
    render.write(table, form, lambda: _replayed_in_words(outcome), whole)


def _replayed_in_words(outcome: Replayed) -> None:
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


def write_hits(hits: Iterable[tuple[Run, Replayed]], form: str) -> None:
    """Print a row for each verdict, or in JSON one for each run."""
    rows = (
        run.model_dump(include=set(JOB_COLUMNS)) | hit.model_dump(mode="json") for run, hit in hits
    )
    if form != "json":
        rows = (row | violation for row in rows for violation in row["violations"])
    render.write(Table(HIT_COLUMNS, rows), form)
