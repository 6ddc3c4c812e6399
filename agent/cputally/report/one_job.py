"""What `cputally job` prints for the runs of one host, or for an array."""

from collections.abc import Sequence

from cputally.config.schema import Advice
from cputally.model.job import Job
from cputally.model.multi_host import facts_of_each_start
from cputally.model.profile import Row
from cputally.records.lookup import Found
from cputally.report import array, job_summary, output
from cputally.report.jobs import write_jobs


def write_run(job: Job, found: Found, rows: Sequence[Row], limits: Advice, form: str) -> None:
    runs = found.one_job()
    if form == "json":
        every_run = [run.model_dump(mode="json") for run in runs]
        total = array.total([job_summary.facts_of(run) for run in runs])
        answer = job_summary.answer_for(job, limits).as_json()
        whole = {"runs": every_run, "total": total} | array_json(found)
        output.write_json(job.model_dump(mode="json") | answer | whole)
    elif form == "csv":
        write_jobs([job], "csv", job.final)
    else:
        print(job_summary.render(job, rows, limits, runs))


def array_json(found: Found) -> dict[str, object]:
    return array.as_json(list(map(facts_of_each_start, found.tasks))) if found.tasks else {}


def shows_as_array(found: Found, form: str) -> bool:
    """An array's id is also the raw id of its last task, and programs are given that task."""
    return bool(found.tasks) and (form == "table" or not found.job)


def write_array(found: Found, form: str, where: str) -> None:
    if form == "json":
        output.write_json({"jobid": found.asked} | array_json(found))
    elif form == "csv":
        write_jobs((run for task in found.tasks for run in task), "csv", True)
    else:
        array.write_table(found.asked, list(map(facts_of_each_start, found.tasks)), where)
