"""A run as the database keeps it: one host's measured share, or one start as the scheduler told it.

Times are whole microseconds, and CPUs and GPUs whole thousandths, so that every sum is exact.
"""

import hashlib
from operator import attrgetter
from typing import NamedTuple

from cputally.cluster.accounting.calendar import DAY, microseconds
from cputally.model.facts import JobFacts
from cputally.model.gpu_count import count_gpus
from cputally.model.job import Job
from cputally.model.job_id import id_of_component
from cputally.model.outcome import Outcome

# These number their jobs for each host, so the same id on two hosts is two jobs.
HOST_LOCAL = frozenset({"run", "htcondor", "sessions", "containers", "services"})
LONGEST = 20 * 365 * DAY
EARLIEST, LATEST = -60 * 365 * DAY, 220 * 365 * DAY
MAX_AMOUNT = 1 << 60
MAX_TEXT_BYTES = 700
MILLI = 1000
# What a run adds up besides its cput: GPU-microseconds, joules and bytes.
COUNTERS = ("gpus_measured", "gpus_busy", "gpus_idle", "energy", "io_read", "io_written")
counters_of = attrgetter(*COUNTERS)


class Run(NamedTuple):
    key: str
    digest: int  # of its record, to tell whether that has changed
    lineage: str  # the cluster, scheduler and id. Runs that share it may be one job
    measured: bool
    node_id: int | None
    cluster: str
    scheduler: str
    jobid: str
    array_id: str | None
    host: str
    name: str | None
    user: str | None
    account: str | None  # this and the queue only if root or the scheduler gave them
    queue: str | None
    is_registered: bool
    is_open: bool  # its node may yet say more of it
    is_lower_bound: bool
    own_state: str
    reported: Outcome | None
    killed_under: str | None
    verdicts: str | None
    oom_kills: int | None
    start: int
    end: int  # after the start; of an open run, as far as it has come
    is_long: bool  # over a day, so that an index by the end alone cannot find it
    shift: int  # added to its record's dates, if its node's clock was wrong
    walltime: int
    cput: int
    cpus: int | None
    claimed_cpus: int | None  # from its own environment
    memory: int | None  # bytes
    memory_peak: int | None
    gpus: int
    host_count: int
    # COUNTERS. Each is 0 if it was not measured.
    gpus_measured: int = 0
    gpus_busy: int = 0
    gpus_idle: int = 0
    energy: int = 0
    io_read: int = 0
    io_written: int = 0
    midnights: bytes = b""  # see amounts.MIDNIGHT

    # The rest follows from the job's other runs, and is set by `grouping`.
    job_id: int = 0
    told_key: str | None = None  # of the scheduler's record of the same start
    # Whether it is in the totals. A scheduler's run is not if a measured run matches it.
    is_counted: bool = False
    state: str = ""
    outcome: Outcome | None = None
    held_cpus: int = 0
    held_memory: int = 0
    held_gpus: int = 0

    def shifted_by(self, shift: int) -> "Run":
        move = shift - self.shift
        return self._replace(start=self.start + move, end=self.end + move, shift=shift)


def lineage_of(cluster: str, scheduler: str, jobid: str) -> str:
    # Saved text cannot always tell PBS from Torque, and gives the server's name short or long.
    if scheduler in ("pbs", "torque"):
        scheduler, jobid = "pbs", ".".join(jobid.lower().split(".")[:2])
    return f"{cluster}/{scheduler}/{jobid}"


def digest_of(record: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(record, digest_size=8).digest(), signed=True)


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, and its indexes limit a value's length."""
    if len(text) * 4 > MAX_TEXT_BYTES and len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"{text[:40]!r}… is longer than {MAX_TEXT_BYTES} bytes")
    return text.replace("\0", "\\x00")


def _optional(text: str | None) -> str | None:
    return storable(text) if text else None


def _name(name: str | None) -> str | None:
    return _optional(name and name[: MAX_TEXT_BYTES // 4])


def measured_run(job: Job, record: bytes, cluster: str, node_id: int | None) -> Run:
    """Raises ValueError or OverflowError for a record that no run can have."""
    span = (job.walltime or 0) + (job.suspended or 0)
    if job.start is None and job.end is None:
        raise ValueError("it has no date")
    start = microseconds((job.end or 0) - span if job.start is None else job.start)
    end = max(start + microseconds(span) if job.end is None else microseconds(job.end), start + 1)
    cpus = round(job.ncpus * MILLI) if job.ncpus else None
    is_claimed = job.ncpus_source == "environment"
    key, jobid, scheduler = storable(job.key), storable(job.jobid), storable(job.scheduler)
    kills = [each.rule for each in job.violations if each.action == "kill"]
    run = Run(
        key=key,
        digest=digest_of(record),
        lineage=key if scheduler in HOST_LOCAL else lineage_of(cluster, scheduler, jobid),
        measured=True,
        node_id=node_id,
        cluster=cluster,
        scheduler=scheduler,
        jobid=jobid,
        array_id=_optional(job.array_id),
        host=storable(job.host),
        name=_name(job.name),
        user=_optional(job.user),
        account=_optional(job.account) if job.account_source == "registered" else None,
        queue=_optional(job.queue) if job.queue_source == "registered" else None,
        is_registered="registered" in (job.ncpus_source, job.account_source, job.queue_source),
        is_open=not job.final,
        is_lower_bound=job.exact is False,
        own_state=job.state,
        reported=job.reported_outcome or (None if kills or job.oom_kills else job.outcome),
        killed_under=kills[-1] if kills else None,
        verdicts=",".join(f"{each.rule}:{each.action}" for each in job.violations[:20]) or None,
        oom_kills=job.oom_kills,
        start=start,
        end=end,
        is_long=end - start > DAY,
        shift=0,
        walltime=microseconds(job.walltime or 0),
        cput=microseconds(job.cput or 0),
        cpus=None if is_claimed else cpus,
        claimed_cpus=cpus if is_claimed else None,
        memory=job.memory_asked_for,
        memory_peak=job.memory_peak_bytes or job.memory_sampled_peak_bytes,
        gpus=count_gpus(job.gpus, job.exec_vnode) * MILLI,
        host_count=job.host_count or 1,
        gpus_measured=microseconds(job.gpu_measured_seconds or 0),
        gpus_busy=microseconds(job.gpu_busy_seconds or 0),
        gpus_idle=microseconds(job.gpu_idle_seconds or 0),
        energy=job.energy_joules or 0,
        io_read=job.io_read_bytes or 0,
        io_written=job.io_write_bytes or 0,
    )
    return _checked(run)


def told_key(facts: JobFacts, cluster: str) -> str:
    assert facts.jobid and facts.start is not None
    return f"told:{lineage_of(cluster, facts.scheduler or 'pbs', facts.jobid)}:{facts.start:.0f}"


def told_run(facts: JobFacts, raw_id: str | None, record: bytes, cluster: str) -> Run:
    """Raises ValueError or OverflowError. `facts` have an id and a start."""
    assert facts.jobid and facts.start is not None
    scheduler, start = facts.scheduler or "pbs", microseconds(facts.start)
    walltime = microseconds(facts.walltime or 0)
    end = max(microseconds(facts.end) if facts.end else start + walltime, start + 1)
    jobid = storable(raw_id or id_of_component(facts.jobid) or facts.jobid)
    is_task = "_" in facts.jobid.partition(".")[0] or "[" in facts.jobid
    run = Run(
        key=storable(told_key(facts, cluster)),
        digest=digest_of(record),
        lineage=lineage_of(cluster, scheduler, jobid),
        measured=False,
        node_id=None,
        cluster=cluster,
        scheduler=scheduler,
        jobid=jobid,
        array_id=storable(facts.jobid.partition(".")[0]) if is_task else None,
        host="",
        name=_name(facts.name),
        user=_optional(facts.user),
        account=_optional(facts.account),
        queue=_optional(facts.queue),
        is_registered=True,
        is_open=False,
        is_lower_bound=facts.cput_is_lower_bound or facts.cput is None,
        own_state="finished" if facts.state == "finished" else "running",
        reported=facts.outcome,
        killed_under=None,
        verdicts=None,
        oom_kills=None,
        start=start,
        end=end,
        is_long=end - start > DAY,
        shift=0,
        walltime=end - start if facts.walltime is None and facts.end else walltime,
        cput=microseconds(facts.cput or 0),
        cpus=round(facts.ncpus * MILLI) if facts.ncpus else None,
        claimed_cpus=None,
        memory=facts.memory_limit,
        memory_peak=None,
        gpus=(facts.gpu_count or 0) * MILLI,
        host_count=facts.host_count or 0,
    )
    return _checked(run)


def _checked(run: Run) -> Run:
    if not EARLIEST < run.start < run.end < LATEST or run.end - run.start > LONGEST:
        raise ValueError("its dates are out of range")
    cpus = run.cpus or run.claimed_cpus or 0
    sizes = run.memory or 0, run.memory_peak or 0, run.oom_kills or 0, run.host_count
    largest = max(cpus // MILLI, run.gpus // MILLI, sizes[0] >> 40, 1) * run.walltime
    amounts = run.cput, run.walltime, cpus, run.gpus, largest, *sizes, *counters_of(run)
    if min(amounts) < 0 or max(amounts) > MAX_AMOUNT:
        raise ValueError("one of its figures is negative, or too large to be real")
    return run
