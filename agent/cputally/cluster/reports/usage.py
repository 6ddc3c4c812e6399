"""Add up what the cluster's jobs used and held in a period, and say what the total lacks.

A period holds what happened in it: a job that crosses its start or end is split. With no period,
it is all time. You see your own jobs, and those of the accounts that you manage."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cputally.cluster.accounting.measures import (
    DIMENSIONS,
    FIGURES,
    GROUPINGS,
    NONE,
    Amounts,
    column_of,
    figures_of,
)
from cputally.cluster.reports.question import Filtered, InPeriod, Text, flag, names_in, report
from cputally.model.efficiency import ratio
from cputally.model.table import Column, Json, Table
from cputally.output.gaps import period_in_words
from cputally.util.errors import UsageError
from cputally.util.units import format_share

if TYPE_CHECKING:
    from cputally.cluster.reports.context import Context

EXAMPLES = """  cputally usage --month 2026-11
  cputally usage --since 30d --by user --sort idle_cpu_seconds --top 10
  cputally usage --month 2026-11 --by day --qos normal --format csv"""

MAX_ROWS = 100_000
MOST = 0.99
_COVERAGE = (
    (
        "judged_cpu_seconds",
        "allocated_cpu_seconds",
        "Idle, efficiency: known for only {} of the CPU hours.",
    ),
    ("measured_gpu_seconds", "gpu_seconds", "Idle GPUs: known for only {} of the GPU hours."),
    ("metered_cput", "cput", "Energy: known only for jobs with {} of the CPU hours."),
)


class UsageQuestion(Filtered, InPeriod):
    by: Text = flag("LIST", f"any of {','.join(GROUPINGS)} (default: account)", "account")
    sort: Text | None = flag("COLUMN", "by its name in CSV, the worst first (default: cput)")
    top: int | None = flag("N", "only the first N rows", ge=1)


@report("usage")
def usage(context: "Context", asked: UsageQuestion) -> Table:
    by = names_in(asked.by, GROUPINGS)
    sort = asked.sort or next((name for name in by if name in ("day", "month")), "cput")
    if sort not in (*by, *FIGURES):
        raise UsageError(f"--sort: {sort!r} is not one of {', '.join((*by, *FIGURES))}")
    sums = context.sums(context.period(asked), asked)
    groups, total = sums.with_total(by)
    if len(groups) > MAX_ROWS:
        raise UsageError(
            f"that makes more than {MAX_ROWS} rows; group by less, or choose --account"
        )
    rows = [
        {name: DIMENSIONS[name].show(value) for name, value in zip(by, group, strict=True)}
        | figures_of(groups[group])
        for group in sorted(groups)
    ]
    if sort in by:
        rows.sort(key=lambda row: (row[sort] is None, row[sort]))
    else:  # the worst come first: the largest amounts, and the lowest efficiencies
        sign = 1 if sort.endswith("efficiency") else -1
        rows.sort(key=lambda row: (row[sort] is None, sign * (row[sort] or 0)))
    about = context.described(sums.period) | {"by": by}
    names = [*by, *FIGURES]
    columns = list(map(column_of, names))
    columns.insert(names.index("energy_coverage") + 1, Column("complete"))  # its released place
    return Table(
        columns,
        rows[: asked.top],
        figures_of(total),
        context.gaps(sums, by, total),
        title=f"Usage {period_in_words(about)}",
        notes=list(_notes(rows, total)),
        about=about,
    )


def _notes(rows: list[Json], total: Amounts) -> Iterator[str]:
    total = Counter(total)
    if any(row.get("account", "") is None for row in rows):
        yield f"{NONE}: neither root nor the scheduler gave these jobs an account."
    for part, whole, words in _COVERAGE:
        share = ratio(total[part], total[whole])
        if share is not None and share < MOST and (share or part == "judged_cpu_seconds"):
            yield words.format(format_share(share))
    if total["io_write_bytes"]:
        yield "Disk: local disks only. NFS and Lustre are not counted."
    if total["unmeasured_cpu_seconds"]:
        yield "Unmeasured: the part that no node recorded. The scheduler's figures stand in for it."
