"""What a job's processes say of it. Any read of /proc can hang, so this runs on look-up threads."""

import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cputally.host import cgroupfs
from cputally.model.registration import MAX_LENGTH
from cputally.model.schedulers import Layout
from cputally.util.text import decode

MAX_CGROUPS = 64
MAX_PROCESSES = 64
MAX_ENVIRONMENTS = 4
MAX_ENVIRONMENT_BYTES = 2 << 20
ROOTS_OWN_STEP = "step_extern/"
_STEPD_TITLE = re.compile(rb"slurmstepd: \[(\d{1,12})\.\w+(?:\+\d+)?(?: stepmgr)?\]")


@dataclass(frozen=True)
class ProcessFacts:
    started: float | None = None  # of the oldest process, on the monotonic clock
    jobid: str | None = None
    uid: int | None = None
    gid: int | None = None
    variables: Mapping[str, str] | None = None


class Process(NamedTuple):
    started: float
    pid: int
    uid: int
    gid: int


def inspect(
    path: str, inode: int, layout: Layout, payloads: Sequence[str], want_start: bool
) -> Iterator[ProcessFacts]:
    """Findings, with those least likely to hang first."""
    try:
        job = cgroupfs.open_cgroup(path, inode)
    except OSError:
        return
    try:
        members = _processes(job, payloads or ["."])
        everyone = _processes(job, ["."]) if want_start and payloads else members
        # Schedulers keep processes of their own, as root, beside the user's.
        owned = [process for process in members if process.uid]
        if not owned:
            at_work = [path for path in payloads if not path.startswith(ROOTS_OWN_STEP)]
            owned = _processes(job, at_work) if layout.payload else members
        stepds = _stepds(job) if layout.id_from == "stepd_title" else []
    finally:
        os.close(job)
    if want_start and everyone:
        yield ProcessFacts(started=min(everyone + members).started)
    if owned:
        yield ProcessFacts(uid=owned[0].uid, gid=owned[0].gid)
    for stepd in stepds:
        if stepd.uid in (0, os.geteuid()) and (
            title := _STEPD_TITLE.match(_read(stepd.pid, "cmdline", 256))
        ):
            yield ProcessFacts(jobid=title[1].decode())
            break
    for process in owned[: MAX_ENVIRONMENTS if layout.variables else 0]:
        environment = _read(process.pid, "environ", MAX_ENVIRONMENT_BYTES)
        if variables := allowed_variables(environment, layout.variables):
            yield ProcessFacts(variables=variables)
            break


def allowed_variables(environment: bytes, allowed: Mapping[str, str]) -> dict[str, str]:
    """Only what is on the allow-list leaves here: environments hold secrets."""
    found = {}
    environment = b"\0" + environment
    for variable, meaning in allowed.items():
        prefix = b"\0%s=" % variable.encode()
        if (position := environment.find(prefix)) >= 0:
            start = position + len(prefix)
            value = environment[start : start + 4 * MAX_LENGTH].partition(b"\0")[0]
            if value:
                found[meaning] = decode(value)[:MAX_LENGTH]
    return found


def _processes(job: int, tops: Sequence[str]) -> list[Process]:
    """A bounded number of them, oldest first."""
    pids = (
        pid
        for top in tops[:MAX_CGROUPS]
        for cgroup in cgroupfs.subtree(job, top, MAX_CGROUPS)
        for pid in sorted(cgroupfs.member_pids(job, cgroup))
    )
    return sorted(filter(None, map(_describe, itertools.islice(pids, MAX_PROCESSES))))


def _stepds(job: int) -> list[Process]:
    """Only root can put a process in step_*/slurm, so a job cannot pose as one."""
    with suppress(OSError):
        steps = cgroupfs.subdirectories(job, ".", MAX_CGROUPS)
        return _processes(job, [f"{step}/slurm" for step in steps if step.startswith("step_")])
    return []


def _describe(pid: int) -> Process | None:
    # The command's name, in brackets, may hold anything.
    fields = _read(pid, "stat", 2048).rpartition(b")")[2].split()
    ids = re.search(rb"\nUid:\t(\d+)\t.*\nGid:\t(\d+)\t", _read(pid, "status", 1024))
    if len(fields) < 20 or not ids:
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return Process(round(time.monotonic() - age, 2), pid, int(ids[1]), int(ids[2]))


def _read(pid: int, name: str, limit: int) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(limit)
    except OSError:
        return b""
