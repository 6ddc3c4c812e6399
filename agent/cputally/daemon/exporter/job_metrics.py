"""The series of each job."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from prometheus_client import Metric

from cputally.daemon.exporter.family import Labels, family
from cputally.daemon.exporter.source import StepUsage
from cputally.model.job import Job

# The name after cputally_job_, the field of Job, and the help.
FIGURES = (
    ("cpu_seconds_total", "cput", "CPU time that the job has used on this host (cput)."),
    ("cpu_user_seconds_total", "cput_user", "The part of cput spent in user mode."),
    ("cpu_system_seconds_total", "cput_system", "The part of cput spent in the kernel."),
    ("cpu_throttled_seconds_total", "throttled", "Time that cpu.max held the job back."),
    ("cpu_waiting_seconds_total", "waiting", "Time in which some of its tasks waited for a CPU."),
    ("start_time_seconds", "start", "When the run began, in seconds since the epoch."),
    ("walltime_seconds", "walltime", "Time since the run began, less time suspended."),
    ("ncpus", "ncpus", "This host's share of the job's CPUs."),
    ("cpupercent", "cpupercent", "PBS's moving average of CPU use; 100 is one CPU."),
    ("cpu_usage_cpus", "usage_cpus", "CPUs in use over the latest window, of a second or more."),
    ("cpu_peak_cpus", "peak_cpus", "The highest usage over any one window."),
    ("cpu_average_cpus", "average_cpus", "cput divided by walltime."),
    ("memory_bytes", "memory_bytes", "Memory in use, page cache included."),
    ("memory_peak_bytes", "memory_peak_bytes", "The most memory in use, page cache included."),
    ("memory_limit_bytes", "memory_limit_bytes", "The job's memory.max."),
    ("oom_kills_total", "oom_kills", "Processes of the job that the OOM killer ended."),
)


def identity(job: Job | StepUsage) -> Labels:
    return {"scheduler": job.scheduler, "jobid": job.jobid, "run": str(job.run)}


def _info(job: Job) -> Labels:
    return {
        "user": job.user or "",
        "account": job.account or "",
        "queue": job.queue or "",
        "array_id": job.array_id or "",
        "ncpus_source": job.ncpus_source or "",
        "cpuset": job.cpuset or "",
    }


def job_metrics(jobs: Sequence[Job]) -> Iterator[Metric]:
    labels = [identity(job) for job in jobs]
    pairs = list(zip(labels, jobs, strict=True))
    yield family(
        "cputally_job_info",
        "Who owns the job, and where its ncpus came from.",
        ((own | _info(job), 1) for own, job in pairs),
    )
    yield family(
        "cputally_job_running",
        "1 while the job runs; 0 once it is suspended or finished.",
        ((own, int(job.state == "running")) for own, job in pairs),
    )
    for name, field, documentation in FIGURES:
        values = map(attrgetter(field), jobs)
        yield family(f"cputally_job_{name}", documentation, zip(labels, values, strict=True))
    yield family(
        "cputally_job_violation",
        "A rule that the job broke, and what was done.",
        (
            (own | {"rule": violation.rule, "action": violation.action}, 1)
            for own, job in pairs
            for violation in job.violations
        ),
    )


def step_metrics(steps: Sequence[StepUsage]) -> Iterator[Metric]:
    yield family(
        "cputally_step_cpu_seconds_total",
        "CPU time of one live step. It is already part of the job's cput.",
        ((identity(step) | {"step": step.step}, step.cput) for step in steps),
    )
