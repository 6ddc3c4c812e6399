"""One look at the cgroup tree, by the agent's own discovery."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cputally.daemon.discovery.tree import CgroupTree, Directory
from cputally.host import cgroup_files
from cputally.model.schedulers import Layout

MAX_OTHERS = 20_000
MAX_DEPTH = 8
MAX_PROCESSES = 50_000

Names = tuple[str, ...]  # a cgroup's path from the root


def read(path: str | Path) -> str | None:
    try:
        return os.fsdecode(Path(path).read_bytes()).strip()
    except OSError:
        return None


def is_populated(cgroup: str | Path) -> bool:
    return "populated 1" in (read(f"{cgroup}/{cgroup_files.EVENTS}") or "")


@dataclass
class Survey:
    """Listens to a CgroupTree."""

    root: Path
    jobs: list[Directory] = field(default_factory=list)
    payloads: list[Directory] = field(default_factory=list)
    branches: list[Directory] = field(default_factory=list)  # on the way to jobs
    errors: dict[str, list[str]] = field(default_factory=dict)
    others: list[Names] = field(default_factory=list)  # outside every job, nearest first
    programs: set[str] = field(default_factory=set)  # running outside every job

    def appeared(self, directory: Directory, just_made: bool) -> bool:
        if directory.is_job:
            self.jobs.append(directory)
        elif directory.is_payload:
            self.payloads.append(directory)
        elif directory.layout is None:
            self.branches.append(directory)
        return True

    def vanished(self, directory: Directory) -> None:
        pass

    def ignored(self, parent: Directory) -> None:
        pass

    def missed(self, job: Directory) -> None:
        pass

    def report_error(self, kind: str, message: str) -> None:
        self.errors.setdefault(kind, []).append(message)

    @property
    def busy_jobs(self) -> list[Directory]:
        return [job for job in self.jobs if is_populated(job.path)]

    def jobs_without(self, file: str) -> list[Directory]:
        """A job that has just ended has no files at all, and does not count."""
        lacking = [job for job in self.jobs if not os.path.exists(f"{job.path}/{file}")]
        return [job for job in lacking if is_populated(job.path)]

    def parents(self, layout: Layout) -> list[str]:
        """The cgroups in which this layout's jobs would appear."""
        depth = len(layout.path) - 1
        found = [b.path for b in self.branches if b.depth == depth and layout in b.candidates]
        return found if depth else [str(self.root)]


def label(job: Directory) -> str:
    assert job.layout
    return f"{job.layout.scheduler} {job.path_id}"


def take_survey(root: Path, layouts: Sequence[Layout]) -> Survey:
    survey = Survey(root)
    tree = CgroupTree(str(root), layouts, survey)
    try:
        tree.rescan()
    finally:
        tree.watches.close()
    _walk_the_rest(survey)
    return survey


def _walk_the_rest(survey: Survey) -> None:
    jobs = {job.path for job in survey.jobs}
    waiting: deque[Names] = deque([()])
    pids: list[str] = []
    while waiting:
        names = waiting.popleft()
        path = survey.root.joinpath(*names)
        pids += (read(path / cgroup_files.PROCS) or "").split()[: MAX_PROCESSES - len(pids)]
        if len(names) < MAX_DEPTH:
            with suppress(OSError), os.scandir(path) as entries:
                inner = [e for e in entries if e.is_dir(follow_symlinks=False)]
                found = sorted((*names, e.name) for e in inner if e.path not in jobs)
                del found[MAX_OTHERS - len(survey.others) :]
                survey.others += found
                waiting += found
    # Unlike cmdline and environ, comm never waits for a process that is stuck.
    survey.programs = set(filter(None, (read(f"/proc/{pid}/comm") for pid in pids)))
