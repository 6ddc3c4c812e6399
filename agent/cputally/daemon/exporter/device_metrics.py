"""The series of each job's single GPUs, and the node's energy."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from prometheus_client import Metric

from cputally.daemon.exporter.family import family
from cputally.daemon.exporter.job_metrics import identity
from cputally.model.run import Run
from cputally.util.text import label_value

if TYPE_CHECKING:
    from cputally.model.device_poll import DeviceStatus

# By the field of JobGpu.
GPU_METRICS = {
    "usage": ("usage", "Its utilisation in the latest interval, from 0 to 1."),
    "utilization": ("utilization", "Its mean utilisation, from 0 to 1."),
    "memory_bytes": ("memory_bytes", "The job's memory on it."),
    "memory_peak_bytes": ("memory_peak_bytes", "The most memory seen on it."),
    "energy_joules": ("energy_joules_total", "The job's share of its energy."),
}


def device_metrics(status: "DeviceStatus", runs: Sequence[Run]) -> Iterator[Metric]:
    yield family(
        "cputally_device_source_up",
        "0 while this source of GPU or energy figures fails, wholly or for one GPU.",
        (({"source": name}, int(is_up)) for name, is_up in status.sources_up.items()),
    )
    for name, documentation, totals in (
        ("node", "What the meters have counted.", status.energy.metered),
        ("unattributed", "The part of that which no job was given.", status.energy.unattributed),
    ):
        series = (({"part": part}, round(joules)) for part, joules in totals.items())
        yield family(f"cputally_{name}_energy_joules_total", documentation, series)
    gpus = [
        (identity(run) | {"UUID": label_value(gpu.uuid)}, gpu)
        for run in runs
        for gpu in run.gpu_devices
    ]
    for field, (name, documentation) in GPU_METRICS.items() if gpus else ():
        values = ((labels, getattr(gpu, field)) for labels, gpu in gpus)
        yield family(f"cputally_job_gpu_device_{name}", documentation, values)
