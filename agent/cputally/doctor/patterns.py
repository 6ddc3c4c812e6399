"""What each scheduler's pattern matched."""

import os
import re
from collections.abc import Iterator

from cputally.config.schema import Config
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import Survey, is_populated
from cputally.host.mounts import Mount
from cputally.model.schedulers import Layout
from cputally.util.text import some_of
from cputally.util.units import count

CHECK = Check("patterns")
SLURM_CURE = (
    "Set ProctrackType=proctrack/cgroup in slurm.conf and CgroupPlugin=cgroup/v2 in cgroup.conf "
    "(Slurm 22.05 or later), and restart slurmd."
)
PBS_CURE = (
    "Nothing, if it has run no job since boot. Otherwise it makes no v2 cgroups: OpenPBS and "
    "Torque need a hook or prologue that puts each job in one."
)
# A node daemon, the schedulers that it may be, and how to make it use cgroup v2.
DAEMONS = {"slurmd": (("slurm",), SLURM_CURE), "pbs_mom": (("pbs", "torque"), PBS_CURE)}
V1_PARENTS = re.compile(r"slurm(_.+)?|pbs_jobs(\.service)?|pbspro(\.slice)?|torque|htcondor")
# From an expression to the way that a site would write it.
_SIMPLER = (
    (r"\(\?P<id>(?:[^()]|\([^()]*\))*\)", "{jobid}"),
    (r"\(\?![^()]*\)", ""),
    (r"\(\?:\.\+_\)\?|\.[+*]|\\d\+|\[\^\.\]\+", "*"),
    (r"\(\?:([^()]*)\)\?", r"[\1]"),
    (r"(?<!\\)\.", "?"),
    (r"\\(.)", r"\1"),
)


def shape(layout: Layout) -> str:
    text = "/".join(segment.pattern for segment in layout.path)
    for expression, replacement in _SIMPLER:
        text = re.sub(expression, replacement, text)
    return text.replace("{jobid}", "{sluid}") if layout.id_from == "stepd_title" else text


def check_patterns(config: Config, survey: Survey, mounts: list[Mount]) -> Iterator[CheckResult]:
    layouts = config.discovery.layouts()
    yield from (CHECK.ok(_describe(layout, survey)) for layout in layouts)
    in_use = {layout.scheduler for layout in layouts if survey.parents(layout)}
    for daemon, (schedulers, cure) in DAEMONS.items():
        if daemon in survey.programs and not in_use.intersection(schedulers) and not survey.jobs:
            message = f"{daemon} is running, but no pattern finds a cgroup for its jobs"
            yield CHECK.found("warning", message, cure)
    in_v1 = _parents_in_v1(mounts)
    if "pbs" in in_use:  # our hook gives each job a v2 cgroup as well
        in_v1 = [path for path in in_v1 if not os.path.basename(path).startswith("pbs")]
    if in_v1:
        yield CHECK.found(
            "warning",
            f"a scheduler keeps jobs in cgroup v1, which cputally cannot read: {some_of(in_v1)}",
            "Boot with systemd.unified_cgroup_hierarchy=1, and have the scheduler use cgroup v2. "
            f"For Slurm: {SLURM_CURE} For OpenPBS, instead install cputally's hook beside its own.",
        )
    if not layouts:
        advice = "Remove discovery.schedulers from the config, or add a [[discovery.patterns]]."
        yield CHECK.found("fault", "no pattern is on, so no job can be found", advice)
    elif not survey.jobs:
        yield CHECK.found(
            "note",
            "no job is on this node now",
            "Start one and run doctor again. If it is still not matched, `cat /proc/self/cgroup` "
            "inside it shows the path that a [[discovery.patterns]] must match.",
        )


def _describe(layout: Layout, survey: Survey) -> str:
    jobs = [job for job in survey.jobs if job.layout == layout]
    if jobs:
        ids = [job.path_id + " (empty)" * (not is_populated(job.path)) for job in jobs]
        outcome = f"matches {count(len(jobs), 'job')}: {some_of(ids)}"
    elif survey.parents(layout):
        outcome = "matches no job now"
    else:
        outcome = "has no parent cgroup here"
    return f"{layout.scheduler}: {shape(layout)} {outcome}"


def _parents_in_v1(mounts: list[Mount]) -> list[str]:
    points = (m.point for m in mounts if m.kind == "cgroup" and os.access(m.point, os.R_OK))
    entries = (entry for point in points for entry in point.iterdir())
    return sorted(str(entry) for entry in entries if V1_PARENTS.fullmatch(entry.name))
