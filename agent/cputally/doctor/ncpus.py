"""Jobs whose ncpus is unknown, or known only from what the job itself says."""

import json
from collections.abc import Iterator
from contextlib import suppress

from cputally.config.schema import Config
from cputally.daemon.discovery.tree import Directory
from cputally.doctor.agent import AgentState
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import Survey, label, read
from cputally.host import cgroup_files
from cputally.host.registry import Registry
from cputally.model.schedulers import pbs_sequence
from cputally.util.text import some_of
from cputally.util.units import count

CHECK = Check("ncpus")
ADVICE = (
    "Install the Slurm prolog or the PBS hook, which run `cputally register ID --ncpus N`, or "
    "give each job a cpuset (for Slurm, ConstrainCores=yes in cgroup.conf)."
)


def check_ncpus(config: Config, survey: Survey, agent: AgentState) -> Iterator[CheckResult]:
    if agent.jobs is not None:
        running = [job for job in agent.jobs if job.state != "finished"]
        total = len(running)
        unknown = [f"{job.scheduler} {job.jobid}" for job in running if not job.ncpus]
        claimed = [f"{j.scheduler} {j.jobid}" for j in running if j.ncpus_source == "environment"]
    else:
        busy, registered = survey.busy_jobs, _registered(Registry(config.run_dir))
        total, claimed = len(busy), []
        unknown = [label(job) for job in busy if not _has_ncpus(job, registered)]
    if unknown:
        yield CHECK.found(
            "warning",
            f"no registration, cpuset or quota gives the ncpus of {count(len(unknown), 'job')} "
            f"({some_of(unknown)}), so use cannot be set against request, and no CPU rule applies",
            ADVICE,
        )
    if claimed:
        yield CHECK.found(
            "note" if config.enforce.mode == "off" else "warning",
            f"only its own environment gives the ncpus of {count(len(claimed), 'job')} "
            f"({some_of(claimed)}). It is shown, but no CPU rule trusts it",
            ADVICE,
        )
    if not unknown and not claimed:
        yield CHECK.ok(f"known for {count(total, 'running job')}" if total else "no job runs")


def _registered(registry: Registry) -> set[int | str]:
    """The inodes of bound registrations that give ncpus, and the ids of those that wait."""
    found: set[int | str] = set()
    for directory in (registry.bound, registry.pending):
        with suppress(OSError):
            for path in directory.iterdir():
                with suppress(OSError, ValueError, LookupError, TypeError):
                    if (given := json.loads(registry.read(path)))["ncpus"]:
                        is_bound = directory == registry.bound
                        found.add(int(path.stem) if is_bound else pbs_sequence(given["jobid"]))
    return found


def _has_ncpus(job: Directory, registered: set[int | str]) -> bool:
    has_quota = not (read(f"{job.path}/{cgroup_files.CPU_MAX}") or "max").startswith("max")
    is_registered = job.inode in registered or pbs_sequence(job.path_id) in registered
    return is_registered or has_quota or bool(read(f"{job.path}/{cgroup_files.CPUSET_CPUS}"))
