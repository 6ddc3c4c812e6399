"""A job as the cluster service gives it: its runs on every host, and what its scheduler told."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, TypeAdapter

from cputally.model.device_use import sum_known
from cputally.model.facts import JobFacts
from cputally.model.job import FIGURES, Job
from cputally.model.multi_host import attempts
from cputally.model.resources.declaration import Counter

_COUNTERS = [each.name for each in FIGURES if isinstance(each.metric, Counter)]
# These describe one moment, so they are those of the latest start, added up over its hosts.
_OF_ALL_HOSTS = [each.name for each in FIGURES if each.name not in _COUNTERS]
_OF_ALL_HOSTS += ["ncpus", "threads", "mem_request_bytes"]


@dataclass
class ToldRun:
    """One start of a job by its scheduler's record. The database stores these fields by name."""

    facts: JobFacts
    raw_id: str | None = None
    hosts: list[str] = field(default_factory=list)


TOLD_RUN = TypeAdapter(ToldRun)


class ClusterJob(BaseModel):
    id: int  # its number in the service's database
    cluster: str | None
    runs: list[Job]  # measured, in order of start; if there are none, the told ones in their form
    told: list[ToldRun]
    measured: bool
    stale: dict[str, float] = {}  # by key, the age in seconds of an open run that is not heard of

    def total(self) -> Job:
        """The whole job, under the names of a run's fields."""
        told = self.told[0].facts if self.told else JobFacts()
        starts = attempts(self.runs)
        more = {
            "cluster": self.cluster,
            "measured": self.measured,
            "submitted": told.submitted,
            "attempts": len(starts),
            "hosts": sorted({run.host for run in self.runs}),
        }
        if len(self.runs) > 1:
            more |= _added_up(self.runs, starts)
        return self.runs[-1].model_copy(update=more)


def _sum(values: Iterable[Any]) -> Any:
    total = sum_known(list(values))
    return total and round(total, 6)


def _added_up(runs: Sequence[Job], starts: list[list[Job]]) -> dict[str, Any]:
    facts = JobFacts.of_records([run.model_dump() for run in starts[-1]])
    latest = {run.host: run for run in starts[-1]}.values()
    fields = {name: _sum(getattr(run, name) for run in runs) for name in _COUNTERS}
    for name in _OF_ALL_HOSTS:
        values = [getattr(run, name) for run in latest]
        fields[name] = None if None in values else _sum(values)
    walltime = sum(max(run.walltime or 0 for run in start) for start in starts)
    sized = [run for run in runs if run.ncpus and run.walltime]
    allocated = sum((run.ncpus or 0) * (run.walltime or 0) for run in sized)
    hosts = sorted({run.host for run in runs})
    busy, measured = fields["gpu_busy_seconds"], fields["gpu_measured_seconds"]
    is_finished = facts.state == "finished"
    return fields | {
        "host": hosts[0] + f"+{len(hosts) - 1}" * (len(hosts) > 1),
        "run": len(starts),
        "state": facts.state,
        "outcome": facts.outcome,
        "exit_status": facts.exit_status,
        "host_count": facts.host_count,
        "gpus": tuple(gpu for run in latest for gpu in run.gpus),
        "start": runs[0].start,
        "end": facts.end,
        "walltime": walltime,
        "suspended": sum(max(run.suspended or 0 for run in start) for start in starts),
        "average_cpus": fields["cput"] / walltime if walltime and fields["cput"] else None,
        "gpu_utilization": busy / measured if measured else None,
        "gpu_usage": None,
        "gpu_devices": tuple(gpu for run in latest for gpu in run.gpu_devices),
        "efficiency": sum(run.cput or 0 for run in sized) / allocated if allocated else None,
        "violations": tuple(each for run in runs for each in run.violations),
        "final": all(run.final for run in runs),
        "exact": all(run.exact for run in runs) if is_finished else None,
    }
