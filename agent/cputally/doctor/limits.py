"""Whether open files, watches and max_jobs leave room for the jobs."""

import resource
from collections.abc import Iterator
from pathlib import Path

from cputally.config.schema import Config
from cputally.daemon.runtime.process_limits import share_descriptors
from cputally.doctor.agent import AgentState
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import Survey, read
from cputally.host.cgroupfs import controllers
from cputally.util.units import count

CHECK = Check("limits")
INOTIFY = Path("/proc/sys/fs/inotify")
# A Slurm job with a batch, an extern and one more step: its folders, and their cgroup.events.
WATCHES_PER_JOB = 8


def check_limits(
    config: Config, survey: Survey, agent: AgentState, cpus: int, inotify: Path = INOTIFY
) -> Iterator[CheckResult]:
    jobs = len(survey.jobs)
    expected = max(jobs, cpus)  # a node full of one-CPU jobs
    yield _check_files(config, agent, controllers(survey.root), jobs, expected)
    yield _check_watches(survey, expected, inotify)
    if jobs > config.discovery.max_jobs:
        yield CHECK.found(
            "fault",
            f"there are {jobs} jobs, and discovery.max_jobs is {config.discovery.max_jobs}",
            "Raise discovery.max_jobs, and reload the agent.",
        )


def _check_files(
    config: Config, agent: AgentState, present: list[str], jobs: int, expected: int
) -> CheckResult:
    known = agent.is_local and agent.value("process_max_fds")
    hard = int(known) if known else resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    share = share_descriptors(hard, config.exporter.max_connections, present)
    whose = "the agent's" if known else "this shell's"
    message = (
        f"{whose} limit of {share.limit} open files leaves room for {count(share.for_jobs, 'job')}"
    )
    if share.for_jobs >= expected:
        return CHECK.ok(message)
    return CHECK.found(
        "fault" if known and share.for_jobs < jobs else "warning",
        f"{message}; the node has {jobs}, and can hold {expected}",
        "Raise LimitNOFILE= in the unit, or `ulimit -Hn`, and restart the agent.",
    )


def _check_watches(survey: Survey, expected: int, inotify: Path) -> CheckResult:
    watches, instances = (read(inotify / f"max_user_{name}") for name in ("watches", "instances"))
    needed = len(survey.branches) + WATCHES_PER_JOB * expected
    message = f"inotify allows each user {watches} watches and {instances} instances"
    if "watch" in survey.errors:
        message += ", and this user has none left"
    elif int(watches or 0) < needed:
        message += f", and {count(expected, 'job')} take about {needed} watches"
    else:
        return CHECK.ok(message)
    return CHECK.found(
        "warning",
        f"{message}. Without watches, short jobs and last counters can be missed",
        "Raise the sysctls fs.inotify.max_user_watches and fs.inotify.max_user_instances.",
    )
