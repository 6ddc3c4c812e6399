"""The cluster's usage."""

from collections.abc import Callable
from typing import Any

from cputally.report import output
from cputally.report.gaps import Json, period_in_words, write_gaps
from cputally.util.text import shown
from cputally.util.units import format_energy, format_share, format_size

MOST = 0.99
NO_ACCOUNT = "(none)"


def hours(seconds: float) -> str:
    """With enough digits to show that a small amount is not zero."""
    amount = seconds / 3600
    return (
        f"{amount:,.1f}"
        if abs(amount) >= 1 or not amount
        else f"{amount:.4f}".rstrip("0").ljust(3, "0")
    )


COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "jobs": ("JOBS", "{:,}".format),
    "cput": ("USED", hours),
    "allocated_cpu_seconds": ("ALLOCATED", hours),
    "idle_cpu_seconds": ("IDLE", hours),
    "efficiency": ("EFFICIENCY", format_share),
    "memory_gib_seconds": ("MEMORY", hours),
    "memory_efficiency": ("MEM EFF", format_share),
    "gpu_seconds": ("GPUS", hours),
    "idle_gpu_seconds": ("IDLE GPUS", hours),
    "gpu_efficiency": ("GPU EFF", format_share),
    "energy_joules": ("ENERGY", format_energy),
    "io_read_bytes": ("DISK READ", format_size),
    "io_write_bytes": ("DISK WRITTEN", format_size),
    "unmeasured_jobs": ("UNMEASURED JOBS", "{:,}".format),
    "unmeasured_cpu_seconds": ("UNMEASURED", hours),
}
COVERAGE = ("measured_gpu_seconds", "energy_coverage")


def write_usage(report: Json, form: str) -> None:
    if form == "json":
        output.write_json(report)
        return
    if form == "csv":
        rows = (row | {"complete": report["complete"]} for row in report["rows"])
        output.write_csv([*report["by"], *COLUMNS, *COVERAGE, "complete"], rows)
    else:
        _write_table(report)
    write_gaps(report, form)


def _write_table(report: Json) -> None:
    by, total = report["by"], report["total"]
    columns = [name for index, name in enumerate(COLUMNS) if index < 5 or total[name]]
    units = {"cput": "CPU hours", "memory_gib_seconds": "GiB hours", "gpu_seconds": "GPU hours"}
    used = ", ".join(words for name, words in units.items() if name in columns)
    print(f"Usage {period_in_words(report)}. Amounts are {used}.\n")
    rows = [*report["rows"], dict.fromkeys(by, "") | {by[0]: "total"} | total]
    output.write_table(
        [*map(str.upper, by), *(COLUMNS[name][0] for name in columns), ""],
        (
            [
                *(NO_ACCOUNT if row[name] is None else row[name] for name in by),
                *(shown(row[name], COLUMNS[name][1]) for name in columns),
                "",
            ]
            for row in rows
        ),
        left=len(by),
    )
    if any(row.get("account", "") is None for row in rows):
        print(f"\n{NO_ACCOUNT}: neither root nor the scheduler gave these jobs an account.")
    if 0 < total["measured_gpu_seconds"] < MOST * total["gpu_seconds"]:
        share = format_share(total["measured_gpu_seconds"] / total["gpu_seconds"])
        print(f"\nIdle GPUs: known for only {share} of the GPU hours.")
    if (metered := total["energy_coverage"]) and metered < MOST:
        print(f"\nEnergy: known only for jobs with {format_share(metered)} of the CPU hours.")
    if total["io_write_bytes"]:
        print("\nDisk: local disks only. NFS and Lustre are not counted.")
    if total["unmeasured_jobs"]:
        print("\nUnmeasured: held by jobs that only the scheduler knows. No other column has them.")
