"""What the database keeps for good: the nodes' runs, and the scheduler's records of attempts.

All else is derived from these, and `cputally database rebuild` makes it again.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

from pydantic_core import from_json, to_json

from cputally.cluster.accounting.calendar import DAY, MINUTE, SECOND, microseconds
from cputally.cluster.accounting.timeline import Timeline, Waypoint
from cputally.model.attempt import RUN_FIELDS, Attempt
from cputally.model.job_id import id_of_component, task_of
from cputally.model.join import HOST_LOCAL, job_key, span_of
from cputally.model.profile import Trace
from cputally.model.run import COUNTERS, Run

LONGEST = 20 * 365 * DAY
EARLIEST, LATEST = -60 * 365 * DAY, 220 * 365 * DAY
# What one record may add to a total, in the steps in which it is stored. Totals have 63 bits.
MOST_OF_A_RUN, MOST_OF_AN_ATTEMPT = 1 << 55, 1 << 58
MOST_CPUS_OF_A_HOST = 8192  # the kernel's own limit
# How far a walltime may be from what the dates allow. A scheduler's dates are often local time.
SLACK_OF_A_RUN, SLACK_OF_AN_ATTEMPT = 60, 2 * 3600
MAX_TEXT_BYTES = 700
MAX_LABEL_BYTES = 250
# A record closed from a checkpoint is seconds behind. One that is further behind than this comes
# from a restored ledger.
FAR_BEHIND = 5 * MINUTE
_counters_of = attrgetter(*COUNTERS)
_COUNTERS_OF_AN_ATTEMPT = {own: name for own, name in RUN_FIELDS.items() if name in COUNTERS}
_counters_of_attempt = attrgetter(*_COUNTERS_OF_AN_ATTEMPT)


@dataclass(slots=True)
class Record:
    key: str
    job_key: str  # records that share it may be one job
    cluster: str
    data: bytes  # JSON, with every field that came
    content: Run | Attempt  # the data, with `shift` and `is_lost` applied
    node_id: int | None = None
    shift: int = 0  # added to a run's dates, if its node's clock was wrong
    is_lost: bool = False  # its node no longer has it. Its final record still replaces it
    waypoints: Sequence[Waypoint] = ()
    job_id: int = 0
    trace: Trace | None = None  # a profile that came with it
    is_for_its_trace: bool = False  # it comes again, since its profile could not be read at first
    span: tuple[int, int] = field(init=False)  # its start, and how far it has come

    def __post_init__(self) -> None:
        self.span = moments_of(self.content)

    @classmethod
    def of_run(cls, run: Run, cluster: str, node_id: int | None) -> "Record":
        """Raises ValueError or OverflowError for a record that no run can have."""
        if run.start is None and run.end is None:
            raise ValueError("it has no date")
        key, scheduler = storable(run.key), storable(run.scheduler)
        of_job = (
            key if scheduler in HOST_LOCAL else job_key(cluster, scheduler, storable(run.jobid))
        )
        record = cls(key, of_job, cluster, run.compact(), run, node_id)
        _check(record, run.memory_asked_for, _counters_of(run), run.host, len(run.gpus))
        _check_run(run, (record.span[1] - record.span[0]) / SECOND + SLACK_OF_A_RUN)
        return record

    @classmethod
    def of_attempt(cls, attempt: Attempt, cluster: str) -> "Record":
        """Raises ValueError or OverflowError. The attempt has an id and a date."""
        assert attempt.jobid
        scheduler, jobid = attempt.scheduler or "pbs", attempt.jobid
        number = storable(attempt.raw_id or id_of_component(jobid) or jobid)
        of_job = job_key(cluster, scheduler, number)
        if attempt.start:
            key = f"{job_key(cluster, scheduler, jobid)}:{attempt.start:.0f}"
        else:  # the id of an array that waits, such as 16_[3-9], changes as its tasks start
            key = f"{of_job}:not started:{attempt.submitted or 0:.0f}"
        given = attempt.known()
        if attempt.breaches:
            given["breaches"] = [each._asdict() for each in attempt.breaches]
        record = cls(storable(key), of_job, cluster, to_json(given), attempt)
        _check(record, attempt.memory_limit, [], jobid, attempt.gpu_count, attempt.billing)
        return record

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Record":
        kept = {name: row[name] for name in ("key", "job_key", "cluster", "data", "job_id")}
        kept["waypoints"] = from_json(row["waypoints"]) if row["waypoints"] else ()
        if "node_id" not in row:
            return cls(content=Attempt.from_json(from_json(row["data"])), **kept)
        record = cls(content=Run.model_validate_json(row["data"]), node_id=row["node_id"], **kept)
        record = record.shifted_by(row["shift"])
        return record.as_lost() if row["is_lost"] else record

    def row(self) -> dict[str, Any]:
        content = self.content
        start, end = self.span
        row = {
            "key": self.key,
            "job_key": self.job_key,
            "job_id": self.job_id,
            "cluster": self.cluster,
            "start": start,
            "end": end,
            "waypoints": to_json(self.waypoints) if self.waypoints else None,
            "data": self.data,
        }
        if isinstance(content, Attempt):
            return row | {
                "submitted": content.submitted and microseconds(content.submitted),
                "eligible": content.eligible and microseconds(content.eligible),
                "start": content.start and start,
            }
        return row | {
            "node_id": self.node_id,
            "host": storable(content.host),
            "shift": self.shift,
            "is_lost": self.is_lost,
            "is_open": self.is_open,
        }

    @property
    def is_open(self) -> bool:
        """Whether its node may yet say more of it."""
        return isinstance(self.content, Run) and not (self.content.final or self.is_lost)

    @property
    def array_id(self) -> str | None:
        content = self.content
        return content.array_id if isinstance(content, Run) else task_of(content.jobid or "")

    def timeline(self) -> Timeline:
        content = self.content
        final = vars(content) if isinstance(content, Run) else progress_of(content)
        return Timeline(*self.span, final, self.waypoints)

    def shifted_by(self, shift: int) -> "Record":
        run, move = self.content, (shift - self.shift) / SECOND
        if not (move and isinstance(run, Run)):
            return self
        dates = {"start": span_of(run)[0] + move, "end": run.end and run.end + move}
        return replace(self, content=run.model_copy(update=dates), shift=shift)

    def as_lost(self) -> "Record":
        """Return the run closed as it was last seen."""
        run = self.content
        assert isinstance(run, Run)
        closed = run.model_copy(update=run.ended_unseen(span_of(run)[1]))
        return replace(self, content=closed, is_lost=True)

    def successor(self, arrival: "Record") -> "Record | None":
        """Return what this becomes when its source sends it again, or None if that adds nothing."""
        old = self.content
        if isinstance(old, Attempt):
            assert isinstance(arrival.content, Attempt)
            if arrival.data == self.data:
                return None
            merged = Record.of_attempt(_merged(old, arrival.content), self.cluster)
            return None if merged.data == self.data else merged
        arrival = replace(
            arrival.shifted_by(self.shift), job_key=self.job_key, cluster=self.cluster
        )
        has_new_trace = arrival.trace and (self.is_open or arrival.is_for_its_trace)
        if arrival.data == self.data and not (self.is_lost or has_new_trace):
            return (
                None if arrival.node_id == self.node_id else replace(self, node_id=arrival.node_id)
            )
        new = arrival.content
        assert isinstance(new, Run)
        has_fallen = (new.cput or 0) < (old.cput or 0)
        has_forgotten = old.reported_outcome and not new.reported_outcome
        if old.final and (has_fallen or has_forgotten or not new.final):
            return None
        if has_fallen and not new.final:
            return None
        if has_fallen and arrival.span[1] < self.span[1] - FAR_BEHIND:
            return self.as_lost()
        return arrival


def moments_of(part: Run | Attempt) -> tuple[int, int]:
    """Return its start and how far it has come, at least a microsecond apart."""
    start, end = map(microseconds, span_of(part))
    return start, max(end, start + 1)


def progress_of(attempt: Attempt) -> dict[str, Any]:
    """Return an attempt's walltime and counters, under the names of a run's fields."""
    walltime = attempt.walltime
    if walltime is None and attempt.start and attempt.end:
        walltime = max(attempt.end - attempt.start, 0)
    counters = zip(_COUNTERS_OF_AN_ATTEMPT.values(), _counters_of_attempt(attempt), strict=True)
    return dict(counters, walltime=walltime)


def _merged(old: Attempt, new: Attempt) -> Attempt:
    """Return the fields of both, as two files may each have some. The word on an end stands."""
    is_older = new.state != "finished" and (
        old.state == "finished" or (new.walltime or 0) < (old.walltime or 0)
    )
    weak, strong = (new, old) if is_older else (old, new)
    return replace(weak, **strong.known())


def _check(
    record: Record, memory: int | None, counters: Sequence[Any], name: str, *held: float | None
) -> None:
    """Raise ValueError if no run or attempt can have these dates or figures."""
    part, (start, end) = record.content, record.span
    is_run = isinstance(part, Run)
    if not EARLIEST < start < end < LATEST or end - start > LONGEST:
        raise ValueError("its dates are out of range")
    slack = SLACK_OF_A_RUN if is_run else SLACK_OF_AN_ATTEMPT
    if part.start and part.end and part.end < part.start - slack:
        raise ValueError("it ends before it starts")
    for text in name, part.user, part.account, part.queue:
        storable(text or "")
    walltime = part.walltime or (end - start) / SECOND
    sizes = [each or 0 for each in (part.ncpus, (memory or 0) / (1 << 40), *held)]
    amounts = [max(*sizes, 1) * walltime * SECOND, (part.cput or 0) * SECOND, memory or 0, *sizes]
    amounts += filter(None, counters)
    most = MOST_OF_A_RUN if is_run else MOST_OF_AN_ATTEMPT
    if min(amounts) < 0 or not sum(amounts) <= most:  # which NaN is not either
        raise ValueError("one of its figures is negative, or too large to be real")


def _check_run(run: Run, seconds: float) -> None:
    """Raise ValueError if one host cannot have done that much in so many seconds."""
    if not 0 <= (run.suspended or 0) <= seconds - (run.walltime or 0):
        raise ValueError("its walltime is longer than the time from its start to its end")
    # A cgroup that was there before the agent may be much older than its estimated start.
    most = MOST_CPUS_OF_A_HOST * (LONGEST / SECOND if run.start_estimated else seconds)
    used = run.cput, run.gpu_measured_seconds, run.gpu_busy_seconds, run.gpu_idle_seconds
    if any((each or 0) > most for each in used):
        raise ValueError("it used more than any host can in that time")
    peaks = run.memory_peak_bytes, run.memory_sampled_peak_bytes, run.memory_needed_bytes
    if any((each or 0) < 0 for each in peaks):
        raise ValueError("its memory is negative")


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def storable(text: str) -> str:
    """Return text that PostgreSQL can hold and index. Raises ValueError if it is too long."""
    if len(text) * 4 > MAX_TEXT_BYTES and len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"{text[:40]!r}… is longer than {MAX_TEXT_BYTES} bytes")
    return text.replace("\0", "\\x00")


@lru_cache(maxsize=1 << 14)
def label(text: str | None) -> str:
    """Return text short enough to share an index with the other dimensions. Empty is unknown."""
    return storable((text or "").encode()[:MAX_LABEL_BYTES].decode(errors="ignore"))
