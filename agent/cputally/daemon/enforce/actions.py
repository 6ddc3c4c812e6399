"""What touches a job. Each takes a descriptor on the run's own cgroup, never a bare path."""

import math
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from cputally._fastpath import parse
from cputally.daemon.tracking.live import Cap, Quota
from cputally.host import cgroupfs

PERIOD = 100_000
SHORTEST_QUOTA = 1000
# SIGTERM is a courtesy, so a job cannot make it take long. cgroup.kill has no such bounds.
MAX_CGROUPS = 1024
MAX_PROCESSES = 8192
PIDFDS_AT_ONCE = 32


@contextmanager
def opened(path: str, inode: int) -> Iterator[int]:
    job = cgroupfs.open_cgroup(path, inode)
    try:
        yield job
    finally:
        os.close(job)


def quota_for(threads: float) -> Quota:
    return max(math.ceil(threads * PERIOD), SHORTEST_QUOTA), PERIOD


def read_quota(job: int) -> Quota | None:
    quota, period = parse("cpu.max", cgroupfs.read_at(job, "cpu.max", 64))
    return (quota, period) if quota and period else None


def is_at_least_as_tight(quota: Quota | None, other: Quota) -> bool:
    return quota is not None and quota[0] * other[1] <= other[0] * quota[1]


def write_quota(job: int, quota: Quota | None) -> None:
    cgroupfs.write_at(job, "cpu.max", "{} {}".format(*quota or ("max", PERIOD)))


def lift(job: int, cap: Cap) -> bool:
    """False if somebody else has set cpu.max since; then it is theirs."""
    if read_quota(job) != cap.written:
        return False
    write_quota(job, cap.previous)
    return True


def send_signal(job: int, payloads: Sequence[str], number: signal.Signals) -> None:
    room = MAX_PROCESSES
    for payload in payloads:
        for cgroup in cgroupfs.subtree(job, payload, MAX_CGROUPS):
            pids = cgroupfs.member_pids(job, cgroup)[:room]
            room -= len(pids)
            for start in range(0, len(pids), PIDFDS_AT_ONCE):
                _signal_members(job, cgroup, pids[start : start + PIDFDS_AT_ONCE], number)


def _signal_members(job: int, cgroup: str, pids: list[int], number: signal.Signals) -> None:
    with ExitStack() as stack:
        handles = {}
        for pid in pids:
            with suppress(ProcessLookupError):
                handles[pid] = os.pidfd_open(pid)
                stack.callback(os.close, handles[pid])
        # A pid that is still a member now was not reused before its descriptor was opened.
        for pid in handles.keys() & set(cgroupfs.member_pids(job, cgroup)) - {os.getpid()}:
            with suppress(ProcessLookupError, PermissionError):  # cgroup.kill needs no permission
                signal.pidfd_send_signal(handles[pid], number)


def kill(job: int, payloads: Sequence[str]) -> None:
    for payload in payloads:
        try:
            cgroupfs.write_at(job, f"{payload}/cgroup.kill", "1")
        except FileNotFoundError:  # before Linux 5.14, or the payload has just gone
            send_signal(job, [payload], signal.SIGKILL)
