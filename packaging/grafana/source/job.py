"""One job on all its hosts, running or finished within the time shown."""

from panels import Figure, dashboard, graph, stat, table, variable

OF = 'cluster=~"$cluster", scheduler="$scheduler", jobid="$jobid"'
RUN = "instance, run"


def _own(metric: str) -> str:
    return f"cputally_job_{metric}{{{OF}}}"


def _rate(metric: str) -> str:
    return f"sum by (instance) (rate({_own(metric)}[$__rate_interval]))"


def _live(metric: str) -> str:
    """A finished run lingers with its last values, which would pass for use."""
    return f"sum by (instance) ({_own(metric)} and {_own('running')} == 1)"


def _last(metric: str, labels: str = RUN) -> str:
    return f"max by ({labels}) (last_over_time({_own(metric)}[$__range]))"


CPUT, NCPUS, WALLTIME = _last("cpu_seconds_total"), _last("ncpus"), _last("walltime_seconds")
# The labels of cputally_job_info change when a job is registered. Take the current set, or else
# the one that held longest.
OWNER = (
    f"max by ({RUN}, user, account, queue, cpuset) (topk by ({RUN}) "
    f"(1, timestamp({_own('info')}) or count_over_time({_own('info')}[$__range])))"
)

DASHBOARD = dashboard(
    "job",
    [
        variable("cluster", "cputally_agent_info", optional=True),
        variable("scheduler", 'cputally_job_running{cluster=~"$cluster"}'),
        variable("jobid", 'cputally_job_running{cluster=~"$cluster", scheduler="$scheduler"}'),
    ],
    [
        [
            stat("Hosts", f"count({_last('running', 'instance')})", "In the time shown."),
            stat("cput", f"sum({CPUT})", "Of every run on every host in the time shown.", "dthms"),
            stat("Walltime", f"max({WALLTIME})", "Of the longest run.", "dthms"),
            stat(
                "Efficiency",
                f"sum({CPUT} and {NCPUS}) / sum({NCPUS} * {WALLTIME})",
                "cput over ncpus times walltime. A low figure is no waste if the job holds GPUs.",
                "percentunit",
            ),
            stat(
                "Peak memory",
                f"max({_last('memory_peak_bytes')})",
                "On any one host, page cache included.",
                "bytes",
            ),
            stat(
                "OOM kills",
                f"sum({_last('oom_kills_total')})",
                "Processes that the kernel ended for want of memory.",
            ),
        ],
        [
            graph(
                "CPUs against the request",
                {
                    "used": f"sum({_rate('cpu_seconds_total')})",
                    "ncpus": f"sum({_live('ncpus')})",
                    "cpupercent / 100": f"sum({_live('cpupercent')}) / 100",
                },
                "Over all hosts. cpupercent is PBS's moving average, which never falls below the "
                "request once it is there.",
            ),
            graph(
                "CPUs used by host",
                {"{{instance}}": _rate("cpu_seconds_total")},
                "Lines that part show uneven work.",
            ),
        ],
        [
            graph(
                "Memory",
                {
                    "{{instance}}": _live("memory_bytes"),
                    "lowest limit": f"min({_live('memory_limit_bytes')})",
                },
                "Page cache included.",
                "bytes",
            ),
            graph(
                "User and system time",
                {
                    "user": f"sum({_rate('cpu_user_seconds_total')})",
                    "system": f"sum({_rate('cpu_system_seconds_total')})",
                },
                "In CPUs, over all hosts.",
                stacked=True,
            ),
            graph(
                "Held back",
                {
                    "waiting for a CPU": f"max({_rate('cpu_waiting_seconds_total')})",
                    "throttled": f"max({_rate('cpu_throttled_seconds_total')})",
                },
                "Seconds in each second, on the worst host. Throttled time adds up over CPUs.",
            ),
        ],
        [
            graph(
                "GPUs busy",
                {"{{instance}} {{UUID}}": _own("gpu_device_usage")},
                "The share of the time with a kernel running. MIG does not tell.",
                "percentunit",
            ),
            graph(
                "GPU memory",
                {"{{instance}} {{UUID}}": _own("gpu_device_memory_bytes")},
                "The job's own, on each GPU.",
                "bytes",
            ),
        ],
        [
            graph(
                "Power",
                {
                    "in all": f"sum({_rate('energy_joules_total')})",
                    "its GPUs": f"sum({_rate('gpu_energy_joules_total')})",
                },
                "Its share of its hosts', and its GPUs'.",
                "watt",
            ),
            graph(
                "Local disks",
                {
                    "read": f"sum({_rate('io_read_bytes_total')})",
                    "written": f"sum({_rate('io_write_bytes_total')})",
                },
                "NFS and Lustre are not counted.",
                "Bps",
            ),
        ],
        [
            table(
                "Runs",
                [
                    Figure("", OWNER),
                    Figure("cput", CPUT, "dthms"),
                    Figure("Walltime", WALLTIME, "dthms"),
                    Figure("ncpus", NCPUS),
                    Figure("Average", _last("cpu_average_cpus")),
                    Figure("Peak", _last("cpu_peak_cpus")),
                    Figure("Peak memory", _last("memory_peak_bytes"), "bytes"),
                    Figure("GPUs", f"count by ({RUN}) ({_last('gpu_info', RUN + ', gpu, UUID')})"),
                ],
                "A run is the job's stay on one host. A requeue starts another.",
            )
        ],
        [
            table(
                "Verdicts",
                [Figure("Times", _last("violation", f"{RUN}, rule, action"))],
                "On that host, `cputally job ID` gives the arithmetic.",
            )
        ],
    ],
)
