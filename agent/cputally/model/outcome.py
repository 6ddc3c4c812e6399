"""How a run ended. `cputally finish` uses this, so it avoids pydantic."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from cputally.model.registration import BIND_WITHIN, MAX_LENGTH
from cputally.util.units import MAX_SECONDS

Outcome = Literal[
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "killed_by_policy",
    "requeued",
    "preempted",
    "node_failure",
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
STARTS_AGAIN = ("requeued", "preempted", "node_failure")  # the scheduler may start such a job anew
# Hosts can disagree, and the one on which the job went wrong knows best.
MOST_TELLING_FIRST: tuple[Outcome, ...] = (
    "node_failure",
    "preempted",
    "requeued",
    "timeout",
    "killed_by_policy",
    "out_of_memory",
    "cancelled",
    "failed",
    "completed",
)
Record = TypeVar("Record", bound=Mapping[str, Any])  # a Run's fields, by name

_OUTCOME_OF_KILL: dict[str, Outcome] = {
    "mem": "out_of_memory",
    "vmem": "out_of_memory",
    "walltime": "timeout",
    "cput": "timeout",
}


def decide_outcome(
    reported: Outcome | None, killed_under: str | None, oom_kills: int | None
) -> Outcome | None:
    """Weighs the scheduler's word against the rule that killed the job, and the OOM killer.

    A scheduler sees either kill only as a failure or a cancellation, so those give way.
    """
    if reported in ("timeout", "requeued", "preempted", "node_failure"):
        return reported
    if killed_under:
        return _OUTCOME_OF_KILL.get(killed_under, "killed_by_policy")
    if oom_kills and reported in (None, "failed"):
        return "out_of_memory"
    return reported


@dataclass(frozen=True, slots=True)
class Ending:
    """What root says of a job's end. Stored by field name, in run_dir and in checkpoints."""

    jobid: str
    at: float  # a date by which the job had ended, and before any later run of it began
    scheduler: str | None = None
    outcome: Outcome | None = None
    exit_status: int | None = None
    walltime: float | None = None  # its limit at the end, which may have been extended
    array_id: str | None = None

    def check(self) -> None:
        """Raises ValueError for a value that no job can have."""
        for name, most in (
            ("at", 10 * MAX_SECONDS),
            ("exit_status", 255),
            ("walltime", MAX_SECONDS),
        ):
            if not 0 <= (getattr(self, name) or 0) <= most:
                raise ValueError(f"its {name} is not between 0 and {most}")
        texts = self.jobid, self.scheduler or "", self.array_id or ""
        if not self.jobid or max(map(len, texts)) > MAX_LENGTH:
            raise ValueError(f"its ids must have 1 to {MAX_LENGTH} characters")

    def choose_run(self, records: Iterable[Record]) -> Record | None:
        """The latest run that had begun by then, unless that is from an earlier start."""
        begun = [
            record
            for record in records
            if record["jobid"] == self.jobid
            and self.scheduler in (None, record["scheduler"])
            and (record.get("start") or 0) <= self.at
        ]
        if not begun:
            return None
        latest = max(begun, key=lambda record: record.get("start") or 0)
        ended = None if latest.get("end_estimated") else latest.get("end")
        return None if ended and ended < self.at - BIND_WITHIN else latest

    def changes_to(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that this changes in a record. The first word on a run's end stands."""
        if record.get("reported_outcome") or record.get("exit_status") is not None:
            return {}
        kills = [each["rule"] for each in record.get("violations", ()) if each["action"] == "kill"]
        killed_under = kills[-1] if kills else None
        told = self.fields() | {
            "outcome": decide_outcome(self.outcome, killed_under, record.get("oom_kills"))
        }
        return {name: value for name, value in told.items() if value != record.get(name)}

    def fields(self) -> dict[str, Any]:
        """What it knows, under the names of a Run's fields."""
        known = {
            "reported_outcome": self.outcome,
            "exit_status": self.exit_status,
            "walltime_limit": self.walltime,
            "array_id": self.array_id,
        }
        return {name: value for name, value in known.items() if value is not None}
