"""One job, or an array of them, as an answer for people and as JSON, whatever its source."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cputally.config.schema import Advice
from cputally.model.efficiency import CpuUse
from cputally.model.job import Job, add_up, fields_of
from cputally.model.join import one_job
from cputally.model.profile import Row
from cputally.model.run import Run
from cputally.model.table import Column, Json, Table, data_columns, shown_column
from cputally.model.units import BYTES, NUMBER, SECONDS, SHARE
from cputally.output import answer as text
from cputally.output import hosts, inside, job_summary, render
from cputally.output.jobs import runs_table
from cputally.policy.advice.answer import answer
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.history import History
from cputally.policy.advice.use import Use
from cputally.util.text import printable
from cputally.util.units import count

NOT_MEASURED = "No node has a record of this job. These are the scheduler's own figures."
EXPLAINED_COLUMNS = """
    jobid scheduler state outcome exit_status user account queue name start end ncpus cput walltime
    cpupercent mem_request_bytes walltime_limit memory_sampled_peak_bytes headline suggested_ncpus
    suggested_mem_bytes suggested_walltime qos wait_reason wait_clears
""".split()  # noqa: SIM905
_OF_EACH_ATTEMPT = """
    state outcome exit_status start end ncpus cput walltime cpupercent memory_sampled_peak_bytes
""".split()  # noqa: SIM905
TASK_COLUMNS = (
    Column("jobid", "Task"),
    shown_column("Outcome", lambda task: _ending(task)),
    Column("ncpus", "ncpus", NUMBER),
    Column("cput", "cput", SECONDS),
    Column("walltime", "Walltime", SECONDS),
    Column("efficiency", "Efficiency", SHARE),
    Column("memory_peak_bytes", "Peak with cache", BYTES),
)


def answer_for(job: Job, limits: Advice, like_jobs: Sequence[Use] = ()) -> Answer:
    """Return what happened to the job's latest attempt, and what to ask for next time."""
    attempt = job.latest
    doubts = [doubt for run in attempt.runs if (doubt := job.doubts.get(run.key))]
    if doubts or job.warnings:
        state = None if hosts.state_of(job) == "unknown" else attempt.state
        attempt = replace(attempt, state=state, cput_is_lower_bound=True)
    given = answer(attempt, limits, History.of_latest(like_jobs, limits), job.attempts[:-1])
    if not job.runs and not given.wait:
        given.add_detail("no_record", NOT_MEASURED)
    elif len(attempt.runs) == 1 and (why := job_summary.why_a_lower_bound(attempt.runs[0])):
        given.add_detail("lower_bound", why)
    if stale := [doubt.text for doubt in doubts if doubt.kind == "stale"]:
        given.add("stale", f"This may be out of date: {stale[0]}.")
    return given


def job_json(job: Job) -> Json:
    """Return the job's totals under the names of a run's fields, and then its parts."""
    return job.total() | {
        "id": job.id,
        "total": _total([job]),
        "complete": hosts.is_complete(job),
        **hosts.imbalance(job),
        "warnings": job.warnings,
        "doubts": {key: doubt._asdict() for key, doubt in job.doubts.items()},
        "runs": [run.model_dump(mode="json") for run in job.runs],
        "scheduler_runs": [
            record.as_json() | {"hosts": record.host_names} for record in job.records
        ],
    }


def latest_as_run(job: Job) -> Run | None:
    """Return the latest attempt in the form of a run, if one host recorded all of the job."""
    if len({run.host for run in job.runs}) != 1 or not job.latest.runs:
        return None
    return Run.model_validate(replace(job, attempts=[job.latest]).total())


def write_job(
    job: Job,
    limits: Advice,
    form: str,
    tasks: Sequence[Job] = (),
    profile: Sequence[Row] = (),
    by_host: bool = False,
    like_jobs: Sequence[Use] = (),
    given: Answer | None = None,
) -> None:
    """Print the job. `tasks` are those of the array that has the same id, if there is one.

    With `by_host`, as for Prometheus and several agents, the rows are its hosts' shares.
    """
    given = given or answer_for(job, limits, like_jobs)
    nested = job_json(job) | given.as_json() | (_array_json(tasks) if tasks else {})
    table = runs_table(nested["runs"] or map(fields_of, job.attempts), finished=True)
    if by_host:
        table = hosts.table(job)
        nested |= {"hosts": table.rows, "state": hosts.state_of(job)}
    as_text = partial(_as_text, job, given, profile, by_host)
    render.write(table, form, lambda: print(as_text()), nested)


def summary_of_run(
    run: Run, profile: Sequence[Row], limits: Advice, width: int = text.WIDTH
) -> str:
    figures = text.labelled(job_summary.figures(run, profile))
    job = one_job([run])
    return text.render(answer_for(job, limits), figures, *_inside(job), width=width)


def _inside(job: Job) -> list[str]:
    return ["\n".join(render.text_lines(table)) for table in inside.tables(job.latest)]


def _as_text(job: Job, given: Answer, profile: Sequence[Row] = (), by_host: bool = False) -> str:
    if by_host or len({run.host for run in job.runs}) > 1:
        return text.render(given, text.figures(job.latest), *hosts.blocks(job), *_inside(job))
    figures = text.figure_rows(job.latest)
    if run := latest_as_run(job):
        figures = job_summary.figures(run, profile)
    attempts = text.labelled(attempt_rows(job))
    return text.render(given, text.labelled(figures), *_inside(job), attempts)


def attempt_rows(job: Job) -> text.Rows:
    """Return a line for each attempt of a job that had several, and one for their total."""
    if len(job.attempts) < 2:
        return []
    parts = [(f"Run {each.run_count}", fields_of(each)) for each in job.attempts]
    return [
        (
            label,
            text.listed(
                ("{}", _ending(part)),
                ("cput {}", part["cput"] is not None and SECONDS.show(part["cput"])),
                ("walltime {}", part["walltime"] is not None and SECONDS.show(part["walltime"])),
            ),
        )
        for label, part in [*parts, ("All runs", _total([job]))]
    ]


def write_explained(explained: Iterable[tuple[Job, Answer]], form: str) -> None:
    """Print the jobs of saved text as they come. There, `runs` are the scheduler's."""

    def rows() -> Iterator[Json]:
        for job, given in explained:
            row: Json = job_json(job) | given.as_json() | {"jobid": job.latest.jobid}
            del row["scheduler_runs"]
            parts = map(fields_of, job.attempts)
            row["runs"] = [{name: part[name] for name in _OF_EACH_ATTEMPT} for part in parts]
            suggested = {f"suggested_{name}": each for name, each in row["suggestion"].items()}
            suggested |= {f"wait_{name}": each for name, each in (row["wait"] or {}).items()}
            yield row | suggested if form == "csv" else row

    def as_text() -> None:
        for number, (job, given) in enumerate(explained):
            if number:
                print(f"\n{'-' * text.WIDTH}\n")
            print(_as_text(job, given))

    render.write(Table(data_columns(EXPLAINED_COLUMNS), rows()), form, as_text)


def write_array(array: str, tasks: Sequence[Job], form: str, where: str) -> None:
    whole = _array_json(tasks)

    def as_text() -> None:
        ways = Counter(map(_ending, whole["tasks"]))
        told = ", ".join(f"{number} {way}" for way, number in ways.most_common())
        title = f"Array {array} has {count(len(tasks), 'task')} {where}: {told}"
        hint = f"For advice, ask for one task, as in: cputally job '{tasks[0].latest.jobid}'"
        table = Table(TASK_COLUMNS, whole["tasks"], whole["total"], title=printable(title))
        render.write_text(replace(table, notes=[hint]))

    runs = (
        each
        for task in tasks
        for each in [run.model_dump() for run in task.runs] or map(fields_of, task.attempts)
    )
    render.write(runs_table(runs, finished=True), form, as_text, {"jobid": array} | whole)


def _array_json(tasks: Sequence[Job]) -> Json:
    described = "jobid", "state", "outcome", "exit_status", "ncpus"
    return {
        "tasks": [
            {name: getattr(task.latest, name) for name in described} | _total([task])
            for task in tasks
        ],
        "total": _total(tasks),
    }


def _total(jobs: Sequence[Job]) -> Json:
    attempts = [attempt for job in jobs for attempt in job.attempts]
    total = add_up([[fields_of(attempt)] for attempt in attempts])
    peaks = [each.memory_peak for each in attempts if each.memory_peak is not None]
    return {
        "cput": total["cput"],
        "walltime": total["walltime"],
        "efficiency": CpuUse.total(job.cpu_use for job in jobs).efficiency,
        "memory_peak_bytes": max(peaks, default=None),
    }


def _ending(part: Mapping[str, Any]) -> str:
    return str(part.get("outcome") or part.get("state") or "").replace("_", " ")
