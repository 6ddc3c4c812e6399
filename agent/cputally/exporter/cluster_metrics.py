"""Series that only some jobs have, for questions that reach beyond this agent."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from cputally.exporter.family import family
from cputally.exporter.job_metrics import identity
from cputally.model.job import Job


def cluster_metrics(jobs: Sequence[Job]) -> Iterator[Metric]:
    # The labels are spelt as DCGM's exporter spells them. A finished job's GPU may be another's.
    yield family(
        "cputally_job_gpu_info",
        "A GPU that the job holds, by index or by UUID.",
        (
            (identity(job) | {"gpu" if gpu.isdecimal() else "UUID": gpu}, 1)
            for job in jobs
            if job.state != "finished"
            for gpu in job.gpus
        ),
    )
    yield family(
        "cputally_job_end_time_seconds",
        "When a finished run ended. Unless exact, its cput is a lower bound.",
        (
            (identity(job) | {"exact": "true" if job.exact else "false"}, job.end)
            for job in jobs
            if job.state == "finished"
        ),
    )
