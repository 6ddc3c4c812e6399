"""What an earlier agent knew of the running jobs, until each is found again or is gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cputally.host.cgroup import Cap
from cputally.model.checkpoint import Checkpoint
from cputally.model.registration import Registration
from cputally.model.tracked_run import TrackedRun


@dataclass
class SavedRuns:
    """Each is keyed by the inode of the job's cgroup. A crash can leave one without the others."""

    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    registrations: Mapping[int, Registration] = field(default_factory=dict)
    caps: Mapping[int, Cap] = field(default_factory=dict)


def resumed(saved: Checkpoint, populated: bool, cput: float, now: float) -> TrackedRun:
    """The saved run, allowing for the time in which no agent watched it."""
    run = saved.run
    if not populated and (run.clock.emptied is None or cput > (saved.reading.cput or 0)):
        clock = run.clock.observe(saved.at, populated=False, frozen=False)
        run = replace(run, clock=clock, end_estimated=True)
    unwatched = run.clock.walltime(now) - run.clock.walltime(saved.at)
    return replace(run, unwatched=run.unwatched + unwatched, earlier_peaks=run.peaks(saved.reading))
