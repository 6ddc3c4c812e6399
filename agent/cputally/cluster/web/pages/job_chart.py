"""Turns a job's use over time into panels, with what it asked for and its limits."""

from collections.abc import Iterator, Mapping, Sequence

from cputally.cluster.reports.timeline import JobTimeline, Values
from cputally.cluster.web.pages.charts import Chart, Line, Panel, Series
from cputally.model.run import Rule, Run
from cputally.output import device_series
from cputally.output.limit_lines import cput_limit_of, moments_of
from cputally.util.units import format_number, format_size

UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
COLOURS = 8


def chart_of(timeline: JobTimeline, cpu_limits: Mapping[Rule, float]) -> Chart:
    runs, (since, until) = list(timeline.runs.values()), timeline.span
    unit = next((name for name, each in UNITS.items() if until - since > 3 * each), "seconds")
    seconds = UNITS[unit]

    def lines(moments: Iterator[tuple[str, float, str]]) -> list[Line]:
        return [
            Line(text, at / seconds, kind) for text, at, kind in moments if since <= at <= until
        ]

    cpus = Panel("CPUs", _series(timeline.of("cpus")), moments=lines(_events(timeline)))
    if timeline.by == "host":
        for ncpus in sorted({run.ncpus for run in runs if run.ncpus})[-3:]:
            cpus.levels.append(Line(f"asked for {format_number(ncpus)}", ncpus))
        for rule, limit in cpu_limits.items():
            cpus.levels.append(
                Line(f"{rule} limit {format_number(round(limit, 1))}", limit, "limit")
            )
    panels = [cpus, *_other_panels(timeline, runs)] if timeline.by == "host" else [cpus]
    return Chart(panels, since / seconds, until / seconds, timeline.steps, unit, seconds)


def _series(parts: Mapping[str, Values], unit: float = 1, label: str = "used") -> list[Series]:
    """Return a series for each host, step or task. A lone host's has the label."""

    def scaled(values: Values) -> Values:
        return [value and value / unit for value in values]

    if set(parts) == {""}:
        return [Series(label, scaled(parts[""]), "used" if label == "used" else "lesser")]
    after = "" if label == "used" else f", {label}"
    return [
        Series(name + after, scaled(values), f"colour{number % COLOURS}")
        for number, (name, values) in enumerate(parts.items())
    ]


def _other_panels(timeline: JobTimeline, runs: Sequence[Run]) -> Iterator[Panel]:
    if limit := cput_limit_of(runs[-1]):
        level = Line(f"cput limit {format_number(limit / 3600)} hours", limit / 3600, "limit")
        yield Panel("CPU time so far, hours", _series(timeline.of("cput"), 3600), [level])
    if resident := timeline.of("resident"):
        yield _memory_panel(timeline, runs, resident)
    for panel in device_series.panels_of(runs):
        labels = (
            panel.curves if len(panel.curves) > 1 else {"used": next(iter(panel.curves.values()))}
        )
        curves = (_series(timeline.of(name), label=label) for label, name in labels.items())
        if series := [each for own in curves for each in own]:
            yield Panel(panel.title, series)


def _memory_panel(timeline: JobTimeline, runs: Sequence[Run], resident: dict[str, Values]) -> Panel:
    requested, limit, peak = (
        max(getattr(run, name) or 0 for run in runs)
        for name in ("memory_asked_for", "memory_limit_bytes", "memory_peak_bytes")
    )
    name, size = ("GiB", 1 << 30) if max(requested, peak) >= 2 << 30 else ("MiB", 1 << 20)
    panel, cached = Panel(f"Memory, {name}", _series(resident, size)), timeline.of("memory")
    if len(cached) == 1:
        panel.series[:0] = _series(cached, size, "with page cache")
    if requested:
        panel.levels.append(Line(f"asked for {format_size(requested)}", requested / size))
    if limit and limit != requested:
        panel.levels.append(Line(f"limit {format_size(limit)}", limit / size, "limit"))
    seen = max((value or 0 for values in cached.values() for value in values), default=0)
    if peak > 1.05 * seen and timeline.span == (0, timeline.length):  # the samples missed it
        panel.levels.append(Line(f"true peak {format_size(peak)}", peak / size, "used"))
    return panel


def _events(timeline: JobTimeline) -> Iterator[tuple[str, float, str]]:
    """Yield each moment's label, its time and its style. Hosts that agree give one."""
    seen = set()
    for key, run in timeline.runs.items():
        for label, elapsed, is_limit in moments_of(run):
            if label not in seen:
                seen.add(label)
                yield label, timeline.offsets[key] + elapsed, "limit" if is_limit else "event"
    yield from ((label, at, "event") for label, at in dict(timeline.oom_kills()).items())
    yield from (("requeued", moment, "request") for moment in timeline.requeues)
