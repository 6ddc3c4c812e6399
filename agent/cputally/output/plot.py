"""A profile as a picture, with the request and the limits drawn in."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cputally.model.profile import PartRow, Row
from cputally.model.run import Rule, Run
from cputally.output import device_series
from cputally.output.limit_lines import cput_limit_of, moments_of
from cputally.util.text import printable
from cputally.util.units import format_hms, format_number, format_size

USED, CACHED, REQUESTED, VERDICT = "#0072b2", "#56b4e9", "#333333", "#cc3311"
LIMIT_COLOURS, OTHERS = ("#d55e00", "#e69f00"), "#bbbbbb"
NAMED_LINES, MOST_LINES = 7, 600


def plot(run: Run, rows: Sequence[Row], cpu_limits: Mapping[Rule, float], path: Path) -> None:
    has_memory = any(row.memory_bytes is not None for row in rows)
    others = device_series.panels_of([run])
    cput_limit = cput_limit_of(run)
    count = 1 + has_memory + len(others) + bool(cput_limit)
    figure = Figure(figsize=(10, 1.5 + 2.5 * count), layout="constrained")
    panels = list(figure.subplots(count, sharex=True, squeeze=False).flat)
    unit, seconds = _unit_for(rows[-1].elapsed_seconds)
    times = [row.elapsed_seconds / seconds for row in rows]
    _draw_cpu(panels[0], run, times, rows, cpu_limits)
    if has_memory:
        _draw_memory(panels[1], run, times, rows)
    if cput_limit:
        panel, label = panels.pop(), f"cput limit: {format_hms(cput_limit)}"
        panel.plot(times, [row.cput_seconds / seconds for row in rows], color=USED, label="cput")
        panel.axhline(cput_limit / seconds, color=LIMIT_COLOURS[0], linestyle=":", label=label)
        panel.set_ylabel(f"cput, {unit}")
    for panel, shown in zip(panels[1 + has_memory :], others, strict=True):
        for (label, name), colour in zip(shown.curves.items(), (USED, CACHED), strict=False):
            values = device_series.curve(shown, name, [row.figures for row in rows])
            panel.step(times, values, where="pre", color=colour, label=label)
        panel.set_ylabel(shown.title)
    for label, at, is_limit in moments_of(run):
        colour, style = (LIMIT_COLOURS[0], ":") if is_limit else (VERDICT, "-")
        panels[0].axvline(at / seconds, color=colour, linestyle=style, label=label)
    _save(figure, run, times[-1], unit, path)


def plot_parts(run: Run, rows: Sequence[PartRow], path: Path) -> None:
    """Draw a line for each step or task. Only the busiest have a colour and a name."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    usage, used = figure.subplots(2, sharex=True)
    unit, seconds = _unit_for(rows[-1].elapsed_seconds)
    series = defaultdict(list)
    for row in rows:
        task = "" if row.task is None else f", task {row.task}"
        series[printable(f"step {row.step}{task}").replace("$", r"\$")].append(row)
    busiest = sorted(series, key=lambda name: -series[name][-1].cput_seconds)
    for place, name in enumerate(busiest[:MOST_LINES]):
        style: dict[str, Any] = {"color": f"C{place}", "label": name, "zorder": 3}
        if place >= NAMED_LINES:
            label = f"{len(series) - NAMED_LINES} others" if place == NAMED_LINES else None
            style = {"color": OTHERS, "label": label, "linewidth": 0.8}
        times = [row.elapsed_seconds / seconds for row in series[name]]
        cpus = [(row.cpu_utilization or 0) / 100 for row in series[name]]
        usage.step(times, cpus, where="pre", **style)
        used.plot(times, [row.cput_seconds / seconds for row in series[name]], **style)
    usage.set_ylabel("CPUs")
    used.set_ylabel(f"cput, {unit}")
    _save(figure, run, rows[-1].elapsed_seconds / seconds, unit, path)


def _unit_for(span: float) -> tuple[str, int]:
    return ("hours", 3600) if span > 10800 else ("minutes", 60) if span > 300 else ("seconds", 1)


def _save(figure: Figure, run: Run, end: float, unit: str, path: Path) -> None:
    panels = figure.axes
    for panel in panels:
        panel.set_ylim(0, panel.dataLim.y1 * 1.1 if panel.dataLim.y1 > 0 else 1)
        panel.set_xlim(0, end or 1)
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    panels[-1].set_xlabel(f"{unit} since the start")
    title = f"Job {run.jobid}, run {run.run} on {run.host}" + (f": {run.name}" if run.name else "")
    figure.suptitle(printable(title)[:100], parse_math=False)
    figure.savefig(path, dpi=120)


def _draw_cpu(
    panel: Axes, run: Run, times: list[float], rows: Sequence[Row], limits: Mapping[Rule, float]
) -> None:
    cpus = [(row.cpu_utilization or 0) / 100 for row in rows]
    # A row's utilisation is that of the time before it.
    panel.step(times, cpus, where="pre", color=USED, label="used")
    panel.fill_between(times, cpus, step="pre", color=USED, alpha=0.15)
    if run.ncpus:
        label = f"requested: {format_number(run.ncpus)}"
        panel.axhline(run.ncpus, color=REQUESTED, linestyle="--", label=label)
    for (rule, limit), colour in zip(limits.items(), LIMIT_COLOURS, strict=False):
        panel.axhline(
            limit, color=colour, linestyle=":", label=f"{rule} limit: {format_number(limit)}"
        )
    panel.set_ylabel("CPUs")


def _draw_memory(panel: Axes, run: Run, times: list[float], rows: Sequence[Row]) -> None:
    highest = max(row.memory_bytes or 0 for row in rows)
    unit, size = ("GiB", 1 << 30) if highest >= 2 << 30 else ("MiB", 1 << 20)
    for label, colour, values in (
        ("with page cache", CACHED, [row.memory_bytes for row in rows]),
        ("without page cache", USED, [row.memory_resident_bytes for row in rows]),
    ):
        scaled = [float("nan") if value is None else value / size for value in values]
        # A row has the highest value of the time before it.
        panel.step(times, scaled, where="pre", color=colour, label=label)
    for label, colour, style, limit in (
        ("requested", REQUESTED, "--", run.mem_request_bytes),
        ("memory.max", LIMIT_COLOURS[0], ":", run.memory_limit_bytes),
    ):
        if limit:
            panel.axhline(
                limit / size, color=colour, linestyle=style, label=f"{label}: {format_size(limit)}"
            )
    panel.set_ylabel(f"memory, {unit}")
