"""The advice for each kind of job, and how a back-test of it fared."""

import re
from collections.abc import Iterator, Sequence

from cputally.model.efficiency import ratio
from cputally.model.table import Column, Json, Table, data_columns
from cputally.model.units import COUNT, SHARE, Unit
from cputally.output import answer as text
from cputally.output import render
from cputally.policy.advice.backtest import Backtest
from cputally.policy.advice.by_kind import KindAdvice
from cputally.policy.advice.history import GIB, MIB, Lesson
from cputally.policy.advice.kinds import NEXTFLOW, SNAKEMAKE
from cputally.util.text import printable
from cputally.util.units import count, format_cpus, format_hours, format_number

COLUMNS = """
    name user jobs suggested_ncpus suggested_mem_bytes suggested_walltime request_lines
    least_memory_bytes most_memory_bytes least_walltime most_walltime mem_request_bytes
    walltime_limit ncpus saved_cpu_seconds saved_memory_gib_seconds saved_limit_seconds workflow
""".split()  # noqa: SIM905
SMALL_SHARE = Unit("small_share", "{:.2%}".format)
_CONFIGS = {
    NEXTFLOW: ("For Nextflow, save this in a file, and name that with -c:", "process {", "}"),
    SNAKEMAKE: ("For Snakemake, put this in the workflow's profile:", "set-resources:", ""),
}


def write_advice(kinds: Sequence[KindAdvice], form: str) -> None:
    """Print the kinds, those with the most to save first."""
    rows = sorted(((_row(each), each) for each in kinds), key=lambda pair: _rank(pair[0]))

    def as_text() -> None:
        blocks = [_as_text(advice) for _, advice in rows]
        for workflow, (lead, *around) in _CONFIGS.items():
            own = [row["config"] for row, _ in rows if row["workflow"] == workflow]
            if lines := [line for config in own for line in config[1 : -1 if around[1] else None]]:
                blocks += [lead, "\n".join(filter(None, [around[0], *lines, around[1]]))]
        remarks = (each.text for _, advice in rows for each in advice.answer.details)
        print(*blocks, *text.filled(dict.fromkeys(remarks)), sep="\n\n")

    render.write(Table(data_columns(COLUMNS), [row for row, _ in rows]), form, as_text)


def _rank(row: Json) -> tuple[float, ...]:
    names = "saved_cpu_seconds", "saved_memory_gib_seconds", "saved_limit_seconds"
    return tuple(-(row[name] or 0) for name in names)


def _row(advice: KindAdvice) -> Json:
    kind, latest, history, given = advice
    suggestion, memory, time = given.suggestion, history.memory, history.time
    walltime = sum(use.time.amount for use in history.uses)

    def saved(old: float | None, new: float | None, times: float) -> float | None:
        return round((old - new) * times) if old and new else None

    return {
        "name": kind.name,
        "user": kind.user,
        "jobs": len(history.uses),
        "suggestion": suggestion.as_json(),
        "request_lines": given.request_lines,
        "findings": [each._asdict() for each in given.findings + given.details],
        **{f"suggested_{name}": each for name, each in suggestion.as_json().items()},
        "least_memory_bytes": memory.least or None,
        "most_memory_bytes": memory.most or None,
        "least_walltime": time.least if time.jobs else None,
        "most_walltime": time.most,
        "mem_request_bytes": latest.memory_limit,
        "walltime_limit": latest.walltime_limit,
        "ncpus": latest.ncpus,
        "saved_cpu_seconds": saved(latest.ncpus, suggestion.ncpus, walltime),
        "saved_memory_gib_seconds": saved(
            latest.memory_limit, suggestion.mem_bytes, walltime / GIB
        ),
        "saved_limit_seconds": saved(latest.walltime_limit, suggestion.walltime, len(history.uses)),
        "workflow": kind.workflow,
        "config": _config(advice),
    }


def _config(advice: KindAdvice) -> list[str]:
    """Return the suggestion in the syntax of the job's workflow manager."""
    kind, suggestion = advice.kind, advice.answer.suggestion
    memory = suggestion.mem_bytes and -(-suggestion.mem_bytes // MIB)
    minutes = suggestion.walltime and suggestion.walltime // 60
    if kind.workflow == NEXTFLOW:
        values = {
            "cpus": suggestion.ncpus,
            "memory": memory and f"{memory}.MB",
            "time": minutes and f"{minutes}.min",
        }
        # A job's name has _ for each : of its process, and the selector is a regular expression.
        selector = re.sub(r"[^A-Za-z0-9]", ".", kind.name)
        lines = [f"        {name} = {value}" for name, value in values.items() if value]
        return (
            ["process {", f"    withName: '{selector}' {{", *lines, "    }", "}"] if lines else []
        )
    if kind.workflow == SNAKEMAKE:
        values = {"cpus_per_task": suggestion.ncpus, "mem_mb": memory, "runtime": minutes}
        lines = [f"    {name}: {value}" for name, value in values.items() if value]
        return ["set-resources:", f"  {kind.name}:", *lines] if lines else []
    return []


def figures_of_kind(advice: KindAdvice) -> list[tuple[str, str]]:
    """Return what its jobs needed and asked for, and what the advice would save, with labels."""
    row, latest, history = _row(advice), advice.latest, advice.history
    cpus = history.average_cpus and f"used up to {format_cpus(history.average_cpus)} on average"

    def hours(name: str) -> str | None:
        return format_hours(row[name]) if (row[name] or 0) > 0 else None

    figures = {
        "Memory": _learnt(history.memory, latest.memory_limit),
        "Time": _learnt(history.time, latest.walltime_limit),
        "CPUs": text.listed(
            ("{}", cpus), ("asks for {}", latest.ncpus and format_number(latest.ncpus))
        ),
        "Would save": text.listed(
            ("{} CPU hours", hours("saved_cpu_seconds")),
            ("{} GiB hours", hours("saved_memory_gib_seconds")),
            ("{} hours of time limits", hours("saved_limit_seconds")),
        ),
    }
    return list(figures.items())


def _as_text(advice: KindAdvice) -> str:
    kind, _, history, given = advice
    whose = f" of {kind.user}" if kind.user else ""
    title = printable(f"{kind.name}: learnt from {count(len(history.uses), 'job')}{whose}")
    request = "\n".join(map(printable, given.request_lines)) or "Keep its request as it is."
    findings = text.filled(each.text for each in given.findings)
    return "\n\n".join([f"{title}\n{text.labelled(figures_of_kind(advice))}", *findings, request])


def _learnt(lesson: Lesson, limit: float | None) -> str:
    needed = "needed {}" if lesson.jobs else "needed at least {}"
    return text.listed(
        (needed, lesson.most and lesson.range_in_words()),
        ("asks for {}", limit and lesson.resource.show(limit)),
    )


def backtest_table(result: Backtest) -> Table:
    def rows() -> Iterator[Json]:
        for name, score in ("memory", result.memory), ("time", result.time):
            is_memory = name == "memory"
            yield {
                "resource": name,
                "jobs": result.jobs,
                "advised": score.advised,
                "killed": score.killed,
                "killed_share": ratio(score.killed, score.advised),
                "used_share": ratio(score.used, score.given),
                "freed_share": ratio(score.freed, score.requested),
                "freed_gib_seconds": round(score.freed_for_long / GIB) if is_memory else None,
                "freed_limit_seconds": None if is_memory else round(score.freed),
            }

    columns = [
        Column("resource", "Resource"),
        Column("jobs", "Jobs", COUNT),
        Column("advised", "Advised", COUNT),
        Column("killed", "Killed", COUNT),
        Column("killed_share", "Of advised", SMALL_SHARE),
        Column("used_share", "Advice used", SHARE),
        Column("freed_share", "Request freed", SHARE),
        *data_columns(["freed_gib_seconds", "freed_limit_seconds"]),
    ]
    freed = (
        f"That would have freed {format_hours(result.memory.freed_for_long / GIB)} GiB hours of "
        f"memory, and {format_hours(result.time.freed)} hours of time limits."
    )
    title = "If each job had followed the advice from the like jobs that had ended before it"
    return Table(columns, list(rows()), title=title, notes=[freed])
