"""Our records against the scheduler's, and against each host's kernel."""

from cputally.report import output
from cputally.report.gaps import Json, period_in_words, short_time, write_gaps
from cputally.report.usage import hours
from cputally.util.text import shown
from cputally.util.units import format_hms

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
NOT_IMPORTED = "No scheduler's record of this period has been imported; see `cputally import -h`."


def problem_in_words(job: Json) -> str:
    return (
        f"differs in {', '.join(job['differs_in'])}"
        if job["differs_in"]
        else COUNTS[job["problem"]]
    )


def write_reconciliation(report: Json, form: str) -> None:
    if form == "json":
        output.write_json(report)
        return
    if form == "csv":
        rows = [*report["jobs"], *report["hosts"]]
        output.write_csv(CSV_COLUMNS, (dict.fromkeys(CSV_COLUMNS) | row for row in rows))
    else:
        _write_jobs(report)
        _write_hosts(report["hosts"])
    write_gaps(report, form)


def _write_jobs(report: Json) -> None:
    print(f"Jobs that ended, {period_in_words(report)}:", end=" ")
    if not report["imported"]:
        print(f"{report['counts']['not_in_scheduler']}.\n{NOT_IMPORTED}")
        return
    print(", ".join(f"{report['counts'][kind]} {words}" for kind, words in COUNTS.items()) + ".")
    if not (jobs := report["jobs"]):
        return
    print()
    output.write_table(
        ["JOBID", "USER", "ENDED", "OUR CPUT", "SCHEDULER'S", "PROBLEM"],
        (
            [
                job["jobid"],
                job["user"],
                output.format_date(job["end"]),
                shown(job["cput"], format_hms),
                shown(job["scheduler_cput"], format_hms),
                problem_in_words(job),
            ]
            for job in jobs[:MOST_JOBS_SHOWN]
        ),
        left=3,
    )
    if len(jobs) > MOST_JOBS_SHOWN:
        print("and more, which --format csv lists")


def _write_hosts(hosts: list[Json]) -> None:
    print("\nEach host, in CPU hours:\n")
    output.write_table(
        ["HOST", "LAST CONTACT", "IN RECORDS", "UNATTRIBUTED", "KERNEL", "GAPS"],
        (
            [
                host["host"],
                "retired" if host["retired"] else shown(host["last_contact"], short_time),
                *(hours(host[name]) for name in ("cput", "unattributed_cput", "kernel_cput")),
                ",".join(host["gaps"]),
            ]
            for host in hosts
        ),
        left=2,
    )
