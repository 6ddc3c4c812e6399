"""A job: what the user submitted, with its attempts, and the one way in which it is added up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cputally.model.attempt import RUN_FIELDS, Attempt
from cputally.model.device_use import sum_known
from cputally.model.efficiency import CpuUse, ratio
from cputally.model.job_id import task_of
from cputally.model.outcome import MOST_TELLING_FIRST
from cputally.model.run import COUNTERS, FIGURES, Run
from cputally.model.steps import Program, Step, add_up_programs, add_up_steps

Fields = Mapping[str, Any]  # by the names of a Run's

# These describe one moment, so they are those of the latest attempt, added up over its hosts.
_OF_EVERY_HOST = [each.name for each in FIGURES if each.name not in COUNTERS]
_OF_EVERY_HOST += ["ncpus", "threads", "mem_request_bytes"]
_OF_ANY_HOST = (
    "user",
    "account",
    "queue",
    "name",
    "array_id",
    "select",
    "task_count",
    "cpus_per_task",
    "cput_limit",
)
_UNKNOWN = {
    name: None if each.is_required() else each.default for name, each in Run.model_fields.items()
}


class Doubt(NamedTuple):
    """Why a run's figures cannot be taken as current or final."""

    # stale: its host is not heard from. incomplete: its last counters were never seen.
    kind: Literal["stale", "incomplete"]
    text: str


@dataclass
class Job:
    attempts: list[Attempt]  # in the order of their starts
    cluster: str | None = None
    id: int | None = None  # its number in the cluster's database
    doubts: dict[str, Doubt] = field(default_factory=dict)  # by the key of the run
    warnings: list[str] = field(default_factory=list)  # of runs that the source may lack

    @property
    def latest(self) -> Attempt:
        return self.attempts[-1]

    @property
    def runs(self) -> list[Run]:
        return [run for attempt in self.attempts for run in attempt.runs]

    @property
    def records(self) -> list[Attempt]:
        """Return the scheduler's records of it."""
        found = (each.record if each.runs else each.record or each for each in self.attempts)
        return list(filter(None, found))

    @property
    def cpu_use(self) -> CpuUse:
        return CpuUse.total(attempt.cpu_use for attempt in self.attempts)

    def doubt_about(self, run: Run) -> Doubt | None:
        if run.key not in self.doubts and run.exact is False:
            return Doubt("incomplete", "its agent missed its last counters")
        return self.doubts.get(run.key)

    def total(self) -> dict[str, Any]:
        """Return its figures over all attempts and hosts, under the names of a run's fields."""
        total = add_up([[fields_of(attempt)] for attempt in self.attempts])
        hosts = sorted({run.host for run in self.runs})
        if len(hosts) > 1:
            total["host"] = f"{hosts[0]}+{len(hosts) - 1}"
        if len(self.attempts) > 1 or len(self.runs) != 1 or self.latest.record:
            total["efficiency"] = self.cpu_use.efficiency
            total["average_cpus"] = ratio(total["cput"], total["walltime"])
        first = next(iter(self.records), self.latest)
        return total | {
            "cluster": self.cluster,
            "measured": bool(hosts),
            "qos": self.latest.qos,
            "reservation": self.latest.reservation,
            "submitted": first.submitted,
            "eligible": first.eligible,
            "attempts": len(self.attempts),
            "hosts": hosts or list(self.latest.host_names),
        }


def fields_of(attempt: Attempt) -> dict[str, Any]:
    """Return an attempt's figures, under the names of a run's fields."""
    runs = [run.model_dump(mode="json") for run in attempt.runs]
    if runs and not attempt.record:
        return add_up([runs])
    given = {name: getattr(attempt, own) for own, name in RUN_FIELDS.items()}
    given |= {name: getattr(attempt, name) for name in ("host_count", "task_count")}
    given["mem_request_bytes"] = attempt.memory_limit
    given["steps"] = [step.as_json() for step in attempt.steps]
    for name in "account", "queue", "ncpus":
        if getattr(attempt.record or attempt, name):
            given[f"{name}_source"] = "registered"
    if runs:
        measured = add_up([runs])
        return measured | given | {name: measured[name] for name in COUNTERS}
    jobid = attempt.jobid or ""
    return (
        _UNKNOWN
        | given
        | {
            "key": f"{jobid}@{attempt.start or 0:.0f}",
            "jobid": attempt.raw_id or attempt.jobid,
            "array_id": task_of(jobid),
            "run": attempt.run_count,
            "host": ",".join(attempt.host_names)[:64] or "?",
            "final": attempt.state == "finished",
        }
    )


def add_up(attempts: Sequence[Sequence[Fields]]) -> dict[str, Any]:
    """Add runs up. Those of one attempt ran side by side, and the attempts one after another."""
    runs = [run for attempt in attempts for run in attempt]
    if len(runs) == 1:
        return dict(runs[0])
    last = attempts[-1]
    on_each_host = list({run["host"]: run for run in last}.values())
    total = dict(last[-1])
    total |= {name: _sum(_known(runs, name)) for name in COUNTERS}
    for name in _OF_EVERY_HOST:
        values = _known(on_each_host, name)
        total[name] = _sum(values) if len(values) == len(on_each_host) else None
    total |= {name: next(iter(_known(last, name)), None) for name in _OF_ANY_HOST}
    for name in "walltime", "suspended":
        total[name] = _sum(max(_known(attempt, name), default=None) for attempt in attempts)
    for name in "exit_status", "walltime_limit":
        total[name] = max(_known(last, name), default=None)
    for name, parts in ("gpus", on_each_host), ("gpu_devices", on_each_host), ("violations", runs):
        total[name] = [item for run in parts for item in run[name]]
    steps = add_up_steps(Step.of(step) for run in last for step in run["steps"])
    programs = (Program.of(program) for run in runs for program in run["programs"])
    total["steps"] = [step.as_json() for step in steps]
    total["programs"] = [each.as_json() for each in add_up_programs(programs, total["cput"] or 0)]
    states, outcomes = _known(last, "state"), _known(last, "outcome")
    state = next((each for each in ("running", "suspended") if each in states), total["state"])
    is_finished = state == "finished"
    outcome = next((each for each in MOST_TELLING_FIRST if each in outcomes), None)
    use = CpuUse.total(CpuUse.of(run["cput"], run["ncpus"], run["walltime"]) for run in runs)
    exact = _known(runs, "exact")
    return total | {
        "state": state,
        "outcome": outcome if is_finished else None,
        "start": min(_known(runs, "start"), default=None),
        "end": max(_known(last, "end"), default=None) if is_finished else None,
        "start_estimated": any(_known(runs, "start_estimated")),
        "end_estimated": any(_known(runs, "end_estimated")),
        "host_count": max([len(on_each_host), *_known(last, "host_count")]),
        "exec_vnode": "+".join(_known(on_each_host, "exec_vnode")) or None,
        "average_cpus": ratio(total["cput"], total["walltime"]),
        "efficiency": use.efficiency,
        "gpu_utilization": ratio(total["gpu_busy_seconds"], total["gpu_measured_seconds"]),
        "gpu_usage": None,
        "final": all(run["final"] for run in runs),
        "exact": all(exact) if exact and (is_finished or not all(exact)) else None,
    }


def _known(runs: Iterable[Fields], name: str) -> list[Any]:
    return [run[name] for run in runs if run[name] is not None]


def _sum(values: Iterable[Any]) -> Any:
    total = sum_known(list(values))
    return total and round(total, 6)
