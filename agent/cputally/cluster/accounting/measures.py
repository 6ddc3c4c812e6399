"""Declares what is added up, and what it is grouped by.

The stored totals, the SQL, `--by`, `--sort`, the filters, the bill, JSON, CSV and the pages all
follow from these. docs/architecture.md walks through adding one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from cputally.cluster.accounting.calendar import SECOND, month_name
from cputally.cluster.accounting.shares import Share
from cputally.model.attempt import Attempt
from cputally.model.efficiency import ratio
from cputally.model.table import Column
from cputally.model.units import (
    BYTES,
    COUNT,
    CPU_SECONDS,
    GIB_SECONDS,
    GPU_SECONDS,
    JOULES,
    SHARE,
    Unit,
)

GIB = 1 << 30
NONE = "(none)"
# Amounts are stored as whole numbers, so that every sum is exact: this many to each unit.
STEPS = {CPU_SECONDS: SECOND, GPU_SECONDS: SECOND, GIB_SECONDS: 1024}
Amounts = Mapping[str, int]  # by the name of a measure or a count, as they are stored


class Cut(NamedTuple):
    """A slice that a period's start or end goes through, and how much of it lies before that."""

    whole: Amounts
    time: int
    whole_time: int
    cput: int


def evenly(cut: Cut, name: str) -> int:
    return cut.whole[name] * cut.time // cut.whole_time


def by_profile(cut: Cut, name: str) -> int:
    return cut.whole[name] * cut.cput // cut.whole["cput"] if cut.whole["cput"] else 0


def held_less_used(cut: Cut, name: str) -> int:
    if not cut.whole[name]:
        return 0
    return evenly(cut, "judged_cpu_seconds") - by_profile(cut, "judged_cput")


@dataclass(frozen=True)
class Measure:
    name: str
    unit: Unit
    of: Callable[[Share], float]
    title: str = ""  # without one, only programs get it
    split: Callable[[Cut, str], int] = evenly  # within a day
    known_by: str | None = None  # it is unknown, and not 0, while that measure is 0
    is_internal: bool = False  # it only serves other figures

    @cached_property
    def steps(self) -> int | None:
        return STEPS.get(self.unit)

    def value(self, amounts: Amounts) -> float | None:
        if self.known_by and not amounts.get(self.known_by):
            return None
        amount = amounts.get(self.name, 0)
        return amount / self.steps if self.steps else amount


@dataclass(frozen=True)
class Ratio:
    name: str
    part: str
    whole: str
    title: str = ""
    known_by: str | None = None
    unit: Unit = SHARE

    def value(self, amounts: Amounts) -> float | None:
        if self.known_by and not amounts.get(self.known_by):
            return None
        return ratio(amounts.get(self.part, 0), amounts.get(self.whole))


@dataclass(frozen=True)
class JobCount:
    """Counts each job once: all of them, or those that lack something."""

    name: str
    title: str
    lacking: str | None = None
    unit: Unit = COUNT

    def value(self, amounts: Amounts) -> int:
        return amounts.get(self.lacking or "jobs", 0)


def _idle(share: Share) -> float:
    return share.cpu_use.held - share.cpu_use.used if share.is_underused else 0


def _cpu_seconds(share: Share) -> float:
    return share.held.ncpus * share.walltime


def _gib_seconds(share: Share, size: float) -> float:
    return min(size, share.held.memory) / GIB * share.walltime


def _counter(name: str, unit: Unit, title: str) -> Measure:
    """Declare one of a run's counters, which is unknown where no run has it."""
    return Measure(name, unit, lambda share: share.used(name), title, known_by=name)


def _internal(name: str, unit: Unit, of: Callable[[Share], float], **more: Any) -> Measure:
    return Measure(name, unit, of, is_internal=True, **more)


# In the order of the columns. Programs read CSV by position, so a new one goes last.
_DECLARED: tuple[Measure | Ratio | JobCount, ...] = (
    JobCount("jobs", "Jobs"),
    Measure("cput", CPU_SECONDS, lambda share: share.used("cput"), "Used", by_profile),
    Measure("allocated_cpu_seconds", CPU_SECONDS, _cpu_seconds, "Allocated"),
    Measure("idle_cpu_seconds", CPU_SECONDS, _idle, "Idle", held_less_used),
    _internal("judged_cput", CPU_SECONDS, lambda share: share.cpu_use.used, split=by_profile),
    _internal("judged_cpu_seconds", CPU_SECONDS, lambda share: share.cpu_use.held),
    Ratio("efficiency", part="judged_cput", whole="judged_cpu_seconds", title="Efficiency"),
    Measure("memory_gib_seconds", GIB_SECONDS, lambda s: _gib_seconds(s, s.held.memory), "Memory"),
    _internal("peak_gib_seconds", GIB_SECONDS, lambda s: _gib_seconds(s, s.memory_peak)),
    _internal(
        "judged_gib_seconds",
        GIB_SECONDS,
        lambda share: _gib_seconds(share, share.held.memory if share.memory_peak else 0),
    ),
    Ratio("memory_efficiency", "peak_gib_seconds", "judged_gib_seconds", "Mem eff"),
    Measure("gpu_seconds", GPU_SECONDS, lambda share: share.held.gpus * share.walltime, "GPUs"),
    Measure(
        "idle_gpu_seconds",
        GPU_SECONDS,
        lambda share: share.used("gpu_idle_seconds"),
        "Idle GPUs",
        known_by="measured_gpu_seconds",
    ),
    _internal("busy_gpu_seconds", GPU_SECONDS, lambda share: share.used("gpu_busy_seconds")),
    Ratio("gpu_efficiency", "busy_gpu_seconds", "measured_gpu_seconds", "GPU eff"),
    _counter("energy_joules", JOULES, "Energy"),
    _counter("io_read_bytes", BYTES, "Disk read"),
    _counter("io_write_bytes", BYTES, "Disk written"),
    JobCount("unmeasured_jobs", "Unmeasured jobs", lacking="no_record"),
    Measure(
        "unmeasured_cpu_seconds",
        CPU_SECONDS,
        lambda share: 0 if share.run else _cpu_seconds(share),
        "Unmeasured",
    ),
    Measure("measured_gpu_seconds", GPU_SECONDS, lambda share: share.used("gpu_measured_seconds")),
    _internal(
        "metered_cput",
        CPU_SECONDS,
        lambda share: share.used("cput") if share.run and share.run.energy_joules else 0,
        split=by_profile,
    ),
    Ratio("energy_coverage", "metered_cput", "cput", known_by="energy_joules"),
    Measure(
        "gpu_share_seconds", GPU_SECONDS, lambda s: s.held.gpu_shares * s.walltime, "GPU shares"
    ),
    Measure("billing_seconds", CPU_SECONDS, lambda share: share.held.billing * share.walltime),
)
MEASURES = {each.name: each for each in _DECLARED if isinstance(each, Measure)}
FIGURES = {
    each.name: each for each in _DECLARED if not (isinstance(each, Measure) and each.is_internal)
}
_ALWAYS_SHOWN = ("jobs", "cput", "allocated_cpu_seconds", "idle_cpu_seconds", "efficiency")


@dataclass(frozen=True)
class Dimension:
    name: str
    of: Callable[[Attempt], Any] | None = None  # None for those that only a slice of one has
    title: str = ""
    kind: type = str
    show: Callable[[Any], Any] = lambda stored: stored or None
    is_internal: bool = False  # reports use it, and users cannot
    follows_from: tuple[str, ...] = ()  # if it is not stored, but worked out from these


DIMENSIONS = {
    each.name: each
    for each in (
        Dimension("account", lambda attempt: attempt.trusted("account")),
        Dimension("user", lambda attempt: attempt.user),
        Dimension("queue", lambda attempt: attempt.trusted("queue")),
        Dimension("qos", lambda attempt: attempt.qos, "QOS"),
        Dimension("reservation", lambda attempt: attempt.reservation),
        Dimension("outcome", lambda attempt: attempt.outcome),
        Dimension("host"),
        Dimension("gpu_type", title="GPU type"),
        Dimension("department", follows_from=("account", "month")),
        Dimension("day", kind=int, show=lambda day: date.fromordinal(day).isoformat()),
        Dimension("month", kind=int, show=month_name),
        Dimension("measured", kind=bool, show=bool, is_internal=True),
        # What the job's figures lack, as the reasons of gaps with commas between them.
        Dimension("lacks", is_internal=True),
    )
}
GROUPINGS = tuple(name for name, each in DIMENSIONS.items() if not each.is_internal)
FILTERS = tuple(name for name in GROUPINGS if DIMENSIONS[name].kind is str)
STORED_DIMENSIONS = tuple(name for name, each in DIMENSIONS.items() if not each.follows_from)
OF_AN_ATTEMPT = {name: each.of for name, each in DIMENSIONS.items() if each.of}
# The dimensions that each set of stored totals has, the smallest set first.
ROLLUPS = {
    "by host": ("host", "day", "month", "measured", "lacks"),
    "by owner": tuple(name for name in STORED_DIMENSIONS if name != "host"),
    "by all": STORED_DIMENSIONS,
}

_STORED = [(name, each.of, each.steps or 1) for name, each in MEASURES.items()]


def amounts_of(share: Share) -> dict[str, int]:
    return {name: round(of(share) * steps) for name, of, steps in _STORED}


def figures_of(amounts: Amounts) -> dict[str, Any]:
    return {name: each.value(amounts) for name, each in FIGURES.items()}


def column_of(name: str) -> Column:
    """Return the column of a dimension or a figure."""
    if dimension := DIMENSIONS.get(name):
        return Column(name, dimension.title or name.capitalize(), unknown=NONE)
    figure = FIGURES[name]
    return Column(name, figure.title, figure.unit, is_optional=name not in _ALWAYS_SHOWN)
