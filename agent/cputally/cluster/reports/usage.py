"""What was used and held in a period, by account, user, queue or host."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from cputally.cluster.accounting.amounts import Amounts
from cputally.cluster.reports.context import Context, InPeriod, Json, Owned, Text, seconds
from cputally.cluster.reports.gaps import completeness, expiry
from cputally.cluster.reports.sums import Sum, add_up, view_for
from cputally.util.errors import UsageError

GROUPINGS = ("account", "user", "queue", "host")
MIB_IN_GIB = 1024


class UsageQuestion(InPeriod, Owned):
    by: Text = "account"
    sort: Text = "cput"
    top: int | None = Field(default=None, ge=1)


def device_figures(total: Any) -> Json:
    """Of Amounts or a Charge. None if no run had the figure."""
    return {
        "measured_gpu_seconds": seconds(total.gpus_measured),
        "idle_gpu_seconds": seconds(total.gpus_idle) if total.gpus_measured else None,
        "energy_joules": total.energy or None,
        "io_read_bytes": total.io_read or None,
        "io_write_bytes": total.io_written or None,
    }


def _figures(sums: Sequence[Sum]) -> Json:
    measured, told = ([each for each in sums if each.measured == wanted] for wanted in (1, 0))
    total = Amounts(*map(sum, zip(*(each.amounts for each in measured), strict=True)))
    judged = total.memory_judged
    return {
        "jobs": sum(each.jobs for each in measured),
        "cput": seconds(total.cput),
        "allocated_cpu_seconds": seconds(total.allocated),
        "idle_cpu_seconds": seconds(total.idle),
        "efficiency": total.used / total.allocated if total.allocated else None,
        "memory_gib_seconds": total.memory_held / MIB_IN_GIB,
        "memory_efficiency": total.memory_needed / judged if judged else None,
        "gpu_seconds": seconds(total.gpus_held),
        **device_figures(total),
        "gpu_efficiency": total.gpus_busy / total.gpus_measured if total.gpus_measured else None,
        "energy_coverage": total.metered_cput / total.cput if total.energy and total.cput else None,
        "unmeasured_jobs": sum(each.jobs for each in told),
        "unmeasured_cpu_seconds": seconds(sum(each.amounts.allocated for each in told)),
    }


FIGURES = tuple(_figures([]))


def usage(context: Context, asked: UsageQuestion) -> Json:
    by = list(dict.fromkeys(name.strip() for name in asked.by.split(",")))
    if unknown := set(by) - set(GROUPINGS):
        raise UsageError(f"--by: {min(unknown)!r} is not one of {', '.join(GROUPINGS)}")
    if asked.sort not in (*by, *FIGURES):
        raise UsageError(f"--sort: {asked.sort!r} is not one of {', '.join((*by, *FIGURES))}")
    period = context.period(asked)
    sums = add_up(context, period, by, asked)
    grouped = defaultdict(list)
    for each in sums:
        grouped[each.names].append(each)
    rows = [dict(zip(by, names, strict=True)) | _figures(own) for names, own in grouped.items()]
    rows.sort(key=lambda row: [row[name] or "" for name in by])
    if asked.sort in by:
        rows.sort(key=lambda row: (row[asked.sort] is None, row[asked.sort]))
    else:  # the worst come first: the largest amounts, and the lowest efficiencies
        sign = 1 if asked.sort.endswith("efficiency") else -1
        rows.sort(key=lambda row: (row[asked.sort] is None, sign * (row[asked.sort] or 0)))
    whole = add_up(context, period, [], asked) if "host" in by else sums
    expired = expiry(context, period) if view_for(context, period, by, asked) is None else []
    return {
        **context.described(period),
        "by": by,
        "rows": rows[: asked.top],
        "total": _figures(whole),
        **completeness(context, period, whole, *expired),
    }
