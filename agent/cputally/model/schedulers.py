"""Where each scheduler keeps its jobs. To add a scheduler, add an entry."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Segments = tuple[re.Pattern[str], ...]
_PBS_ID = re.compile(r"(\d+(?:\[\d+\])?)(?:\.[A-Za-z][\w.-]*)?", re.ASCII)


def segments(*expressions: str) -> Segments:
    return tuple(re.compile(expression, re.DOTALL) for expression in expressions)


@dataclass(frozen=True)
class Layout:
    """One shape of path from the cgroup root to a job, whose last name has a group `id`."""

    scheduler: str
    path: Segments
    # From the job to its payloads, the only cgroups that enforcement may signal.
    # () is the job itself, and None is never enforced.
    payload: Segments | None = None
    # Where the job id really is, when the path has a stand-in: "stepd_title" or "environment".
    id_from: str = "path"
    # The parent holds only this scheduler's jobs, so its remainder is unattributed time.
    parent_is_exclusive: bool = True
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)

    def id_in(self, name: str) -> str | None:
        """The id, or its stand-in, if a cgroup of this name is a job."""
        if not (match := self.path[-1].fullmatch(name)):
            return None
        return _from_pbs_professional(match["id"]) if self.id_from == "environment" else match["id"]


def _from_pbs_professional(name: str) -> str:
    """After the dot is the array index plus 1. A job outside any array has 1 there, or no dot."""
    if not (match := re.fullmatch(r"(\d+)\.(\d{1,18})", name, re.ASCII)):
        return name
    return f"{match[1]}[{int(match[2]) - 1}]" if int(match[2]) > 1 else match[1]


VARIABLES = {
    "slurm": {
        "SLURM_JOB_USER": "user",
        "SLURM_JOB_NAME": "name",
        "SLURM_JOB_ACCOUNT": "account",
        "SLURM_JOB_PARTITION": "queue",
        "SLURM_CPUS_ON_NODE": "ncpus",
        "SLURM_JOB_NUM_NODES": "hosts",
        "SLURM_NTASKS": "tasks",
        "SLURM_ARRAY_JOB_ID": "array_job",
        "SLURM_ARRAY_TASK_ID": "array_index",
        "SLURM_CPUS_PER_TASK": "cpus_per_task",
        # Advice keeps to these flags, since sbatch refuses others beside them.
        "SLURM_MEM_PER_NODE": "--mem",
        "SLURM_MEM_PER_CPU": "--mem-per-cpu",
        "SLURM_MEM_PER_GPU": "--mem-per-gpu",
        "SLURM_CPUS_PER_GPU": "--cpus-per-gpu",
        "SLURM_GPUS": "--gpus",
        "SLURM_GPUS_PER_NODE": "--gpus-per-node",
    },
    # NCPUS is left out: it counts the threads of one rank, not this host's share.
    "pbs": {
        "PBS_JOBID": "jobid",
        "PBS_JOBNAME": "name",
        "PBS_ACCOUNT": "account",
        "PBS_QUEUE": "queue",
    },
    "torque": {
        "PBS_JOBNAME": "name",
        "PBS_QUEUE": "queue",
        "PBS_NUM_PPN": "ncpus",
        "PBS_NUM_NODES": "hosts",
    },
    "htcondor": {"OMP_NUM_THREADS": "ncpus"},
    "ocs": {"JOB_NAME": "name", "SGE_ACCOUNT": "account", "QUEUE": "queue"},
}

RUN_PREFIX = "cputally-run-"
SLURM_PAYLOAD = segments(r"step_.+", r"user")
_SLICE = r".+\.slice"
_STEPD_SCOPE = r"(?:.+_)?slurmstepd\.scope"
_SLUID = r"(?P<id>s[0-9A-HJKMNP-TV-Z]{13})"
_ANY = r"(?P<id>.+)"
# Beside the starter's own cgroup, which depends on how HTCondor was started.
_CONDOR_PARENTS = (), (r"system\.slice",), (r"system\.slice", r"condor\.service")
# A site may rename the top slice, and systemd nests one whose name has a dash.
_OCS_PARENTS = (_SLICE,), (_SLICE, r"(?!user-).+-.+\.slice")
_OCS_ID = r"(?P<id>\d+(?:\.\d+)?)"


def _layout(
    scheduler: str,
    *path: str,
    payload: Segments | None = (),
    id_from: str = "path",
    parent_is_exclusive: bool = True,
) -> Layout:
    variables = VARIABLES.get(scheduler, {})
    return Layout(scheduler, segments(*path), payload, id_from, parent_is_exclusive, variables)


def _observed(scheduler: str, *path: str) -> Layout:
    return _layout(scheduler, *path, payload=None, parent_is_exclusive=False)


SCHEDULERS = {
    "slurm": (
        _layout("slurm", _SLICE, _STEPD_SCOPE, r"job_(?P<id>[0-9]+)", payload=SLURM_PAYLOAD),
        _layout(
            "slurm", _SLICE, _STEPD_SCOPE, _SLUID, payload=SLURM_PAYLOAD, id_from="stepd_title"
        ),
    ),
    "pbs": (
        _layout("pbs", r"pbs_jobs\.service", "jobid", _ANY),
        _layout("pbs", r"pbs_jobs\.service", "jobs", _ANY, id_from="environment"),
    ),
    "torque": (_layout("torque", "torque", _ANY),),
    # `cputally run` alone enforces its own cgroup.
    "run": (_observed("run", rf"{RUN_PREFIX}(?P<id>.+)"),),
}

PRESETS = {
    # The slice has the limits. Inside it are a scope, and whatever the job's owner makes.
    "htcondor": tuple(
        _layout("htcondor", *parent, "htcondor", r"(?P<id>.+_slot.+?)(?:\.slice)?")
        for parent in _CONDOR_PARENTS
    ),
    # A tightly integrated parallel job is a slice, with a scope for each task.
    "ocs": tuple(
        _layout("ocs", *parent, r".+-jobs\.slice", job)
        for parent in _OCS_PARENTS
        for job in (rf"[^.]+\.{_OCS_ID}\.scope", rf".+-jobs-{_OCS_ID}\.slice")
    ),
    "sessions": (_observed("sessions", r"user\.slice", r"user-(?P<id>\d+)\.slice"),),
    "containers": (
        _observed("containers", r"system\.slice", r"docker-(?P<id>[0-9a-f]+)\.scope"),
        _observed("containers", r"machine\.slice", r"libpod-(?P<id>[0-9a-f]+)\.scope"),
    ),
    "services": (_observed("services", r"system\.slice", r"(?P<id>.+)\.service"),),
}

BUILT_IN = SCHEDULERS | PRESETS


def glob_segments(pattern: str) -> Segments:
    """A site's pattern: `*` and `?` match within one name, and `{jobid}` captures the id."""
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    if ".." in names or "**" in pattern:
        raise ValueError("`..` and `**` are not supported; give each level of the path")
    wildcards = {"*": ".*", "?": ".", "{jobid}": _ANY}
    return segments(
        *(
            "".join(wildcards.get(part) or re.escape(part) for part in parts)
            for parts in (re.split(r"(\*|\?|\{jobid\})", name) for name in names)
        )
    )


def site_layout(
    scheduler: str, path: str, payload: str | None, parent_is_exclusive: bool
) -> Layout:
    if path.count("{jobid}") != 1 or "{jobid}" not in path.rstrip("/").rpartition("/")[2]:
        raise ValueError("path needs {jobid} once, in its last name, as in batch/job-{jobid}")
    return Layout(
        scheduler,
        glob_segments(path),
        None if payload is None else glob_segments(payload),
        parent_is_exclusive=parent_is_exclusive,
        variables=VARIABLES.get(scheduler, {}),
    )


def enclosing_job(names: Sequence[str], layouts: Iterable[Layout]) -> Layout | None:
    """The layout of a job that holds the cgroup at `names`, wherever its root may be."""
    for layout in layouts:
        for start in range(len(names) - len(layout.path) + 1):
            if all(map(re.Pattern.fullmatch, layout.path, names[start:])):
                return layout
    return None


def pbs_sequence(jobid: str) -> str:
    """An id without its server. Index 0 goes too, as PBS Professional's cgroups do not show it."""
    match = _PBS_ID.fullmatch(jobid)
    return match[1].removesuffix("[0]") if match else jobid
