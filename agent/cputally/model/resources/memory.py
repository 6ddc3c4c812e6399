"""Memory, in bytes, and the OOM killer."""

from typing import Annotated

from cputally.model.resources.declaration import (
    MICROSECONDS,
    Counter,
    Display,
    FromFile,
    Gauge,
    PeakOf,
    Resource,
    SumOf,
)
from cputally.model.units import BYTES


class Memory(Resource):
    marker_file = "memory.current"

    memory_bytes: Annotated[
        int | None,
        FromFile("memory.current"),
        Gauge("memory_bytes", "Memory in use, page cache included."),
        Display("MEMORY", BYTES, top_priority=4),
    ] = None
    memory_resident_bytes: Annotated[
        int | None, SumOf("memory_anon_bytes", "memory_shmem_bytes")
    ] = None
    memory_resident_peak_bytes: Annotated[
        int | None,
        PeakOf("memory_resident_bytes"),
        Gauge("memory_resident_peak_bytes", "The most memory seen in use, without page cache."),
        Display("PEAK RESIDENT", BYTES),
    ] = None
    memory_peak_bytes: Annotated[
        int | None,
        FromFile("memory.peak"),
        Gauge("memory_peak_bytes", "The most memory in use, page cache included."),
        Display("PEAK WITH CACHE", BYTES),
    ] = None
    # Before Linux 5.19 there is no memory.peak, and this is the only peak with page cache.
    memory_sampled_peak_bytes: Annotated[int | None, PeakOf("memory_bytes")] = None
    memory_limit_bytes: Annotated[
        int | None, FromFile("memory.max"), Gauge("memory_limit_bytes", "The job's memory.max.")
    ] = None
    # Slurm puts the request here, while AllowedRAMSpace can put memory.max above it.
    memory_high_bytes: Annotated[
        int | None, FromFile("memory.high"), Gauge("memory_high_bytes", "The job's memory.high.")
    ] = None
    memory_anon_bytes: Annotated[int | None, FromFile("memory.stat", "anon")] = None
    memory_cache_bytes: Annotated[int | None, FromFile("memory.stat", "file")] = None
    memory_shmem_bytes: Annotated[int | None, FromFile("memory.stat", "shmem")] = None
    memory_swap_cached_bytes: Annotated[int | None, FromFile("memory.stat", "swapcached")] = None
    oom_kills: Annotated[
        int | None,
        FromFile("memory.events", "oom_kill"),
        Counter("oom_kills_total", "Processes of the job that the OOM killer ended."),
    ] = None
    # Seconds in which some of its tasks waited for memory.
    memory_stalled: Annotated[
        float | None, FromFile("memory.pressure", "total", line="some", divisor=MICROSECONDS)
    ] = None
    memory_needed_bytes: int | None = None  # see page_cache.py
