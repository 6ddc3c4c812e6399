"""Whether each action that the config asks for can work."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from cputally.config.enforce import Enforce
from cputally.config.schema import Config
from cputally.daemon.discovery.tree import Directory
from cputally.doctor.check import Check, CheckResult, Status
from cputally.doctor.privileges import Capability, Privileges
from cputally.doctor.survey import Survey, label
from cputally.host import cgroup_files, cgroupfs
from cputally.model.run import CPU_RULES, Rule
from cputally.util.text import some_of

CHECK = Check("actions")
UNIT_CURE = "Run the agent as root. Its unit must not set ProtectControlGroups= or DynamicUser=."


def rules_in_force(enforce: Enforce) -> dict[Rule, set[str]]:
    """Each rule that is on for some queue, with its actions."""
    actions: dict[Rule, set[str]] = {}
    for thresholds in map(enforce.thresholds, (None, *enforce.queues)):
        for rule in thresholds.rules:
            only_warns = rule == "gpuidle" and not thresholds.gpuidle_kill_after
            action = thresholds.action if rule in CPU_RULES else "warn" if only_warns else "kill"
            actions.setdefault(rule, set()).add(action)
    return actions


def check_actions(config: Config, survey: Survey, privileges: Privileges) -> Iterator[CheckResult]:
    enforce = config.enforce
    if enforce.mode == "off":
        yield CHECK.ok("enforcement is off, so no job is touched")
        return
    failure: Status = "fault" if enforce.mode == "on" else "warning"
    rules = rules_in_force(enforce)
    actions = set[str]().union(*rules.values())
    jobs = [job for job in survey.busy_jobs if _is_enforced(job, enforce)]
    if "throttle" in actions or enforce.confine:
        yield _check_throttle(survey, jobs, privileges, failure)
    if "kill" in actions:
        yield _check_kill(survey, jobs, privileges, failure)
    if "mem" in rules:
        missing = _lack_of("memory", cgroup_files.MEMORY_CURRENT, survey, jobs)
        advice = "Enable it (see `controllers`), or set enforce.mem = false."
        yield (
            CHECK.found(failure, f"the mem rule cannot work: {missing}", advice)
            if missing
            else CHECK.ok("the mem rule can work, on jobs registered with --mem")
        )
    if timed := [rule for rule in ("cput", "walltime") if rule in rules]:
        yield CHECK.found(
            "note",
            f"limits on {' and '.join(timed)} hold only for jobs registered with --enforce-time",
            "Pass that flag only if the scheduler never extends a running job's limits.",
        )
    if unenforced := [p.name for p in config.discovery.patterns if p.payload is None]:
        yield CHECK.found(
            "note",
            f"these patterns have no payload, so are never enforced: {some_of(unenforced)}",
            'To enforce one, name the cgroups that hold the user\'s processes, or payload = "." '
            "for the whole job.",
        )
    if enforce.verdict_command and not shutil.which(program := enforce.verdict_command[0]):
        yield CHECK.found(
            "fault" if os.geteuid() == 0 else "warning",  # it may be hidden from this user
            f"enforce.verdict_command cannot be run: {program} is missing or not executable",
            "Give the full path of an executable file.",
        )


def _is_enforced(job: Directory, enforce: Enforce) -> bool:
    assert job.layout
    return job.layout.payload is not None and job.layout.scheduler not in enforce.exempt.schedulers


def _lack_of(controller: str, file: str, survey: Survey, jobs: list[Directory]) -> str | None:
    if controller not in cgroupfs.controllers(survey.root):
        return f"{survey.root} has no {controller} controller"
    enforced = set(jobs)
    if lacking := [label(job) for job in survey.jobs_without(file) if job in enforced]:
        return f"the {controller} controller is off for {some_of(lacking)}"
    return None


def _why_denied(files: list[Path], survey: Survey, privileges: Privileges) -> str | None:
    """With no job to try, the root's own files stand in."""
    for file in files or [survey.root / cgroup_files.PROCS]:
        if problem := privileges.why_not_writable(file):
            return f"{privileges.who} cannot write {file}: {problem}"
    return None


def _check_throttle(
    survey: Survey, jobs: list[Directory], privileges: Privileges, failure: Status
) -> CheckResult:
    if missing := _lack_of("cpu", cgroup_files.CPU_MAX, survey, jobs):
        advice = 'Enable it (see `controllers`), or use action = "kill" without confine.'
        return CHECK.found(failure, f"throttle cannot work: {missing}", advice)
    if denied := _why_denied(
        [Path(job.path, cgroup_files.CPU_MAX) for job in jobs], survey, privileges
    ):
        return CHECK.found(privileges.grade(failure), f"throttle cannot work: {denied}", UNIT_CURE)
    return CHECK.ok(f"throttle can work: {privileges.who} can write cpu.max")


def _check_kill(
    survey: Survey, jobs: list[Directory], privileges: Privileges, failure: Status
) -> CheckResult:
    enforced = set(jobs)
    payloads = [job for job in jobs if job.layout and job.layout.payload == ()]
    payloads += [payload for payload in survey.payloads if payload.job in enforced]
    files = [Path(payload.path, cgroup_files.KILL) for payload in payloads]
    if denied := _why_denied(files, survey, privileges):
        return CHECK.found(privileges.grade(failure), f"kill cannot work: {denied}", UNIT_CURE)
    if not privileges.has(Capability.CAP_KILL):
        return CHECK.found(
            privileges.grade(failure if privileges.uid == 0 else "warning"),
            f"kill cannot work on other users' jobs: {privileges.who} lacks CAP_KILL",
            "Run the agent as root, with CAP_KILL in the unit's CapabilityBoundingSet=.",
        )
    if bare := enforced - {payload.job for payload in payloads}:
        return CHECK.found(
            "warning",
            f"kill finds no payload cgroup to signal in {some_of(sorted(map(label, bare)))}",
            "Nothing, if they are between steps. Otherwise correct the pattern's payload.",
        )
    if files and not any(map(os.path.exists, files)):
        return CHECK.found(
            "note",
            "kill can work, but by signals alone, which a job that forks fast can outrun",
            "Linux 5.14 and later have cgroup.kill, which nothing outruns.",
        )
    return CHECK.ok(f"kill can work: {privileges.who} can signal jobs and write cgroup.kill")
