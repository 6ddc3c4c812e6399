"""CPU time, and the rates worked out from it. Times are seconds."""

from typing import Annotated

from cputally.model.resources.declaration import (
    MICROSECONDS,
    Counter,
    Display,
    FromFile,
    Gauge,
    PeakOf,
    Resource,
)
from cputally.model.units import CPUS, SECONDS, SHARE, WHOLE


class Cpu(Resource):
    cput: Annotated[
        float | None,
        FromFile("cpu.stat", "usage_usec", divisor=MICROSECONDS),
        Counter("cpu_seconds_total", "CPU time that the job has used on this host (cput)."),
        Display("CPUT", SECONDS, summary=("Time", "cput {}"), total="sum"),
    ] = None
    cput_user: Annotated[
        float | None,
        FromFile("cpu.stat", "user_usec", divisor=MICROSECONDS),
        Counter("cpu_user_seconds_total", "The part of cput spent in user mode."),
    ] = None
    cput_system: Annotated[
        float | None,
        FromFile("cpu.stat", "system_usec", divisor=MICROSECONDS),
        Counter("cpu_system_seconds_total", "The part of cput spent in the kernel."),
    ] = None
    throttled: Annotated[
        float | None,
        FromFile("cpu.stat", "throttled_usec", divisor=MICROSECONDS),
        Counter("cpu_throttled_seconds_total", "Time that cpu.max held the job back."),
        Display("THROTTLED", SECONDS, summary=("Time", "throttled {}"), hide_zero=True),
    ] = None
    waiting: Annotated[
        float | None,
        FromFile("cpu.pressure", "total", line="some", divisor=MICROSECONDS),
        Counter("cpu_waiting_seconds_total", "Time in which some of its tasks waited for a CPU."),
    ] = None
    cpupercent: Annotated[
        float | None,
        Gauge("cpupercent", "PBS's moving average of CPU use; 100 is one CPU."),
        Display("CPUPERCENT", WHOLE, top_priority=8),
    ] = None
    usage_cpus: Annotated[
        float | None,
        Gauge("cpu_usage_cpus", "CPUs in use over the latest window, of a second or more."),
    ] = None
    average_cpus: Annotated[
        float | None,
        Gauge("cpu_average_cpus", "cput divided by walltime."),
        Display("AVERAGE", CPUS, summary=("CPUs", "average {}")),
    ] = None
    peak_cpus: Annotated[
        float | None,
        PeakOf("usage_cpus"),
        Gauge("cpu_peak_cpus", "The highest usage over any one window."),
        Display("PEAK", CPUS, summary=("CPUs", "peak {}")),
    ] = None
    efficiency: Annotated[
        float | None, Display("EFFICIENCY", SHARE, summary=("CPUs", "efficiency {}"))
    ] = None
