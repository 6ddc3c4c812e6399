"""A job from the cluster service. Its answer is also the one on its page."""

from dataclasses import asdict

from cputally.config.schema import Advice
from cputally.model.cluster_job import ClusterJob
from cputally.model.job import Job
from cputally.model.multi_host import Data, HostRun, MultiHostJob, RunState, add_up
from cputally.model.multi_host import facts_of_each_start as each_start
from cputally.model.profile import Row
from cputally.policy.advice.answer import answer
from cputally.policy.advice.finding import Answer
from cputally.report import answer as text
from cputally.report import job_summary, multi_host, output, saved_jobs
from cputally.report.jobs import write_jobs
from cputally.util.units import format_span

ONLY_TOLD = "No node has a record of this job. These are the scheduler's own figures."


def is_on_one_host(job: ClusterJob) -> bool:
    return job.measured and len({run.host for run in job.runs}) == 1


def answer_for(job: ClusterJob, limits: Advice) -> Answer:
    if not job.measured:
        given = answer(job.told[-1].facts, limits)
        given.add_detail("no_record", ONLY_TOLD)
    elif is_on_one_host(job):
        given = job_summary.answer_for(job.runs[-1], limits)
    else:
        given = answer(each_start(job.runs)[-1], limits)
    if job.stale:
        age = format_span(max(job.stale.values()))
        given.add("stale", f"Its node was last heard from {age} ago, so this may be out of date.")
    return given


def by_host(job: ClusterJob) -> MultiHostJob:
    def freshness(run: Job) -> tuple[RunState, Data, str | None]:
        if age := job.stale.get(run.key):
            return "unknown", "stale", f"its node was last read {format_span(age)} ago"
        if run.exact is False:
            return run.state, "incomplete", "its last counters were never read"
        return run.state, "ok", None

    first = job.runs[0]
    labels = {name: getattr(first, name) or "" for name in ("scheduler", "user", "account")}
    runs = [HostRun.of(run, *freshness(run)) for run in job.runs]
    return add_up(first.jobid, labels | {"cluster": job.cluster or ""}, runs, [])


def write_cluster_job(
    job: ClusterJob, rows: list[Row], limits: Advice, form: str, more: dict[str, object]
) -> None:
    """`rows` are the profile of a job on one host, and `more` is added to the JSON."""
    given = answer_for(job, limits)
    if form == "json":
        parts = {
            "runs": [run.model_dump(mode="json") for run in job.runs if job.measured],
            "scheduler_runs": [asdict(told.facts) | {"hosts": told.hosts} for told in job.told],
        }
        output.write_json(job.total().model_dump(mode="json") | given.as_json() | parts | more)
    elif form == "csv":
        write_jobs(job.runs, "csv", True)
    elif not job.measured:
        print(saved_jobs.as_text([told.facts for told in job.told], given))
    elif is_on_one_host(job):
        print(text.render(given, *job_summary.blocks(job.runs[-1], rows, job.runs)))
    else:
        facts = each_start(job.runs)[-1]
        print(text.render(given, text.figures(facts), *multi_host.blocks(by_host(job))))
