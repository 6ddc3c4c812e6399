"""Follows one run's steps and their tasks. A step is the top cgroup on the way to a payload.

The tracker calls it. The sampler reads a step when its payload empties, so that the last read
never waits for Python. Its tasks' cgroups stay a little longer, and are read from here.
"""

import itertools
import math
from dataclasses import replace

from cputally.daemon.sampling.sampler import Probe
from cputally.host.cgroup import Cgroup
from cputally.model.profile import part_point
from cputally.model.resources.page_cache import memory_needed
from cputally.model.steps import MAX_TASKS, Step, Task, fewest_steps
from cputally.model.tracked_run import StepUse
from cputally.model.wallclock import WallClock
from cputally.util.text import decode

MAX_OPEN_STEPS = 1024  # any more are only counted
READ_WHILE_RUNNING = 64  # the others are read when they end
TASKS_START_WITHIN = 10.0
MAX_POINT_BYTES = 1 << 20  # that wait for the recorder


class StepLog:
    __slots__ = ("_cgroup", "_payloads", "_points", "_probe", "_read_at_cput", "_traced_at", "use")

    def __init__(self, probe: Probe, cgroup: Cgroup, saved: StepUse | None) -> None:
        self._probe, self._cgroup = probe, cgroup
        self.use = saved
        self._payloads: dict[int, str] = {}  # by the number of the watch
        self._points = b""
        self._read_at_cput = self._traced_at = 0.0

    @property
    def are_open(self) -> bool:
        return bool(self._payloads)

    def begin(
        self, number: int, payload: str, clock: WallClock, now: float, just_made: bool
    ) -> None:
        use, step = self.use or StepUse(), _step_of(payload)
        if len(self._payloads) >= MAX_OPEN_STEPS:
            self.use = replace(use, ended=fewest_steps([*use.ended, Step(step, step)]))
            return
        self._payloads[number] = payload
        if step not in use.open:
            began = use.began | {step: now - clock.suspended(now)} if just_made else use.began
            ended = tuple(each for each in use.ended if each.id != step)
            self.use = StepUse(ended, use.open | {step: Step(step, step)}, began)
            if just_made:
                self._add_points(now, Step(step, step, cput=0.0))

    def read(self, number: int, clock: WallClock, now: float, is_traced: bool = True) -> None:
        """Read a step and its tasks."""
        if not (self.use and (payload := self._payloads.get(number))):
            return
        reading = self._probe.read_step(number)
        earlier = self.use.open.get(_step_of(payload))
        if not earlier or reading.cput is None:
            return
        has_ended = reading.read_while_empty and bool(reading.cput)
        began, took = self.use.began.get(earlier.id), earlier.walltime
        if began is not None and not (has_ended and earlier.exact):
            took = round(max(now - began - clock.suspended(now), 0), 6)
        tasks = self._read_tasks(payload, earlier, reading.cput, has_ended)
        step = Step(
            id=earlier.id,
            name=earlier.id,
            cput=reading.cput,
            walltime=took,
            memory_needed_bytes=memory_needed(reading.figures, took or 0),
            task_count=len(tasks) if 0 < len(tasks) <= MAX_TASKS else None,
            tasks=tasks if len(tasks) <= MAX_TASKS else (),
            exact=True if has_ended else None,
        )
        self.use = StepUse(self.use.ended, self.use.open | {step.id: step}, self.use.began)
        if is_traced and step.cput:
            self._add_points(now, step)

    def _read_tasks(
        self, payload: str, earlier: Step, step_cput: float, has_ended: bool
    ) -> tuple[Task, ...]:
        cputs = {task.id: task.cput for task in earlier.tasks}
        # Slurm makes all of a step's tasks as it starts.
        is_settled = cputs and not has_ended and (earlier.walltime or math.inf) > TASKS_START_WITHIN
        if is_settled and step_cput == earlier.cput:
            return earlier.tasks
        for task in list(cputs) if is_settled else self._cgroup.task_ids(payload, MAX_TASKS + 1):
            if (cput := self._cgroup.task_cput(payload, task)) is not None:
                cputs[task] = max(cput, cputs.get(task, 0))
        return tuple(itertools.starmap(Task, sorted(cputs.items())))

    def read_running(self, clock: WallClock, now: float, profile_interval: float) -> bool:
        """Read the open steps, if the run has used any CPU time since. Return whether it has."""
        if not self._payloads or (cput := self._probe.cput()) == self._read_at_cput:
            return False
        self._read_at_cput = cput
        # A young run has a point at every read, since it may be a short one.
        if is_traced := now - self._traced_at >= min(
            0.9 * profile_interval, (now - clock.started) / 4
        ):
            self._traced_at = now
        for number in list(itertools.islice(self._payloads, READ_WHILE_RUNNING)):
            self.read(number, clock, now, is_traced)
        return True

    def end(self, number: int, clock: WallClock, now: float) -> None:
        """Call before the watch is dropped. The step's cgroup may be gone."""
        self.read(number, clock, now, is_traced=False)
        payload, use = self._payloads.pop(number, None), self.use
        if use and payload and (step := use.open.get(_step_of(payload))):
            self.use = StepUse(
                fewest_steps([*use.ended, replace(step, exact=bool(step.exact))]),
                {name: each for name, each in use.open.items() if name != step.id},
                {name: each for name, each in use.began.items() if name != step.id},
            )

    def take_points(self) -> bytes:
        """Remove the profile's waiting points, in the format of model.profile.PART_POINT."""
        points, self._points = self._points, b""
        return points

    def _add_points(self, now: float, step: Step) -> None:
        if len(self._points) < MAX_POINT_BYTES:
            self._points += part_point(now, step.id, None, step.cput or 0.0)
            self._points += b"".join(part_point(now, step.id, t.id, t.cput) for t in step.tasks)


def _step_of(payload: str) -> str:
    return decode(payload.partition("/")[0]).removeprefix("step_")
