"""Owns every open run, and is the only code that changes one.

The main thread calls it. Each public method makes one whole change and then tells the observers.
Finding cgroups, owners and registrations is in daemon.discovery, judging and acting in
daemon.enforce, and storing in daemon.recorder. The clock, the sampler and the cgroups are passed
in, so that tests can simulate them.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVarTuple

from cputally.config.schema import Config
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import STALLED_AFTER, Loop
from cputally.daemon.sampling.sampler import OWN_EVENTS, Notice, Pace, Sampler
from cputally.daemon.tracking.live import (
    Awaited,
    EventsWatch,
    FoundJob,
    GpuActivity,
    LiveRun,
    Observer,
)
from cputally.daemon.tracking.poller import Poller
from cputally.daemon.tracking.run_numbers import RunNumbers
from cputally.daemon.tracking.saved_runs import SavedRuns, resumed
from cputally.daemon.tracking.step_log import StepLog
from cputally.host.cgroup import Cap, Cgroup
from cputally.host.user_names import Names
from cputally.model.checkpoint import Checkpoint
from cputally.model.cpu_allocation import find_allocation
from cputally.model.cpupercent import MovingAverage
from cputally.model.device_use import DeviceUse
from cputally.model.machine import Machine
from cputally.model.outcome import Ending
from cputally.model.program_tally import ProgramUse
from cputally.model.reading import Limits, Reading
from cputally.model.registration import Registration
from cputally.model.run import Run, Violation
from cputally.model.tracked_run import TrackedRun
from cputally.model.wallclock import WallClock
from cputally.util.cpulist import format_cpu_list
from cputally.util.text import decode

LARGEST_WATCH_NUMBER = 2**31 - 1

Arguments = TypeVarTuple("Arguments")


class Tracker:
    def __init__(
        self,
        config: Config,
        read_machine: Callable[[], Machine],
        loop: Loop,
        sampler: Sampler,
        errors: ErrorCounter,
        cgroup_at: Callable[[str, int], Cgroup] = Cgroup,
        stored_highest: Callable[[str, str], int] = lambda scheduler, jobid: 0,
    ) -> None:
        self.machine = read_machine()
        self._read_machine = read_machine
        self.loop = loop
        self.sampler = sampler
        self.cgroup_at = cgroup_at
        self.live: dict[int, LiveRun] = {}  # by token
        self._errors = errors
        self.set_observers()
        self._numbers = RunNumbers(stored_highest, config.exporter.max_lingering)
        self._saved = SavedRuns()
        self._poller = Poller(loop, self._poll)
        self._watch_numbers = itertools.count()
        self._tokens = itertools.count(1)
        self.awake_at = loop.now()  # when the main loop was last seen to run
        self.configure(config)
        loop.every(lambda: 1.0, self._check_host)

    def set_observers(self, *observers: Observer) -> None:
        """They hear of each change in this order."""
        # Most observers ignore most events, and are spared those calls.
        self._listeners = {
            event: [getattr(o, name) for o in observers if getattr(type(o), name) is not event]
            for name, event in vars(Observer).items()
            if callable(event)
        }

    def configure(self, config: Config) -> None:
        self.config = config
        self.layouts = frozenset(config.discovery.layouts())
        interval = config.sampling.interval
        profile = config.ledger.profile_interval if config.ledger.enabled else 0
        self.profile_interval = profile and max(profile, interval)
        self.sampler.set_pace(
            Pace(
                interval=interval,
                window=self.machine.usage_window(interval),
                slow_interval=config.sampling.slow_interval,
                memory_interval=config.sampling.memory_interval,
                trace_interval=self.profile_interval,
            )
        )
        self._poller.configure(config.enforce.smoothing)
        for live in self.live.values():
            live.probe.follow_pace()
            self._update(live)

    def job(self, live: LiveRun) -> Run:
        empty_after = self.config.discovery.empty_after
        return live.run.job(live.probe.reading(), self.loop.now(), empty_after)

    def is_open(self, live: LiveRun) -> bool:
        return live.token in self.live

    # Opening and closing

    def restore(
        self,
        checkpoints: Iterable[Checkpoint],
        registrations: Mapping[int, Registration],
        caps: Mapping[int, Cap],
    ) -> None:
        """Takes over an earlier agent's runs. Call `close_abandoned` once every job is found."""
        self._saved = SavedRuns({}, registrations, caps)
        for saved in checkpoints:
            run = saved.run
            self._numbers.hold((run.scheduler, run.jobid), run.number)
            if run.boot_id == self.machine.boot_id and run.inode not in self._saved.checkpoints:
                self._saved.checkpoints[run.inode] = saved
            else:
                self._close_saved(saved)

    def open(self, found: FoundJob, just_made: bool) -> LiveRun:
        """Raises OSError if the cgroup cannot be read."""
        now, token = self.loop.now(), next(self._tokens)
        probe = self.sampler.open(found.path, token)
        events = probe.watch_events(OWN_EVENTS, ".")
        saved = self._saved.checkpoints.pop(probe.inode, None)
        cput = probe.cput()
        run = (
            resumed(saved, events.populated, cput, now)
            if saved
            else self._new(found, probe.inode, now)
        )
        cgroup = self.cgroup_at(found.path, probe.inode)
        live = self.live[token] = LiveRun(
            token=token,
            run=run,
            probe=probe,
            cgroup=cgroup,
            path_id=found.path_id,
            layout=found.layout,
            parent_inode=found.parent_inode,
            steps=StepLog(probe, cgroup, run.steps),
            events_watches={OWN_EVENTS: EventsWatch(".", events)},
            unknown_fields=saved.unknown if saved else (),
        )
        if not saved and not just_made:
            live.run = replace(
                run, start_estimated=True, end_estimated=bool(cput), average=MovingAverage(cput)
            )
            live.awaiting = ("start",) if live.populated else ()
        if live.lacks_id:
            live.awaiting += ("jobid",)
        if registration := self._saved.registrations.get(probe.inode):
            live.run = live.run.copy_with(registration=registration)
        if (cap := self._saved.caps.get(probe.inode)) and probe.limits().quota == cap.written:
            live.cap = cap
        self._recompute(live, now)
        self._tell(Observer.opened, live)
        self._tell(Observer.changed, live)
        return live

    def close(self, live: LiveRun) -> Run:
        self.handle_notices()
        self._tell(Observer.closing, live)
        live.probe.close()
        del self.live[live.token]
        self._poller.forget(live)
        run, reading, now = live.run, live.probe.reading(), self.loop.now()
        if live.last_cput is not None:
            reading = Reading(reading.at, reading.figures | {"cput": live.last_cput}, True)
        if run.clock.emptied is None:
            # No event said that the cgroup emptied. After a stall, end the run at its last read.
            stalled = not reading.at or now > reading.at + 2 * self.config.sampling.interval + 1
            clock = run.clock.observe(reading.at if stalled else now, populated=False, frozen=False)
            run = replace(run, clock=clock, end_estimated=stalled)
        live.run = run.copy_with(has_run=run.has_run or bool(reading.cput))
        job = live.run.job(reading, now, 0, "removal")
        self._finish(job, live.parent_inode, live)
        return job

    def close_abandoned(self) -> list[TrackedRun]:
        """Closes the restored runs whose cgroups went while no agent was running."""
        checkpoints = self._saved.checkpoints
        # Saved registrations and caps apply only during the first scan.
        self._saved = SavedRuns(checkpoints)
        gone = [c for c in checkpoints.values() if not self._cgroup_of(c.run).exists()]
        for saved in gone:
            del checkpoints[saved.run.inode]
            self._close_saved(saved)
        return [saved.run for saved in gone]

    def record_missed(self, found: FoundJob, registration: Registration | None) -> None:
        """Gives a record to a job that was gone before it could be read."""
        now = self.loop.now()
        run = self._new(found, None, now)
        given = registration or run.registration
        run = replace(
            run,
            start_estimated=True,
            end_estimated=True,
            registration=given,
            allocation=find_allocation(
                given, Limits(), None, self.machine, self.config.node.ncpus_are_cores
            ),
        )
        self._finish(run.job(Reading(now), now, 0, "removal"), 0, None)

    def _new(self, found: FoundJob, inode: int | None, now: float) -> TrackedRun:
        host, boot_id, scheduler = self.machine.host, self.machine.boot_id, found.layout.scheduler
        identity = inode or f"missed-{round(now * 1e9)}"
        return TrackedRun(
            key=f"{host}:{boot_id}:{identity}:{found.path_id}",
            host=host,
            boot_id=boot_id,
            inode=inode or 0,
            cgroup=decode(found.path),
            scheduler=scheduler,
            jobid=found.path_id,
            number=self._numbers.take((scheduler, found.path_id)),
            clock=WallClock(now),
            date_offset=self.loop.date() - self.loop.now(),
            programs=ProgramUse() if self.config.sampling.program_interval else None,
        )

    def _cgroup_of(self, run: TrackedRun) -> Cgroup:
        return self.cgroup_at(run.cgroup, run.inode)

    def _close_saved(self, saved: Checkpoint) -> None:
        run = saved.run
        same_boot = run.boot_id == self.machine.boot_id
        run = replace(run, end_estimated=run.end_estimated or run.clock.emptied is None)
        job = run.job(saved.reading, saved.at, 0, "downtime" if same_boot else "reboot")
        self._finish(job, saved.parent_inode if same_boot else 0, None)

    def _finish(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        self._numbers.release((run.scheduler, run.jobid), run.run)
        self._tell(Observer.closed, run, parent_inode, live)

    # What the kernel says

    def handle_notices(self) -> None:
        while notices := self.sampler.notices():
            for notice in notices:
                if live := self.live.get(notice.token):
                    self._handle_notice(live, notice)

    def _handle_notice(self, live: LiveRun, notice: Notice) -> None:
        if notice.subject == "trace":
            self._tell(Observer.trace_ready, live)
        elif notice.subject == "usage":
            self._tell(Observer.usage_changed, live)
        elif notice.subject == "disks":
            live.probe.place_disks(self.config.devices.sysfs)
        elif notice.subject == "limits":
            if live.cap or _limits_without_cap(live) != live.limits:
                self._update(live)
        elif watch := live.events_watches.get(notice.watch):
            state = watch.state._replace(populated=notice.populated, frozen=notice.frozen)
            live.events_watches[notice.watch] = watch._replace(state=state)
            live.steps.read(notice.watch, live.run.clock, notice.at)
            if notice.backdated:
                live.run = live.run.copy_with(end_estimated=True)
            self._update(live, notice.at)

    def refresh(self, live: LiveRun) -> None:
        """Reads the host's CPUs and all of the job's files now, and takes in what has changed."""
        self._check_host()
        live.probe.read(slow_files=True)
        self.handle_notices()

    def add_payload(self, live: LiveRun, path: str, just_made: bool) -> None:
        number, now = next(self._watch_numbers) % LARGEST_WATCH_NUMBER + 1, self.loop.now()
        live.events_watches[number] = EventsWatch(path, live.probe.watch_events(number, path))
        live.steps.begin(number, path, live.run.clock, now, just_made)
        self._update(live)

    def remove_payload(self, live: LiveRun, path: str) -> None:
        for number, watch in list(live.events_watches.items()):
            if watch.path == path:
                live.steps.end(number, live.run.clock, self.loop.now())
                live.probe.unwatch_events(number)
                del live.events_watches[number]
        self._update(live)

    def read_steps(self, live: LiveRun) -> None:
        if live.steps.read_running(live.run.clock, self.loop.now(), self.profile_interval):
            live.run = live.run.copy_with(steps=live.steps.use)
            self._tell(Observer.looked_into, live)

    def rewatch(self, live: LiveRun) -> None:
        """Tries again for the inotify watches that were refused."""
        for number, (path, before) in live.events_watches.items():
            if not before.watched:
                state = live.probe.watch_events(number, path)
                live.events_watches[number] = EventsWatch(path, state)
                if (state.populated, state.frozen) != (before.populated, before.frozen):
                    self._update(live)

    def _check_host(self) -> None:
        self.allow_for_stall()
        if (machine := self._read_machine()) is not self.machine:
            self.machine = machine
            for live in self.live.values():
                self._update(live)

    def allow_for_stall(self) -> None:
        """Counts a stall of this process as unwatched time: a job may have been suspended in it."""
        now = self.loop.now()
        if now - self.awake_at > STALLED_AFTER:
            for live in self.live.values():
                run = live.run
                missed = run.clock.walltime(now) - run.clock.walltime(self.awake_at)
                live.run = replace(run, unwatched=run.unwatched + missed)
        self.awake_at = now

    def _poll(self, live: LiveRun) -> None:
        if read := live.probe.read():
            run = live.run
            average = run.average.after_poll(
                self.config.enforce.smoothing,
                run.allocation.ncpus or 0,
                read.cput,
                run.clock.walltime(read.after),
            )
            live.run = run.copy_with(average=average)
            self._tell(Observer.polled, live, read)

    # What discovery and enforcement say

    def register(self, live: LiveRun, registration: Registration) -> None:
        live.run = live.run.copy_with(registration=registration)
        if live.layout.id_from == "environment":
            self._set_jobid(live, registration.jobid)
        self._update(live)

    def rename(self, live: LiveRun, jobid: str) -> None:
        self._set_jobid(live, jobid)
        self._update(live)

    def _set_jobid(self, live: LiveRun, jobid: str) -> None:
        run = live.run
        if jobid != run.jobid:
            self._numbers.release((run.scheduler, run.jobid), run.number)
            live.run = replace(run, jobid=jobid, number=self._numbers.take((run.scheduler, jobid)))
        live.awaiting = tuple(fact for fact in live.awaiting if fact != "jobid")

    def backdate(self, live: LiveRun, started: float) -> None:
        """Moves the start of a job that was there before the agent to its oldest process's."""
        run = live.run
        earlier_by = max(run.clock.started - started, 0.0)
        live.run = replace(
            run,
            clock=replace(run.clock, started=run.clock.started - earlier_by),
            average=replace(run.average, walltime=run.average.walltime + earlier_by),
            unwatched=run.unwatched + earlier_by,
        )
        self.stop_awaiting(live, "start")

    def stop_awaiting(self, live: LiveRun, *facts: Awaited) -> None:
        live.awaiting = tuple(fact for fact in live.awaiting if fact not in facts)
        self._update(live)

    def set_owner(self, live: LiveRun, uid: int, names: Names) -> None:
        live.run = live.run.copy_with(uid=uid, user=names.user, group=names.group)
        self._update(live)

    def set_variables(self, live: LiveRun, variables: Mapping[str, str]) -> None:
        live.run = live.run.copy_with(variables=dict(variables))
        self._update(live)

    def set_violations(self, live: LiveRun, violations: tuple[Violation, ...]) -> None:
        live.run = live.run.copy_with(violations=violations)
        self._update(live)

    def set_ending(self, live: LiveRun, ending: Ending) -> None:
        live.run = live.run.copy_with(ending=live.run.ending or ending)
        self._update(live)

    def set_devices(self, live: LiveRun, use: DeviceUse, gpus: GpuActivity | None = None) -> None:
        live.run = live.run.copy_with(devices=use)
        self._tell(Observer.devices_polled, live, gpus)

    def set_programs(self, live: LiveRun, use: ProgramUse) -> None:
        live.run = live.run.copy_with(programs=use)
        self._tell(Observer.looked_into, live)

    def set_last_cput(self, live: LiveRun, cput: float) -> None:
        """Call while it closes, with the proven total of a cgroup whose last read was missed."""
        live.last_cput = cput

    def set_cap(self, live: LiveRun, cap: Cap | None) -> None:
        """Call just after cpu.max is written, so that the agent's cap is not taken for ncpus."""
        live.probe.read(slow_files=True)
        live.cap = cap
        self._update(live)

    def mark_started(self, live: LiveRun) -> None:
        """For a job that the caller started itself. It may end before the sampler sees it."""
        live.run = live.run.copy_with(clock=replace(live.run.clock, emptied=None), has_run=True)

    def mark_ended(self, live: LiveRun, at: float) -> None:
        """The counterpart of `mark_started`. An earlier end that the sampler saw stands."""
        self.refresh(live)
        clock = live.run.clock.observe(at, populated=False, frozen=False)
        live.run = live.run.copy_with(clock=clock)

    def _update(self, live: LiveRun, at: float | None = None) -> None:
        self._recompute(live, self.loop.now() if at is None else at)
        self._tell(Observer.changed, live)

    def _recompute(self, live: LiveRun, at: float) -> None:
        """Brings the run in line with its cgroup's state, its limits and its registration."""
        run, populated = live.run, live.populated
        live.limits = _limits_without_cap(live)
        live.run = run.copy_with(
            clock=run.clock.observe(at, populated, run.registration.suspended or live.frozen),
            has_run=run.has_run or populated or bool(live.probe.cput()),
            end_estimated=run.end_estimated and not populated,
            steps=live.steps.use,
            cpuset=format_cpu_list(live.limits.cpuset) or None,
            allocation=find_allocation(
                run.registration,
                live.limits,
                run.variables.get("ncpus"),
                self.machine,
                self.config.node.ncpus_are_cores,
            ),
        )
        if populated:
            live.empty_by = None
        elif live.empty_by is None:
            live.empty_by = self.loop.now() if live.run.end_estimated else live.run.clock.emptied
        self._poller.keep_polling(live)

    def _tell(self, event: Callable[[Observer, *Arguments], None], *arguments: *Arguments) -> None:
        for listener in self._listeners[event]:
            try:
                listener(*arguments)
            except Exception as error:  # the others, such as the recorder, must still hear
                self._errors.report_bug(type(listener.__self__).__name__, error)


def _limits_without_cap(live: LiveRun) -> Limits:
    limits = live.probe.limits()
    quota = live.cap.previous if live.cap and limits.quota == live.cap.written else limits.quota
    quota_cpus = quota.quota / quota.period if quota else None
    return Limits(limits.cpuset, limits.effective_cpuset, quota_cpus)
