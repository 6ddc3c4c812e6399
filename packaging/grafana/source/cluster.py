"""The whole cluster: who holds its CPUs, and who uses them."""

from panels import Figure, dashboard, graph, stat, table, variable

IN = 'cluster=~"$cluster"'
USED = f"run:cputally_cpu_used_cpus:rate5m{{{IN}}}"
HELD = f"run:cputally_cpu_allocated_cpus:rate5m{{{IN}}}"
IDLE = f"run:cputally_cpu_idle_cpus:rate5m{{{IN}}}"
IDLE_GPUS = (
    f"rate(cputally_job_gpu_idle_seconds_total{{{IN}}}[5m]) * on (cluster, instance, scheduler, "
    "jobid, run) group_left (user, account) cputally_job_info"
)
NO_GPU_JOBS = "Jobs that hold GPUs are left out: their CPUs often wait for the GPUs."


def _total(owner: str, figure: str) -> str:
    return f"sum by ({owner}) ({owner}:cputally_cpu_{figure}_cpus:rate5m{{{IN}}})"


def _owners(owner: str) -> list[Figure]:
    efficiency = f"sum by ({owner}) ({USED} and {IDLE}) / sum by ({owner}) ({HELD} > 0 and {IDLE})"
    return [
        Figure("Held", _total(owner, "allocated")),
        Figure("Used", _total(owner, "used")),
        Figure("Idle", _total(owner, "idle")),
        Figure("Efficiency", efficiency, "percentunit"),
    ]


def _by_node(metric: str) -> str:
    return f"sum by (instance) (cputally_{metric}{{{IN}}})"


def _top_jobs(title: str, query: str) -> list[Figure]:
    return [Figure(title, f"topk(20, sum by (scheduler, jobid, user, account) ({query}))")]


DASHBOARD = dashboard(
    "cluster",
    [variable("cluster", "cputally_agent_info", optional=True)],
    [
        [
            stat("Nodes", f"count(cputally_agent_info{{{IN}}})", "Agents that answer."),
            stat(
                "Running jobs",
                f"count(jobid:cputally_hosts:count{{{IN}}})",
                "A job on several hosts counts once.",
            ),
            stat("CPUs", f"sum(cputally_node_ncpus{{{IN}}})", "On the nodes that answer."),
            stat("Held", f"sum(cputally_node_ncpus_assigned{{{IN}}})", "CPUs given to jobs."),
            stat("Used", f"sum({USED})", "CPUs that jobs kept busy over 5 minutes."),
            stat(
                "Efficiency",
                f"sum({USED} and {IDLE}) / sum({HELD} > 0 and {IDLE})",
                f"Used over held. {NO_GPU_JOBS}",
                "percentunit",
            ),
        ],
        [
            graph(
                "CPUs",
                {
                    "in all": f"sum(cputally_node_ncpus{{{IN}}})",
                    "held": f"sum(cputally_node_ncpus_assigned{{{IN}}})",
                    "used": f"sum({USED})",
                    "held and idle": f"sum({IDLE})",
                    "used outside jobs": f"sum(cputally_node_outside_jobs_cpus{{{IN}}})",
                },
                "The CPUs of a job that holds GPUs are never counted as idle.",
            ),
            graph(
                "CPUs used by account",
                {"{{account}}": _total("account", "used")},
                "Averaged over 5 minutes.",
                stacked=True,
            ),
        ],
        [
            table("Jobs with the most idle CPUs", _top_jobs("Idle", f"{IDLE} > 0"), NO_GPU_JOBS),
            table(
                "Jobs furthest above their request",
                _top_jobs("Excess", f"{USED} - {HELD} > 0"),
                "CPUs used less ncpus. Where ncpus are cores, a job's other threads show here.",
            ),
        ],
        [
            table(
                "Jobs with the most idle GPUs",
                _top_jobs("Idle", f"{IDLE_GPUS} > 0"),
                "Averaged over 5 minutes. What a GPU cannot tell is not counted.",
            ),
            graph(
                "Power",
                {
                    "{{part}}": "sum by (part) "
                    f"(rate(cputally_node_energy_joules_total{{{IN}}}[5m]))"
                },
                "Of the nodes that have a meter.",
                "watt",
            ),
        ],
        [
            table("Users", _owners("user"), f"Idle and efficiency: {NO_GPU_JOBS}"),
            table("Accounts", _owners("account"), f"Idle and efficiency: {NO_GPU_JOBS}"),
        ],
        [
            table(
                "Nodes",
                [
                    Figure("Held and idle", _by_node("node_assigned_idle_cpus")),
                    Figure("CPUs", _by_node("node_ncpus")),
                    Figure("Held", _by_node("node_ncpus_assigned")),
                    Figure("Busy", _by_node("node_cpu_usage_cpus")),
                    Figure("Jobs", _by_node("job_running")),
                ],
                "Busy counts all that runs, in a job or not.",
            ),
            table(
                "Verdicts",
                [
                    Figure(
                        "Runs",
                        "count by (instance, scheduler, jobid, rule, action) "
                        f"(max_over_time(cputally_job_violation{{{IN}}}[$__range]))",
                    )
                ],
                "Every rule that a job broke in the time shown.",
            ),
        ],
    ],
)
