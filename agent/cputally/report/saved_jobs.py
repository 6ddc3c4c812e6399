"""The jobs of saved text, each with its answer. They are written as they come."""

from collections.abc import Iterable
from typing import Any

from cputally.model.facts import JobFacts
from cputally.policy.advice.finding import Answer
from cputally.report import answer as text
from cputally.report import output

Explained = tuple[list[JobFacts], Answer]  # each run, and the answer for the last
CSV_COLUMNS = """
    jobid scheduler state outcome exit_status user account queue name start end ncpus cput walltime
    cpupercent mem_request_bytes walltime_limit memory_sampled_peak_bytes headline suggested_ncpus
    suggested_mem_bytes suggested_walltime
""".split()  # noqa: SIM905


def write_explained(jobs: Iterable[Explained], form: str) -> None:
    if form == "json":
        output.write_json_list(as_json(runs, answer) for runs, answer in jobs)
    elif form == "csv":
        rows = (as_json(runs, answer) for runs, answer in jobs)
        output.write_csv(
            CSV_COLUMNS,
            (row | {f"suggested_{k}": v for k, v in row["suggestion"].items()} for row in rows),
        )
    else:
        for number, (runs, answer) in enumerate(jobs):
            print(f"\n{'-' * text.WIDTH}\n\n" * bool(number) + as_text(runs, answer))


def as_text(runs: list[JobFacts], answer: Answer) -> str:
    return text.render(answer, text.figures(runs[-1]), text.every_run(list(enumerate(runs, 1))))


def as_json(runs: list[JobFacts], answer: Answer) -> dict[str, Any]:
    """cput and walltime are those of all its runs. The rest is of the last."""
    last = runs[-1]
    described = ("jobid", "scheduler", "user", "account", "queue", "name", "host_count")
    return {
        **{name: getattr(last, name) for name in described},
        **_run(last),
        "cput": text.total_of(runs, "cput"),
        "walltime": text.total_of(runs, "walltime"),
        "mem_request_bytes": last.memory_limit,
        "walltime_limit": last.walltime_limit,
        **answer.as_json(),
        "runs": list(map(_run, runs)),
    }


def _run(run: JobFacts) -> dict[str, Any]:
    names = "state outcome exit_status start end ncpus cput walltime cpupercent"
    return {name: getattr(run, name) for name in names.split()} | {
        "memory_sampled_peak_bytes": run.memory_seen
    }
