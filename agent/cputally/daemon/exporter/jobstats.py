"""The series that Princeton's jobstats reads, under the names of its own exporter."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client import Metric

from cputally.daemon.exporter.family import family
from cputally.model.run import Run
from cputally.util.cpulist import parse_cpu_list
from cputally.util.text import label_value


def _rss(run: Run) -> int | None:
    anon = run.memory_anon_bytes
    return None if anon is None else anon + (run.memory_swap_cached_bytes or 0)


FIGURES: tuple[tuple[str, Callable[[Run], float | None], str], ...] = (
    ("cpu_total_seconds", lambda job: job.cput, "cput."),
    ("cpu_user_seconds", lambda job: job.cput_user, "The part of cput spent in user mode."),
    ("cpu_system_seconds", lambda job: job.cput_system, "The part of cput spent in the kernel."),
    (
        "cpus",
        lambda job: len(parse_cpu_list(job.cpuset or "")) or job.ncpus,
        "Threads in the job's cpuset, or else its ncpus.",
    ),
    (
        "memory_total_bytes",
        lambda job: job.memory_limit_bytes or job.mem_request_bytes or -1,
        "The job's memory.max, or else its request, or else -1.",
    ),
    ("memory_rss_bytes", _rss, "Anonymous memory, and swap cache."),
    ("memory_shmem_bytes", lambda job: job.memory_shmem_bytes, "Shared memory."),
    ("memory_cache_bytes", lambda job: job.memory_cache_bytes, "Page cache."),
    ("memory_used_bytes", lambda job: job.memory_bytes, "Memory in use, page cache included."),
    ("memory_fail_count", lambda job: job.oom_kills, "Processes that the OOM killer ended."),
)


def jobstats_metrics(runs: Sequence[Run]) -> Iterator[Metric]:
    """jobstats selects by job id alone, and takes the maximum since the job's last start.

    So another scheduler's namesake, or a run that lingers after a requeue, would be counted.
    """
    live = (run for run in runs if run.scheduler == "slurm" and run.state != "finished")
    latest = {run.jobid: run for run in sorted(live, key=lambda run: run.run)}.values()
    pairs = [({"jobid": label_value(run.jobid), "step": "", "task": ""}, run) for run in latest]
    for name, figure, documentation in FIGURES:
        yield family(f"cgroup_{name}", documentation, ((own, figure(run)) for own, run in pairs))
    owners = (({"jobid": own["jobid"]}, run.uid) for own, run in pairs)
    yield family("cgroup_uid", "The job's owner.", owners)
