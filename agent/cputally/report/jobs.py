"""Lists of jobs."""

from collections.abc import Iterable

from cputally.model.job import Job
from cputally.model.job_id import owners_id
from cputally.model.resources.declaration import CPUS, SHARE, WHOLE
from cputally.report import output, pbs
from cputally.util.text import shown
from cputally.util.units import format_hms, format_number, format_size

# Programs read CSV by position, so released columns keep their places, and new fields go last.
_RELEASED_COLUMNS = """
    key jobid run scheduler host state cgroup user uid group account account_source queue
    queue_source name array_id ncpus ncpus_source threads cpuset gpus exec_vnode mem_request_bytes
    cput_limit walltime_limit start start_estimated end end_estimated walltime suspended cput
    cput_user cput_system throttled waiting cpupercent usage_cpus peak_cpus average_cpus efficiency
    memory_bytes memory_peak_bytes memory_limit_bytes memory_resident_bytes
    memory_resident_peak_bytes memory_anon_bytes memory_cache_bytes memory_shmem_bytes
    memory_swap_cached_bytes oom_kills violations final exact closed_by exit_status
    outcome reported_outcome select host_count task_count memory_sampled_peak_bytes
    gpu_utilization gpu_usage gpu_measured_seconds gpu_busy_seconds gpu_idle_seconds
    gpu_shared_seconds gpus_used gpu_memory_bytes gpu_memory_peak_bytes gpu_energy_joules
    energy_joules io_read_bytes io_write_bytes gpu_devices
"""
CSV_COLUMNS = list(dict.fromkeys([*_RELEASED_COLUMNS.split(), *Job.model_fields]))


def _notes(job: Job) -> str:
    notes: list[str] = [job.outcome] if job.outcome not in (None, "completed") else []
    notes += [f"{violation.rule}:{violation.action}" for violation in job.violations]
    notes += ["oom"] * bool(job.oom_kills and job.outcome != "out_of_memory")
    notes += ["lower-bound"] * (job.exact is False)
    notes += ["scheduler-only"] * (getattr(job, "measured", True) is False)
    return ",".join(notes)


def peak_with_cache(job: Job) -> str | None:
    if job.memory_peak_bytes is None and job.memory_sampled_peak_bytes is not None:
        return f">= {format_size(job.memory_sampled_peak_bytes)}"
    return shown(job.memory_peak_bytes, format_size)


def write_jobs(jobs: Iterable[Job], form: str, finished: bool, with_host: bool = False) -> None:
    if form == "json":
        output.write_json_list(job.model_dump(mode="json") for job in jobs)
    elif form == "csv":
        output.write_csv(CSV_COLUMNS, (job.model_dump(mode="json") for job in jobs))
    elif form == "pbs":
        for job in jobs:
            print(pbs.end_record(job) if finished else pbs.qstat_entry(job))
    else:
        _write_table(jobs, finished, with_host)


def _write_table(jobs: Iterable[Job], finished: bool, with_host: bool) -> None:
    headers = ["HOST"] * with_host
    headers += ["JOBID", "RUN", "SCHEDULER", "USER", "ENDED" if finished else "STATE", "NAME"]
    headers += ["NCPUS", "AVERAGE" if finished else "USAGE", "CPUPERCENT", "CPUT", "WALLTIME"]
    headers += ["EFF", "PEAK WITH CACHE" if finished else "MEMORY", "NOTES"]
    rows = (
        [
            *[job.host] * with_host,
            owners_id(job.scheduler, job.jobid, job.array_id) if with_host else job.jobid,
            str(job.run),
            job.scheduler,
            job.user,
            shown(job.end, output.format_date) if finished else job.state,
            job.name and job.name[:24],
            shown(job.ncpus, format_number),
            shown(job.average_cpus if finished else job.usage_cpus, CPUS.in_table),
            shown(job.cpupercent, WHOLE.in_table),
            shown(job.cput, format_hms),
            shown(job.walltime, format_hms),
            shown(job.efficiency, SHARE.in_table),
            peak_with_cache(job) if finished else shown(job.memory_bytes, format_size),
            _notes(job),
        ]
        for job in jobs
    )
    output.write_table(headers, rows, left=6 + with_host)
