"""The agent's own series."""

from collections.abc import Iterator

from prometheus_client import Metric

from cputally import __version__
from cputally.config.schema import Config
from cputally.daemon.exporter.family import family, single
from cputally.daemon.exporter.source import Status
from cputally.daemon.recorder.ledger_service import LedgerStatus


def agent_metrics(status: Status, config: Config) -> Iterator[Metric]:
    yield family(
        "cputally_agent_info",
        "The agent's version and enforcement mode.",
        [({"version": __version__, "mode": config.enforce.mode}, 1)],
    )
    for name, documentation, value in (
        ("samples_total", "Scheduled reads of a job's cpu.stat that worked.", status.samples),
        ("sample_errors_total", "Scheduled reads that failed.", status.sample_errors),
        ("sample_overruns_total", "Sweeps skipped for want of time.", status.overruns),
        ("sample_age_seconds", "Time since the last sweep over all jobs.", status.sample_age),
        ("sample_interval_seconds", "The set time between sweeps.", config.sampling.interval),
        ("jobs_tracked", "Job cgroups being sampled.", status.tracked),
        ("jobs_untracked", "Job cgroups that are unreadable or past a limit.", status.untracked),
        ("runs_closed_total", "Runs given their final record.", status.runs_closed),
        ("config_last_reload_successful", "0 after a refused reload.", int(status.config_loaded)),
    ):
        yield single(f"cputally_{name}", documentation, value)
    yield family(
        "cputally_errors_total",
        "Faults that the agent logged and lived with.",
        (({"kind": kind}, count) for kind, count in status.errors.items()),
    )
    yield family(
        "cputally_unattributed_cpu_seconds_total",
        "CPU time in a scheduler's parent cgroup that no job was given.",
        (({"scheduler": scheduler}, time) for scheduler, time in status.unattributed.items()),
    )
    yield family(
        "cputally_violations_total",
        "Verdicts, by rule and by what was done.",
        (
            ({"rule": rule, "action": action}, n)
            for (rule, action), n in status.violations.items()
            if rule != "gpuidle" or n or config.enforce.has_gpu_rule
        ),
    )
    if status.ledger:
        yield from _ledger_metrics(status.ledger)


def _ledger_metrics(ledger: LedgerStatus) -> Iterator[Metric]:
    for name, documentation, value in (
        ("up", "0 while the ledger cannot be written.", int(ledger.healthy)),
        ("size_bytes", "Space in use in the ledger.", ledger.size),
        ("waiting_records", "Final records not yet committed.", ledger.waiting),
        ("dropped_records_total", "Final records that found the queue full.", ledger.dropped),
        ("pruned_profile_points_total", "Dropped for want of room.", ledger.pruned_profile_points),
    ):
        yield single(f"cputally_ledger_{name}", documentation, value)
    yield family(
        "cputally_ledger_pruned_records_total",
        "Records dropped for ledger.max_age or ledger.max_size.",
        (({"reason": reason}, count) for reason, count in ledger.pruned_records.items()),
    )
