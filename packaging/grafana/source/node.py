"""One node: its jobs, its NUMA nodes and its agent. It needs no recording rule."""

from panels import Figure, dashboard, graph, stat, table, variable

ON = 'cluster=~"$cluster", instance="$instance"'
RUN = "scheduler, jobid, run"


def _own(metric: str) -> str:
    return f"cputally_{metric}{{{ON}}}"


def _rate(metric: str) -> str:
    return f"rate({_own(metric)}[$__rate_interval])"


def _running(query: str, labels: str = RUN) -> str:
    return f"max by ({labels}) ({query} and on ({RUN}) {_own('job_running')} == 1)"


DASHBOARD = dashboard(
    "node",
    [
        variable("cluster", "cputally_agent_info", optional=True),
        variable("instance", 'cputally_agent_info{cluster=~"$cluster"}'),
    ],
    [
        [
            stat("Running jobs", f"sum({_own('job_running')})", "Suspended jobs are left out."),
            stat("CPUs", f"sum({_own('node_ncpus')})", "Cores or threads, as the site counts."),
            stat("Held", f"sum({_own('node_ncpus_assigned')})", "CPUs given to jobs."),
            stat(
                "Held and idle",
                _own("node_assigned_idle_cpus"),
                "The CPUs of a job that holds GPUs are never counted as idle.",
            ),
            stat(
                "Outside jobs", _own("node_outside_jobs_cpus"), "CPUs kept busy by anything else."
            ),
            stat(
                "Shared CPUs",
                _own("node_overlapping_cpus"),
                "Threads in the cpusets of several running jobs.",
            ),
        ],
        [
            table(
                "Running jobs",
                [
                    Figure("", _running(_own("job_info"), f"{RUN}, user, account, queue, cpuset")),
                    Figure("Used", _running(_own("job_cpu_usage_cpus"))),
                    Figure("ncpus", _running(_own("job_ncpus"))),
                    Figure("cpupercent", _running(_own("job_cpupercent")), "none"),
                    Figure(
                        "Efficiency",
                        _running(f"{_own('job_cpu_average_cpus')} / {_own('job_ncpus')}"),
                        "percentunit",
                    ),
                    Figure("Memory", _running(_own("job_memory_bytes")), "bytes"),
                    Figure("Walltime", _running(_own("job_walltime_seconds")), "dthms"),
                ],
                "Memory includes page cache.",
            )
        ],
        [
            graph(
                "CPUs used by job",
                {"{{jobid}}": _rate("job_cpu_seconds_total")},
                "From each job's cput.",
                stacked=True,
            ),
            graph(
                "Memory by job",
                {"{{jobid}}": _running(_own("job_memory_bytes"))},
                "Page cache included.",
                "bytes",
                stacked=True,
            ),
        ],
        [
            graph(
                "CPUs by NUMA node",
                {
                    "{{vnode}} held": _own("node_ncpus_assigned"),
                    "{{vnode}} busy": _own("node_cpu_usage_cpus"),
                },
                "Busy counts all that runs, in a job or not.",
            ),
            graph(
                "Memory by NUMA node",
                {
                    "{{vnode}} in all": _own("node_memory_bytes"),
                    "{{vnode}} asked for": _own("node_memory_assigned_bytes"),
                    "{{vnode}} used": _own("node_memory_used_bytes"),
                },
                "Used leaves out what can be reclaimed.",
                "bytes",
            ),
        ],
        [
            graph(
                "GPUs busy, by job",
                {"{{jobid}} {{UUID}}": _own("job_gpu_device_usage")},
                "The share of the time with a kernel running.",
                "percentunit",
            ),
            graph(
                "Power",
                {
                    "{{part}}": _rate("node_energy_joules_total"),
                    "{{part}}, of no job": _rate("unattributed_energy_joules_total"),
                },
                "Idle cores and GPUs that no job holds are the node's.",
                "watt",
            ),
        ],
        [
            graph(
                "Time booked to no job",
                {"{{scheduler}}": _rate("unattributed_cpu_seconds_total")},
                "CPUs used in a scheduler's parent cgroup, outside its jobs.",
            ),
            graph(
                "The agent's own cost",
                {"CPU": f"rate(process_cpu_seconds_total{{{ON}}}[$__rate_interval])"},
                "As a share of one CPU.",
                "percentunit",
            ),
            graph(
                "The agent's troubles",
                {
                    "errors a second": f"sum({_rate('errors_total')})",
                    "skipped sweeps a second": _rate("sample_overruns_total"),
                    "jobs not followed": _own("jobs_untracked"),
                    "ledger down": f"1 - {_own('ledger_up')}",
                },
                "All should be 0. If not, run `cputally doctor` on the node.",
            ),
        ],
    ],
)
