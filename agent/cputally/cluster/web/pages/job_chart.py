"""What a job used over time: of one host, or the average and the range of many."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cputally.cluster.web.pages.canvas import Canvas
from cputally.model.join import one_job
from cputally.model.profile import Trace
from cputally.model.run import Rule, Run
from cputally.output import device_series
from cputally.util.units import format_number, format_size

STEPS = 240
UNITS = {"Days": 86400, "Hours": 3600, "Minutes": 60, "Seconds": 1}
VERDICTS = {"warn": "warned", "throttle": "throttled", "kill": "killed", "impossible": "over"}


def _length(run: Run) -> float:
    return (run.walltime or 0) + (run.suspended or 0)


class Timeline:
    """The job's starts, one after the other, with the waits in the queue left out."""

    def __init__(self, every_run: Sequence[Run], host: str | None) -> None:
        self.offsets: dict[str, float] = {}
        self.requeues: list[float] = []
        length = 0.0
        for group in (attempt.runs for attempt in one_job(every_run).attempts):
            self.requeues += [length] if self.offsets else []
            first = group[0].start or 0
            self.offsets |= {run.key: length + (run.start or 0) - first for run in group}
            length = max(self.offsets[run.key] + _length(run) for run in group)
        self.runs = {run.key: run for run in every_run if host in (None, run.host)}
        self.edges = np.linspace(0, length or 1, STEPS + 1)
        self._rows = {host: row for row, host in enumerate({r.host for r in self.runs.values()})}
        # A row for each host, and NaN where it has no figure.
        self.cpus, self.memory, self.resident = np.full((3, len(self._rows), STEPS), np.nan)
        self.panels = device_series.panels_of(every_run)
        self.curves = {
            name: np.full_like(self.cpus, np.nan)
            for panel in self.panels
            for name in panel.curves.values()
        }

    def add(self, key: str, trace: Trace) -> None:
        run, edges = self.runs[key], self.edges
        points = np.frombuffer(trace.points, "<i8").reshape(-1, 4)
        if not len(points):
            return
        points = points[points[:, 0].argsort()]
        times = points[:, 0] / 1e9 - trace.started + self.offsets[key]
        cput = np.maximum.accumulate(points[:, 1] / 1e6)
        if (end := self.offsets[key] + _length(run)) > times[-1] and run.cput is not None:
            times, cput = np.append(times, end), np.append(cput, max(run.cput, cput[-1]))
            points = np.append(points, points[-1:], axis=0)
        covered = np.diff(edges.clip(times[0], times[-1]))
        row, steps = self._rows[run.host], covered > 0
        self.cpus[row, steps] = np.diff(np.interp(edges, times, cput))[steps] / covered[steps]
        # A point has the highest memory since the one before it, and a step that of its points.
        firsts = np.searchsorted(times, edges, side="right").clip(max=len(times) - 1)
        for column, table in (2, self.memory), (3, self.resident):
            values = np.where(points[:, column] < 0, np.nan, points[:, column])
            highest = np.fmax(np.fmax.reduceat(values, firsts)[:-1], values[firsts[1:]])
            table[row, steps] = highest[steps]
        if self.panels and trace.figure_points:
            self._add_curves(run, trace, steps)

    def _add_curves(self, run: Run, trace: Trace, steps: Any) -> None:
        ends = self.edges[1:][steps] - self.offsets[run.key]
        moments = [round((trace.started + end) * 1e9) for end in ends]
        figures = list(trace.figures_at(moments, run))
        for panel in self.panels:
            for name in panel.curves.values():
                values = device_series.curve(panel, name, figures)
                self.curves[name][self._rows[run.host], steps] = values

    def verdicts(self) -> Iterator[tuple[str, float]]:
        for key, run in self.runs.items():
            for each in run.violations:
                yield (
                    f"{VERDICTS[each.action]}: {each.rule}",
                    self.offsets[key] + each.elapsed_seconds,
                )

    def oom_kills(self) -> Iterator[tuple[str, float]]:
        """The kernel counts them, but does not say when."""
        for key, run in self.runs.items():
            memory = np.nan_to_num(self.memory[self._rows[run.host]])
            if run.outcome == "out_of_memory":
                yield "out of memory", self.offsets[key] + _length(run)
            elif run.oom_kills:
                yield "out of memory (about here)", self.edges[memory.argmax() + 1]


def draw(canvas: Canvas, timeline: Timeline, cpu_limits: Mapping[Rule, float]) -> None:
    colours, panels, runs = canvas.colours, canvas.panels(), timeline.runs.values()
    first_of_devices = len(panels) - len(timeline.panels)
    cpu, *others = panels[:first_of_devices]
    length = timeline.edges[-1]
    unit = next((name for name, each in UNITS.items() if length > 3 * each), "Seconds")
    seconds = UNITS[unit]
    edges = timeline.edges / seconds

    def line(panel: Axes, label: str, level: float, is_limit: bool = False) -> None:
        colour, style = (colours.limit, ":") if is_limit else (colours.text, "--")
        panel.axhline(level, color=colour, linestyle=style, linewidth=1.3, label=label)

    def mark(panel: Axes, events: Any, colour: str) -> None:
        labelled = set()
        for label, moment in events:
            shown = None if label in labelled else label
            panel.axvline(moment / seconds, color=colour, label=shown, clip_on=False)
            labelled.add(label)

    _draw_use(canvas, cpu, edges, timeline.cpus, "used")
    for ncpus in sorted({run.ncpus for run in runs if run.ncpus})[-3:]:
        line(cpu, f"asked for {format_number(ncpus)}", ncpus)
    for rule, limit in cpu_limits.items():
        line(cpu, f"{rule} limit {format_number(round(limit, 1))}", limit, is_limit=True)
    mark(cpu, timeline.verdicts(), colours.event)
    mark(cpu, (("requeued", moment) for moment in timeline.requeues), colours.limit)
    cpu.set_ylabel("CPUs")
    for panel in others:
        requested = max(run.mem_request_bytes or 0 for run in runs)
        limit = max(run.memory_limit_bytes or 0 for run in runs)
        peak = max(run.memory_peak_bytes or 0 for run in runs)
        name, size = ("GiB", 1 << 30) if max(requested, peak) >= 2 << 30 else ("MiB", 1 << 20)
        if len(timeline.memory) == 1:
            cached = timeline.memory[0] / size
            panel.stairs(
                cached, edges, baseline=None, color=colours.lesser, label="with page cache"
            )
        _draw_use(canvas, panel, edges, timeline.resident / size, "used")
        if requested:
            line(panel, f"asked for {format_size(requested)}", requested / size)
        if limit and limit != requested:
            line(panel, f"limit {format_size(limit)}", limit / size, is_limit=True)
        if peak > 1.05 * np.nan_to_num(timeline.memory).max():  # the samples missed it
            label = f"true peak {format_size(peak)}"
            panel.axhline(peak / size, color=colours.used, linestyle="-.", linewidth=1, label=label)
        mark(panel, ((None, moment) for moment in timeline.requeues), colours.limit)
        panel.set_ylabel(f"Memory, {name}")
    mark([cpu, *others][-1], timeline.oom_kills(), colours.event)
    for panel, shown in zip(panels[first_of_devices:], timeline.panels, strict=True):
        for (label, name), colour in zip(
            shown.curves.items(), (colours.used, colours.limit), strict=False
        ):
            _draw_use(canvas, panel, edges, timeline.curves[name], label, colour)
        panel.set_ylabel(shown.title)
    panels[-1].set(xlim=(0, edges[-1]), xlabel=f"{unit} of running")


def _draw_use(
    canvas: Canvas, panel: Axes, edges: Any, hosts: Any, label: str, colour: str = ""
) -> None:
    colour = colour or canvas.colours.used
    with warnings.catch_warnings(action="ignore"):  # of a step in which no host has a figure
        mean, low, high = (each(hosts, axis=0) for each in (np.nanmean, np.nanmin, np.nanmax))
    band = None
    if len(hosts) > 1:
        label, band = f"{label}, average host", "least to most"
    else:
        low = np.zeros_like(high)
    panel.stairs(mean, edges, baseline=None, color=colour, linewidth=1.6, label=label)
    panel.stairs(high, edges, baseline=low, fill=True, color=colour, alpha=0.17, label=band)
