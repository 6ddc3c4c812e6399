"""Series that only some jobs have, for questions that reach beyond this agent."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from cputally.daemon.exporter.family import Labels, family
from cputally.daemon.exporter.job_metrics import identity
from cputally.model.job import FINISHED_JOB_METRICS, Job
from cputally.placement.exec_vnode import holds_gpus
from cputally.util.text import label_value


def _gpus(job: Job) -> list[Labels]:
    """Spelt as DCGM's exporter spells them. GPUs that are not named share one bare series."""
    if job.gpu_devices:
        return [
            {"UUID": label_value(gpu.uuid)} | ({} if gpu.index is None else {"gpu": str(gpu.index)})
            for gpu in job.gpu_devices
        ] + [{}] * (len(job.gpu_devices) < len(job.gpus))
    # A number that the agent could not match to a GPU would join with the wrong one.
    if job.gpu_measured_seconds is not None:
        return [{}]
    named = [{"gpu" if gpu.isdecimal() else "UUID": label_value(gpu)} for gpu in job.gpus]
    return named or ([{}] if holds_gpus(job) else [])


def cluster_metrics(jobs: Sequence[Job]) -> Iterator[Metric]:
    yield family(
        "cputally_job_gpu_info",
        "A GPU that the job holds, by index or by UUID.",
        ((identity(job) | gpu, 1) for job in jobs if job.state != "finished" for gpu in _gpus(job)),
    )
    finished = [(identity(job), job) for job in jobs if job.state == "finished"]
    yield family(
        "cputally_job_end_time_seconds",
        "When a finished run ended. Unless exact, its cput is a lower bound.",
        ((own | {"exact": "true" if job.exact else "false"}, job.end) for own, job in finished),
    )
    yield family(
        "cputally_job_outcome",
        "How a finished run ended.",
        ((own | {"outcome": job.outcome}, 1) for own, job in finished if job.outcome),
    )
    for field, metric in FINISHED_JOB_METRICS.items():
        values = ((own, getattr(job, field)) for own, job in finished)
        yield family(f"cputally_job_{metric.name}", metric.help, values)
