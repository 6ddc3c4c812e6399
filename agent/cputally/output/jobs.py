"""Lists of jobs."""

from collections.abc import Iterable

from cputally.model.job_id import owners_id
from cputally.model.run import Run
from cputally.model.table import Row, Table, data_columns, shown_column
from cputally.model.units import BYTES, CPUS, DATE, NUMBER, SECONDS, SHARE, WHOLE, Unit
from cputally.output import pbs, render
from cputally.util.text import shown
from cputally.util.units import format_size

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
    cpus_per_task request_flags memory_stalled memory_needed_bytes
    syscall_read_bytes syscall_write_bytes io_waiting steps programs memory_high_bytes
"""
CSV_COLUMNS = list(dict.fromkeys([*_RELEASED_COLUMNS.split(), *Run.model_fields]))


def _notes(run: Row) -> str:
    notes: list[str] = [run["outcome"]] if run["outcome"] not in (None, "completed") else []
    notes += [f"{each['rule']}:{each['action']}" for each in run["violations"]]
    remarks = {
        "oom": run["oom_kills"] and run["outcome"] != "out_of_memory",
        "lower-bound": run["exact"] is False,
        "scheduler-only": run.get("measured") is False,
    }
    return ",".join([*notes, *filter(remarks.get, remarks)])


def _peak_with_cache(run: Row) -> str | None:
    if run["memory_peak_bytes"] is None and run["memory_sampled_peak_bytes"] is not None:
        return f">= {format_size(run['memory_sampled_peak_bytes'])}"
    return shown(run["memory_peak_bytes"], format_size)


def runs_table(runs: Iterable[Row], finished: bool, with_host: bool = False) -> Table:
    """Return a list of runs, or of whole jobs in their form."""
    which = [shown_column("Jobid", "jobid")]
    if with_host:
        which = [
            shown_column("Host", "host"),
            shown_column("Jobid", lambda r: owners_id(r["scheduler"], r["jobid"], r["array_id"])),
        ]
    when, cpus, memory = _WHEN_FINISHED if finished else _WHILE_RUNNING
    columns = [
        *data_columns(CSV_COLUMNS),
        *which,
        shown_column("Run", "run"),
        shown_column("Scheduler", "scheduler"),
        shown_column("User", "user"),
        when,
        shown_column("Name", lambda run: run["name"] and run["name"][:24]),
        shown_column("ncpus", "ncpus", NUMBER),
        cpus,
        shown_column("cpupercent", "cpupercent", WHOLE),
        shown_column("cput", "cput", SECONDS),
        shown_column("Walltime", "walltime", SECONDS),
        shown_column("Eff", "efficiency", SHARE),
        memory,
        shown_column("Notes", _notes),
    ]
    return Table(columns, runs)


_WHEN_FINISHED = (
    shown_column("Ended", "end", DATE),
    shown_column("Average", "average_cpus", CPUS),
    shown_column("Peak with cache", _peak_with_cache, Unit("bytes_in_words", str)),
)
_WHILE_RUNNING = (
    shown_column("State", "state"),
    shown_column("Usage", "usage_cpus", CPUS),
    shown_column("Memory", "memory_bytes", BYTES),
)


def write_jobs(runs: Iterable[Run], form: str, finished: bool, with_host: bool = False) -> None:
    if form == "pbs":
        for run in runs:
            print(pbs.end_record(run) if finished else pbs.qstat_entry(run))
    else:
        rows = (run.model_dump(mode="json") for run in runs)
        render.write(runs_table(rows, finished, with_host), form)
