"""An attempt's steps and programs: as tables, and as lines for the summary in a job's output.

`cputally finish` uses it, so it avoids pydantic and tabulate.
"""

from collections.abc import Iterator

from cputally.model.attempt import Attempt
from cputally.model.efficiency import ratio
from cputally.model.steps import OTHER, STANDING_STEPS, Program, Step, largest_programs
from cputally.model.table import Column, Json, Table
from cputally.model.units import BYTES, CPUS, NUMBER, SECONDS, SHARE
from cputally.util.text import shown
from cputally.util.units import count, format_hms, format_share

SMALLEST_SHOWN = 0.005  # of the job's cput
NAMED_IN_A_LINE = 3
STEP_COLUMNS = (
    Column("id", "Step"),
    Column("name", "Name", is_optional=True, unknown=""),
    Column("outcome", "Outcome", is_optional=True),
    Column("cput", "cput", SECONDS),
    Column("walltime", "Walltime", SECONDS),
    Column("average_cpus", "CPUs", CPUS),
    Column("memory_needed_bytes", "Memory", BYTES, is_optional=True),
    Column("task_count", "Tasks", NUMBER, is_optional=True),
    Column("task_cputs", "Task cput", is_optional=True, unknown=""),
)
PROGRAM_COLUMNS = (
    Column("name", "Program"),
    Column("cput", "cput", SECONDS),
    Column("share", "Share", SHARE),
    Column("threads", "Threads", NUMBER, unknown=""),
    Column("memory_resident_peak_bytes", "Memory", BYTES, unknown=""),
    Column("syscall_bytes", "I/O", BYTES, is_optional=True, unknown=""),
    Column("note", "Note", is_optional=True, unknown=""),
)


def tables(attempt: Attempt) -> list[Table]:
    """Return those of its two tables that have something to tell."""
    both = (
        Table(STEP_COLUMNS, _step_rows(attempt), title="Steps"),
        Table(PROGRAM_COLUMNS, _program_rows(attempt), title="Programs"),
    )
    return [table for table in both if table.rows]


def summary_rows(attempt: Attempt) -> Iterator[tuple[str, str]]:
    for label, rows in ("Steps", _step_rows(attempt)), ("Programs", _program_rows(attempt)):
        largest = sorted(rows, key=lambda row: -(row["cput"] or 0))[:NAMED_IN_A_LINE]
        for row in largest:
            if (share := ratio(row["cput"], attempt.cput) or 0) >= SMALLEST_SHOWN:
                name = f"step {row['id']}" if "id" in row else row["name"]
                remark = row.get("note") or shown(row.get("task_cputs"), "each task {}".format)
                text = f"{name}: cput {SECONDS.in_sentence(row['cput'])} ({format_share(share)})"
                yield label, f"{text}, {remark}" if remark else text
                label = ""


def _step_rows(attempt: Attempt) -> list[Json]:
    steps = list(attempt.steps)
    if all(step.id in STANDING_STEPS for step in steps):  # which would only repeat the job
        return []
    rest = (attempt.cput or 0) - sum(step.cput or 0 for step in steps)
    # A running job's own counter is fresher than its steps'.
    if attempt.state == "finished" and rest > max(SMALLEST_SHOWN * (attempt.cput or 0), 1):
        steps.append(Step("(rest)", "(rest)", rest))
    return list(map(_step_row, steps))


def _step_row(step: Step) -> Json:
    cputs = sorted(task.cput for task in step.tasks)
    name = count(step.count, "step") if step.id == OTHER else step.name
    return step.as_json() | {
        "name": None if name == step.id else name,
        "outcome": step.outcome and step.outcome.replace("_", " "),
        "average_cpus": ratio(step.cput, step.walltime),
        "task_cputs": f"{format_hms(cputs[0])} to {format_hms(cputs[-1])}" if cputs[1:] else None,
    }


def _program_rows(attempt: Attempt) -> list[Json]:
    programs = [each for each in attempt.programs if each.name != OTHER]
    if not programs:
        return []
    cput = sum(each.cput for each in attempt.programs)
    notable = (
        max(programs, key=lambda each: each.memory_resident_peak_bytes or 0),
        max(programs, key=lambda each: each.syscall_bytes),
    )
    kept = (each for each in programs if each.cput > SMALLEST_SHOWN * cput or each in notable)
    return [_program_row(each, cput) for each in largest_programs(kept, cput)]


def _program_row(program: Program, cput: float) -> Json:
    children = ratio(program.children_cput, program.cput) or 0
    note = f"{format_share(children)} of it in children too short to see"
    return program.as_json() | {
        "share": ratio(program.cput, cput),
        "threads": program.threads or None,
        "syscall_bytes": program.syscall_bytes or None,
        "note": note if children >= 0.05 else None,
    }
