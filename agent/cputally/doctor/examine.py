"""Runs the checks, from the kernel up to the agent."""

import time
from collections.abc import Callable, Iterator

from cputally.config.schema import Config
from cputally.doctor import devices, kernel
from cputally.doctor.actions import check_actions
from cputally.doctor.agent import NOT_NEEDED, AgentState, check_agent
from cputally.doctor.check import CheckResult
from cputally.doctor.config import CHECK as CONFIG
from cputally.doctor.limits import check_limits
from cputally.doctor.lookalikes import check_lookalikes
from cputally.doctor.mom import check_mom
from cputally.doctor.ncpus import check_ncpus
from cputally.doctor.patterns import DAEMONS, check_patterns
from cputally.doctor.permissions import check_permissions
from cputally.doctor.privileges import read_privileges
from cputally.doctor.survey import Survey, take_survey
from cputally.host import cgroupfs
from cputally.host.facts import read_machine
from cputally.host.mounts import read_mounts
from cputally.util.errors import CputallyError, UsageError

TIME_TO_NOTICE_A_JOB = 0.5


def _runs_jobs(survey: Survey) -> bool:
    # `cputally run` needs no agent, and people use it on login nodes.
    has_jobs = any(job.layout and job.layout.scheduler != "run" for job in survey.jobs)
    return has_jobs or not survey.programs.isdisjoint(DAEMONS)


def examine(
    config: Config, ask_agent: Callable[[], AgentState], may_run_no_jobs: bool = False
) -> Iterator[CheckResult]:
    """`may_run_no_jobs` is for a login node, or the cluster service's host."""
    try:
        root = cgroupfs.find_root(config.cgroup_root)
    except CputallyError as error:
        agent = ask_agent()
        if may_run_no_jobs and not agent.is_expected and not isinstance(error, UsageError):
            yield NOT_NEEDED
            return
        check = CONFIG if isinstance(error, UsageError) else kernel.CGROUP
        message, _, advice = str(error).rpartition(". ")
        yield check.found("fault", message, advice)
        yield from check_agent(config, agent, None)
        return
    mounts = read_mounts()
    survey = take_survey(root, config.discovery.layouts())
    agent = ask_agent()
    if may_run_no_jobs and not agent.is_expected and not _runs_jobs(survey):
        yield NOT_NEEDED
        return
    if agent.lacks(survey):
        time.sleep(TIME_TO_NOTICE_A_JOB)
        agent = ask_agent()
    privileges = read_privileges(agent.pid)
    state_dir = agent.state_dir if privileges.of_agent else config.state_dir

    yield from kernel.check_version(root, mounts)
    yield from kernel.check_controllers(survey, mounts)
    yield from kernel.check_pressure(survey)
    yield from kernel.check_tick(config)
    yield from devices.check_gpus(config, agent)
    yield from devices.check_energy(config, agent)
    yield from devices.check_io(survey)
    yield from check_limits(config, survey, agent, cpus=len(read_machine().core_of))
    yield from check_permissions(config, state_dir, survey, privileges)
    yield from check_patterns(config, survey, mounts)
    yield from check_lookalikes(config, survey)
    yield from check_ncpus(config, survey, agent)
    yield from check_actions(config, survey, privileges)
    yield from check_mom(config.enforce)
    yield from check_agent(config, agent, survey)
