"""Finds a job by the id that its owner knows, in any source."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from cputally.model.job import Job
from cputally.model.job_id import id_of_component, is_array_of
from cputally.util.errors import CputallyError, UsageError


class Found(NamedTuple):
    asked: str
    job: list[Job]  # the runs of the one job that the id names; none if it names only an array
    tasks: list[list[Job]]  # if it names an array, the runs of each task

    def one_job(self) -> list[Job]:
        if not self.job and len(self.tasks) > 1:
            first = self.tasks[0][0]
            raise UsageError(
                f"{self.asked} is an array; name one of its tasks, as in {first.array_id}"
            )
        return self.job or self.tasks[0]

    def one_run(self, number: int | None) -> Job:
        """The latest run, unless `number` is given."""
        runs = sorted(self.one_job(), key=lambda job: (job.run, job.start or 0))
        if chosen := [job for job in runs if number in (None, job.run)]:
            return chosen[-1]
        known = ", ".join(str(job.run) for job in runs)
        raise CputallyError(f"job {self.asked} has no run {number} here, only {known}")


def find(
    runs_of: Callable[[str], list[Job]],
    asked: str,
    scheduler: str | None,
    note: Callable[[str], None],
) -> Found | None:
    runs = [job for job in runs_of(asked) if scheduler in (None, job.scheduler)]
    if not runs and (raw_id := id_of_component(asked)):
        runs = [job for job in runs_of(raw_id) if (job.scheduler, job.jobid) == ("slurm", raw_id)]
        if runs:
            note(f"showing job {raw_id}: that is {asked}, if that is a heterogeneous job")
        return Found(asked, runs, []) if runs else None
    # A run with this very id goes before another scheduler's longer one, such as 7 before 7.head.
    exact = {job.scheduler for job in runs if job.jobid == asked}
    runs = [job for job in runs if not exact or job.scheduler in exact]
    if len(schedulers := sorted({job.scheduler for job in runs})) > 1:
        raise UsageError(
            f"{' and '.join(schedulers)} each have a job {asked}; choose with --scheduler"
        )
    by_id, tasks, others = defaultdict(list), {}, []
    for job in runs:
        by_id[job.jobid].append(job)
    for jobid, own in by_id.items():
        task = next((job for job in own if is_array_of(asked, jobid, job.array_id)), None)
        if task:
            tasks[task.array_id or jobid] = own
        else:
            others.append(jobid)
    if asked not in by_id and len(others) > 1:
        raise UsageError(f"{asked} could be {' or '.join(others[:5])}; give the whole id")
    job_runs = by_id.get(asked) or (by_id[others[0]] if others else [])
    ordered = [tasks[name] for name in sorted(tasks, key=_in_numerical_order)]
    return Found(asked, job_runs, ordered) if runs else None


def _in_numerical_order(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))
