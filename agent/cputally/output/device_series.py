"""A profile's GPU, energy and disk figures as curves, for plots and pages alike."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from cputally.model.run import Run

GIB = 1 << 30
Figures = Mapping[str, float]


class Panel(NamedTuple):
    title: str
    shown_by: str  # a job has the panel if it has this figure
    curves: dict[str, str]  # each figure, by its label
    unit: float = 1


GPU_BUSY = Panel("GPUs busy, %", "gpu_utilization", {"GPUs": "gpu_busy_seconds"}, 0.01)
PANELS = (
    GPU_BUSY,
    Panel("GPU memory, GiB", "gpu_memory_peak_bytes", {"used": "gpu_memory_bytes"}, GIB),
    Panel("Energy so far, Wh", "energy_joules", {"used": "energy_joules"}, 3600),
    Panel(
        "Local disk so far, GiB",
        "io_write_bytes",
        {"written": "io_write_bytes", "read": "io_read_bytes"},
        GIB,
    ),
)


def panels_of(runs: Sequence[Run]) -> list[Panel]:
    return [each for each in PANELS if any(getattr(run, each.shown_by) is not None for run in runs)]


def curve(panel: Panel, figure: str, rows: Sequence[Figures]) -> list[float]:
    """A value for each row, or NaN."""
    values = _utilizations(rows) if panel is GPU_BUSY else (row.get(figure) for row in rows)
    return [float("nan") if value is None else value / panel.unit for value in values]


def _utilizations(rows: Sequence[Figures]) -> Iterator[float | None]:
    """Rows that fall between two polls repeat the one before."""
    latest = None
    for earlier, later in pairwise([{}, *rows]):
        measured, busy = (
            later.get(name, 0) - earlier.get(name, 0)
            for name in ("gpu_measured_seconds", "gpu_busy_seconds")
        )
        yield (latest := busy / measured if measured > 0 else latest)
