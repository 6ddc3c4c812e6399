"""Series that only some jobs have, for questions that reach beyond this agent."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from cputally.daemon.exporter.family import Labels, family
from cputally.daemon.exporter.job_metrics import identity
from cputally.model.run import FINISHED_JOB_METRICS, Run
from cputally.placement.exec_vnode import holds_gpus
from cputally.util.text import label_value


def _gpus(run: Run) -> list[Labels]:
    """Spelt as DCGM's exporter spells them. GPUs that are not named share one bare series."""
    if run.gpu_devices:
        return [
            {"UUID": label_value(gpu.uuid)} | ({} if gpu.index is None else {"gpu": str(gpu.index)})
            for gpu in run.gpu_devices
        ] + [{}] * (len(run.gpu_devices) < len(run.gpus))
    # A number that the agent could not match to a GPU would join with the wrong one.
    if run.gpu_measured_seconds is not None:
        return [{}]
    named = [{"gpu" if gpu.isdecimal() else "UUID": label_value(gpu)} for gpu in run.gpus]
    return named or ([{}] if holds_gpus(run) else [])


def cluster_metrics(runs: Sequence[Run]) -> Iterator[Metric]:
    yield family(
        "cputally_job_gpu_info",
        "A GPU that the job holds, by index or by UUID.",
        ((identity(run) | gpu, 1) for run in runs if run.state != "finished" for gpu in _gpus(run)),
    )
    finished = [(identity(run), run) for run in runs if run.state == "finished"]
    yield family(
        "cputally_job_end_time_seconds",
        "When a finished run ended. Unless exact, its cput is a lower bound.",
        ((own | {"exact": "true" if run.exact else "false"}, run.end) for own, run in finished),
    )
    yield family(
        "cputally_job_outcome",
        "How a finished run ended.",
        ((own | {"outcome": run.outcome}, 1) for own, run in finished if run.outcome),
    )
    for field, metric in FINISHED_JOB_METRICS.items():
        values = ((own, getattr(run, field)) for own, run in finished)
        yield family(f"cputally_job_{metric.name}", metric.help, values)
