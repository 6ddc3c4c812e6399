"""The series of each job. Its figures are declared in model.resources."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from prometheus_client import Metric

from cputally.daemon.exporter.family import Labels, family
from cputally.daemon.exporter.source import StepUsage
from cputally.model.job import DEVICE_FIGURES, JOB_METRICS, Job
from cputally.util.text import label_value


def identity(job: Job | StepUsage) -> Labels:
    return {"scheduler": job.scheduler, "jobid": label_value(job.jobid), "run": str(job.run)}


def _info(job: Job) -> Labels:
    return {
        "user": label_value(job.user or ""),
        "account": label_value(job.account or ""),
        "queue": label_value(job.queue or ""),
        "array_id": label_value(job.array_id or ""),
        "ncpus_source": job.ncpus_source or "",
        "cpuset": job.cpuset or "",
    }


def job_metrics(jobs: Sequence[Job]) -> Iterator[Metric]:
    labels = [identity(job) for job in jobs]
    pairs = list(zip(labels, jobs, strict=True))
    yield family(
        "cputally_job_info",
        "Who owns the job, and where its ncpus came from.",
        ((own | _info(job), 1) for own, job in pairs),
    )
    yield family(
        "cputally_job_running",
        "1 while the job runs; 0 once it is suspended or finished.",
        ((own, int(job.state == "running")) for own, job in pairs),
    )
    for field, metric in JOB_METRICS.items():
        values = list(map(attrgetter(field), jobs))
        if field in DEVICE_FIGURES and values.count(None) == len(values):
            continue  # a node without the device has not even the metric's name
        yield family(f"cputally_job_{metric.name}", metric.help, zip(labels, values, strict=True))
    yield family(
        "cputally_job_violation",
        "A rule that the job broke, and what was done.",
        (
            (own | {"rule": violation.rule, "action": violation.action}, 1)
            for own, job in pairs
            for violation in job.violations
        ),
    )


def step_metrics(steps: Sequence[StepUsage]) -> Iterator[Metric]:
    yield family(
        "cputally_step_cpu_seconds_total",
        "CPU time of one live step. It is already part of the job's cput.",
        ((identity(step) | {"step": label_value(step.step)}, step.cput) for step in steps),
    )
