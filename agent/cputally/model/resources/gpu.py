"""GPUs, all of a job's together. Times are GPU-seconds. model.device_use works them out."""

from typing import Annotated

from cputally.model.resources.declaration import Counter, Display, Gauge, InProfile, Resource
from cputally.model.units import BYTES, JOULES, SECONDS, SHARE


class Gpu(Resource):
    gpu_utilization: Annotated[
        float | None,
        Gauge("gpu_utilization", "The mean over its GPUs and its life, from 0 to 1."),
        Display("GPU MEAN", SHARE, ("GPUs", "busy {} of the time")),
    ] = None
    gpu_usage: Annotated[
        float | None,
        Gauge("gpu_usage", "The mean over its GPUs in the latest interval, from 0 to 1."),
        Display("GPU", SHARE, top_priority=2),
    ] = None
    gpu_measured_seconds: Annotated[
        float | None,
        Counter("gpu_measured_seconds_total", "GPU time whose utilisation is known."),
        Display("GPU TIME", SECONDS, total="sum"),
        InProfile(4),
    ] = None
    gpu_busy_seconds: Annotated[
        float | None,
        Counter("gpu_busy_seconds_total", "GPU time in which it had a kernel running."),
        Display("GPU BUSY", SECONDS),
        InProfile(5),
    ] = None
    gpu_idle_seconds: Annotated[
        float | None,
        Counter("gpu_idle_seconds_total", "GPU time that it held, and that nobody used."),
        Display("GPU IDLE", SECONDS, total="sum"),
    ] = None
    gpu_shared_seconds: Annotated[
        float | None,
        Counter("gpu_shared_seconds_total", "GPU time that it shared with other jobs."),
    ] = None
    gpus_used: Annotated[
        int | None, Gauge("gpus_used", "How many GPUs it has been seen to work on.")
    ] = None
    gpu_memory_bytes: Annotated[
        int | None,
        Gauge("gpu_memory_bytes", "Memory in use on its GPUs."),
        Display("GPU MEMORY", BYTES, top_priority=6),
        InProfile(6),
    ] = None
    gpu_memory_peak_bytes: Annotated[
        int | None,
        Gauge("gpu_memory_peak_bytes", "The most memory seen in use on its GPUs together."),
        Display("GPU MEMORY PEAK", BYTES, ("GPUs", "memory peak at least {}")),
    ] = None
    gpu_energy_joules: Annotated[
        int | None,
        Counter("gpu_energy_joules_total", "The part of its energy that its GPUs used."),
        Display("GPU ENERGY", JOULES, ("GPUs", "energy {}")),
    ] = None
