"""Our records against the scheduler's, and against each host's kernel."""

from cputally.model.table import Column, Json, Row, Table, data_columns, shown_column
from cputally.model.units import (
    BYTES,
    CPU_SECONDS,
    DATE,
    GIB_SECONDS,
    GPU_SECONDS,
    ISO_DATE,
    SECONDS,
    TEXT,
)
from cputally.output import render
from cputally.output.gaps import period_in_words
from cputally.util.text import shown

MOST_JOBS_SHOWN = 50
COUNTS = {
    "agree": "agree",
    "differ": "differ",
    "no_record": "only in the scheduler's records",
    "not_in_scheduler": "only in ours",
}
CSV_COLUMNS = """
    problem jobid cluster user account end differs_in cput scheduler_cput host unattributed_cput
    kernel_cput gaps
""".split()  # noqa: SIM905
NOT_IMPORTED = "No scheduler's record of this period has been imported; see `cputally collect -h`."


def _problem(job: Row) -> str:
    def both(name: str) -> str:
        show, figure = _UNITS.get(name, TEXT).show, job["figures"][name]
        return f"{name} {show(figure['ours'])}, not {show(figure['scheduler'])}"

    if job["differs_in"]:
        return f"differs in {'; '.join(map(both, job['differs_in']))}"
    return COUNTS[job["problem"]]


def _last_contact(host: Row) -> str:
    if not host["has_agent"]:
        return "no agent"
    return "retired" if host["retired"] else shown(host["last_contact"], ISO_DATE.show) or "never"


_UNITS = {"cput": SECONDS, "walltime": SECONDS, "memory": BYTES}
ACCOUNT_COLUMNS = (
    Column("account", "Account", unknown="(none)"),
    *(
        Column(f"{side}_{name}", title if side == "ours" else "Scheduler's", unit, is_optional)
        for name, title, unit, is_optional in (
            ("allocated_cpu_seconds", "Allocated", CPU_SECONDS, False),
            ("memory_gib_seconds", "Memory", GIB_SECONDS, True),
            ("gpu_seconds", "GPUs", GPU_SECONDS, True),
            ("cput", "Used", CPU_SECONDS, False),
        )
        for side in ("ours", "scheduler")
    ),
)
JOB_COLUMNS = (
    Column("jobid", "Job"),
    shown_column("Problem", _problem),
    Column("user", "User"),
    Column("end", "Ended", DATE),
    Column("cput", "Our cput", SECONDS),
    Column("scheduler_cput", "Scheduler's", SECONDS),
)
MISSING_COLUMNS = (
    Column("host", "Host", unknown="(not named)"),
    Column("first_day", "From"),
    Column("last_day", "To"),
    Column("unmeasured_cpu_seconds", "Unmeasured", CPU_SECONDS),
)
HOST_COLUMNS = (
    Column("host", "Host"),
    Column("gaps", "Gaps"),
    shown_column("Last contact", _last_contact),
    Column("cput", "In records", CPU_SECONDS),
    Column("unattributed_cput", "Unattributed", CPU_SECONDS),
    Column("kernel_cput", "Kernel", CPU_SECONDS),
    Column("version", "Agent"),
)


def write_reconciliation(report: Json, form: str) -> None:
    rows = [*report["jobs"], *report["hosts"]]
    table = Table(data_columns(CSV_COLUMNS), rows, gaps=report["gaps"])
    render.write(table, form, lambda: _write_in_words(report), report)


def _write_in_words(report: Json) -> None:
    counts, jobs = report["counts"], report["jobs"]
    if report["imported"]:
        title = "What the nodes saw, beside the scheduler's records"
        render.write_text(Table(ACCOUNT_COLUMNS, report["accounts"], title=title))
        print()
    print(f"Jobs that ended, {period_in_words(report)}:", end=" ")
    if report["imported"]:
        print(", ".join(f"{counts[kind]} {words}" for kind, words in COUNTS.items()) + ".\n")
    else:
        print(f"{counts['not_in_scheduler']}.\n{NOT_IMPORTED}\n")
    if jobs:
        render.write_text(Table(JOB_COLUMNS, jobs[:MOST_JOBS_SHOWN]))
        print("and more, which --format csv lists\n" if jobs[MOST_JOBS_SHOWN:] else "")
    if report["missing"]:
        title = "Hosts that sent no record of some jobs"
        render.write_text(Table(MISSING_COLUMNS, report["missing"], title=title))
        print()
    render.write_text(Table(HOST_COLUMNS, report["hosts"], title="Each host"))
