"""Finds a job by the id that its owner knows, in any source."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cputally.model.job import Job
from cputally.model.job_id import id_of_component, is_array_of
from cputally.model.join import join, one_job
from cputally.model.run import Run
from cputally.util.errors import CputallyError, UsageError


class Found(NamedTuple):
    asked: str
    jobs: list[Job]  # that had this id, the latest last; none if it names only an array
    tasks: list[Job]  # if it names an array

    def one_job(self) -> Job:
        if not self.jobs and len(self.tasks) > 1:
            first = self.tasks[0].total()["array_id"]
            raise UsageError(f"{self.asked} is an array; name one of its tasks, as in {first}")
        return (self.jobs or self.tasks)[-1]

    def one_run(self, number: int | None, host: str | None = None) -> Job:
        """Return a job of only the run with this number, or of only the latest."""
        job = self.one_job()
        attempts = [each for other in self.jobs or [job] for each in other.attempts]
        if job.runs:
            attempts = [each for each in attempts if each.runs]
        no_run: list[Run | None] = [None]
        parts = [
            (run.run if run else attempt.run_count, attempt, run)
            for attempt in (attempts if number or host else attempts[-1:])
            for run in [*attempt.runs] or no_run
            if not run or host in (None, run.host)
        ]
        if not (chosen := [part for part in parts if number in (None, part[0])]):
            known = ", ".join(str(part[0]) for part in parts)
            raise CputallyError(f"job {self.asked} has no run {number} here, only {known}")
        if len({run.host for _, _, run in chosen if run}) > 1:
            hosts = sorted({run.host for run in job.runs})
            raise UsageError(
                f"job {self.asked} ran on {len(hosts)} hosts; choose one, as in --host {hosts[0]}, "
                "or give only its --agent"
            )
        _, attempt, run = chosen[-1]
        if run and len(attempt.runs) > 1:
            attempt = one_job([run]).latest
        return replace(job, attempts=[attempt])


def jobs_of(runs: Sequence[Run]) -> list[Job]:
    """Join the runs that one of the nodes' sources gave for an id."""
    by_id = defaultdict(list)
    for run in runs:
        by_id[run.scheduler, run.jobid].append(run)
    return [job for own in by_id.values() for job in join(own)]


def find(
    jobs_named: Callable[[str], list[Job]],
    asked: str,
    scheduler: str | None,
    note: Callable[[str], None],
) -> Found | None:
    def named(jobid: str) -> list[tuple[str, str, str | None, Job]]:
        totals = ((job.total(), job) for job in jobs_named(jobid))
        return [(own["scheduler"], own["jobid"], own["array_id"], job) for own, job in totals]

    found = [each for each in named(asked) if scheduler in (None, each[0])]
    if not found and (raw_id := id_of_component(asked)):
        jobs = [job for *ids, _, job in named(raw_id) if ids == ["slurm", raw_id]]
        if jobs:
            note(f"showing job {raw_id}: that is {asked}, if that is a heterogeneous job")
        return Found(asked, jobs, []) if jobs else None
    # A job with this very id goes before another scheduler's longer one, such as 7 before 7.head.
    exact = {name for name, jobid, _, _ in found if jobid == asked}
    found = [each for each in found if not exact or each[0] in exact]
    if len(schedulers := sorted({each[0] for each in found})) > 1:
        raise UsageError(
            f"{' and '.join(schedulers)} each have a job {asked}; choose with --scheduler"
        )
    by_id, tasks = defaultdict(list), {}
    for _, jobid, array_id, job in found:
        if is_task := is_array_of(asked, jobid, array_id):
            tasks[array_id or jobid] = job
        if jobid == asked or not is_task:
            by_id[jobid].append(job)
    if asked not in by_id and len(by_id) > 1:
        raise UsageError(f"{asked} could be {' or '.join(list(by_id)[:5])}; give the whole id")
    jobs = by_id.get(asked) or next(iter(by_id.values()), [])
    ordered = [tasks[name] for name in sorted(tasks, key=_in_numerical_order)]
    return Found(asked, jobs, ordered) if found else None


def _in_numerical_order(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))
