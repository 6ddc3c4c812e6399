"""The series of each job. Its figures are declared in model.resources."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from prometheus_client import Metric

from cputally.daemon.exporter.family import Labels, column, family
from cputally.daemon.exporter.source import StepUsage
from cputally.model.run import DEVICE_FIGURES, JOB_METRICS, Run
from cputally.util.text import label_value


def identity(run: Run | StepUsage) -> Labels:
    return {"scheduler": run.scheduler, "jobid": label_value(run.jobid), "run": str(run.run)}


def _info(run: Run) -> Labels:
    return {
        "user": label_value(run.user or ""),
        "account": label_value(run.account or ""),
        "queue": label_value(run.queue or ""),
        "array_id": label_value(run.array_id or ""),
        "ncpus_source": run.ncpus_source or "",
        "cpuset": run.cpuset or "",
    }


def job_metrics(runs: Sequence[Run]) -> Iterator[Metric]:
    labels = [identity(run) for run in runs]
    pairs = list(zip(labels, runs, strict=True))
    yield family(
        "cputally_job_info",
        "Who owns the job, and where its ncpus came from.",
        ((own | _info(run), 1) for own, run in pairs),
    )
    yield family(
        "cputally_job_running",
        "1 while the job runs; 0 once it is suspended or finished.",
        ((own, int(run.state == "running")) for own, run in pairs),
    )
    for field, metric in JOB_METRICS.items():
        values = list(map(attrgetter(field), runs))
        if values.count(None) < len(values):
            yield column(f"cputally_job_{metric.name}", metric.help, labels, values)
        elif field not in DEVICE_FIGURES:  # a node without the device has not even the name
            yield family(f"cputally_job_{metric.name}", metric.help, ())
    yield family(
        "cputally_job_violation",
        "A rule that the job broke, and what was done.",
        (
            (own | {"rule": violation.rule, "action": violation.action}, 1)
            for own, run in pairs
            for violation in run.violations
        ),
    )


def step_metrics(steps: Sequence[StepUsage]) -> Iterator[Metric]:
    yield family(
        "cputally_step_cpu_seconds_total",
        "CPU time of one live step. It is already part of the job's cput.",
        ((identity(step) | {"step": label_value(step.step)}, step.cput) for step in steps),
    )
