"""Opens and closes runs, and tells the observers."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import replace

from cputally import _fastpath
from cputally._fastpath import Probe, Sampler
from cputally.config.schema import Config
from cputally.daemon.discovery.tree import STALLED_AFTER, Directory
from cputally.daemon.runtime.loop import Loop
from cputally.daemon.tracking.live import Gate, LiveRun, Observer
from cputally.daemon.tracking.poller import Poller
from cputally.daemon.tracking.run_numbers import RunNumbers
from cputally.model.cpu_allocation import find_allocation
from cputally.model.job import Job
from cputally.model.machine import Machine
from cputally.model.reading import Limits, Reading
from cputally.model.run import Checkpoint, Run
from cputally.model.wallclock import WallClock
from cputally.util.cpulist import format_cpu_list
from cputally.util.text import decode


class Tracker:
    def __init__(
        self,
        config: Config,
        machine: Machine,
        loop: Loop,
        stored_highest: Callable[[str, str], int] = lambda scheduler, jobid: 0,
    ) -> None:
        self.config = config
        self.machine = machine
        self.loop = loop
        self.sampler = Sampler()
        self.live: dict[int, LiveRun] = {}  # by token
        self.observers: list[Observer] = []
        self._numbers = RunNumbers(stored_highest, config.exporter.max_lingering)
        self._saved: dict[int, Checkpoint] = {}  # by inode, until the cgroup is found or is gone
        self._poller = Poller(loop, self.live, self.observers)
        self._gate_numbers = itertools.count(1)
        self._tokens = itertools.count(1)
        self._awake_at = time.monotonic()
        self.configure(config)
        loop.every(lambda: 1.0, self.allow_for_stall)

    def configure(self, config: Config) -> None:
        self.config = config
        self.layouts = frozenset(config.discovery.layouts())
        interval = config.sampling.interval
        profile = config.ledger.profile_interval if config.ledger.enabled else 0
        self.sampler.set_pace(
            interval,
            self.machine.usage_window(interval),
            config.sampling.slow_interval,
            profile and max(profile, interval),
        )
        self._poller.configure(config.enforce.smoothing)
        for live in list(self.live.values()):
            self.update(live)

    def open(self, directory: Directory, just_made: bool) -> LiveRun:
        """Raises OSError if the cgroup cannot be read."""
        assert directory.layout
        now = time.monotonic()
        token = next(self._tokens)
        probe = Probe(self.sampler, os.fsencode(directory.path), token)
        directory.inode = probe.inode
        saved = self._saved.pop(probe.inode, None)
        run = saved.run if saved else self._new_run(directory, now, str(probe.inode))
        live = LiveRun(
            token,
            run,
            probe,
            directory.path,
            directory.path_id,
            directory.layout,
            directory.parent.inode if directory.parent else 0,
        )
        live.gates[0] = Gate(".", *probe.watch(0, b"cgroup.events"))
        if saved:
            self._resume(live, saved, now)
        elif not just_made:
            run.start_estimated = True
            run.average.cput = live.reading().cput or 0.0
            run.end_estimated = bool(run.average.cput)
            live.awaiting = frozenset({"start"} if live.populated else ())
        self.live[token] = live
        for observer in self.observers:
            observer.opened(live)
        self.update(live, now)
        return live

    def _new_run(self, directory: Directory, now: float, identity: str) -> Run:
        assert directory.layout
        scheduler, jobid = directory.layout.scheduler, directory.path_id
        return Run(
            key=f"{self.machine.host}:{self.machine.boot_id}:{identity}:{jobid}",
            host=self.machine.host,
            boot_id=self.machine.boot_id,
            inode=directory.inode,
            cgroup=decode(directory.path),
            scheduler=scheduler,
            jobid=jobid,
            number=self._numbers.take((scheduler, jobid)),
            clock=WallClock(now),
            date_offset=time.time() - time.monotonic(),
        )

    def _resume(self, live: LiveRun, saved: Checkpoint, now: float) -> None:
        run = live.run
        if not live.populated and run.clock.emptied is None:
            run.clock = run.clock.observe(saved.at, populated=False, frozen=False)
            run.end_estimated = True
        run.unwatched += run.clock.walltime(now) - run.clock.walltime(saved.at)
        run.earlier_peak_cpus, run.earlier_resident_peak = run.peaks(saved.reading)

    def restore(self, checkpoints: list[Checkpoint]) -> None:
        """Takes over the open runs of an earlier agent. `close_abandoned` ends those now gone."""
        for saved in checkpoints:
            self._numbers.hold((saved.run.scheduler, saved.run.jobid), saved.run.number)
            if saved.run.boot_id == self.machine.boot_id and saved.run.inode not in self._saved:
                self._saved[saved.run.inode] = saved
            else:
                self._close_saved(saved)

    def close_abandoned(self) -> list[Run]:
        gone = [saved for saved in self._saved.values() if not _exists(saved.run)]
        for saved in gone:
            del self._saved[saved.run.inode]
            self._close_saved(saved)
        return [saved.run for saved in gone]

    def _close_saved(self, saved: Checkpoint) -> None:
        run = saved.run
        same_boot = run.boot_id == self.machine.boot_id
        run.end_estimated |= run.clock.emptied is None
        job = run.job(saved.reading, saved.at, 0, "downtime" if same_boot else "reboot")
        self._finish(job, saved.parent_inode if same_boot else 0, None)

    def record_missed(self, directory: Directory, adopt: Callable[[Run], None]) -> None:
        """A job that was gone before it could be read still gets its record."""
        now = time.monotonic()
        run = self._new_run(directory, now, f"missed-{time.monotonic_ns()}")
        run.start_estimated = run.end_estimated = True
        adopt(run)
        run.share = find_allocation(run.registration.ncpus, Limits(), None, self.machine, False)
        self._finish(run.job(Reading(now), now, 0, "removal"), 0, None)

    def close(self, live: LiveRun) -> Job:
        self.handle_notices()
        live.probe.close()
        del self.live[live.token]
        run, reading, now = live.run, live.reading(), time.monotonic()
        if run.clock.emptied is None:
            # The notice was lost. If the agent was stalled too, only the last read is sure.
            latest = reading.at + 2 * self.config.sampling.interval
            run.end_estimated = not reading.at or now > latest + 1
            ended = reading.at if run.end_estimated else now
            run.clock = run.clock.observe(ended, populated=False, frozen=False)
        run.has_run |= bool(reading.cput)
        job = run.job(reading, now, 0, "removal")
        self._finish(job, live.parent_inode, live)
        return job

    def _finish(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        self._numbers.release((job.scheduler, job.jobid), job.run)
        for observer in self.observers:
            observer.closed(job, parent_inode, live)

    def add_payload(self, live: LiveRun, path: str) -> None:
        number = next(self._gate_numbers) % (2**31 - 1) + 1
        events_file = os.fsencode(f"{path}/cgroup.events")
        live.gates[number] = Gate(path, *live.probe.watch(number, events_file))
        self.update(live)

    def remove_payload(self, live: LiveRun, path: str) -> None:
        for number in [n for n, gate in live.gates.items() if n and gate.path == path]:
            live.probe.unwatch(number)
            del live.gates[number]
        self.update(live)

    def rewatch(self, live: LiveRun) -> bool:
        """Tries again for the watches that could not be had. Returns whether it has them all."""
        for number, gate in live.gates.items():
            if not gate.watched:
                events_file = os.fsencode(f"{gate.path}/cgroup.events")
                before = gate.state
                gate.state, gate.watched = live.probe.watch(number, events_file)
                if gate.state != before:
                    self.update(live)
        return all(gate.watched for gate in live.gates.values())

    def allow_for_stall(self) -> None:
        """A job may have been suspended and resumed while this process stood still."""
        now = time.monotonic()
        if now - self._awake_at > STALLED_AFTER:
            for live in self.live.values():
                clock = live.run.clock
                live.run.unwatched += clock.walltime(now) - clock.walltime(self._awake_at)
        self._awake_at = now

    def handle_notices(self) -> None:
        while notices := self.sampler.notices():
            for token, nanoseconds, subject, state in notices:
                if not (live := self.live.get(token)):
                    continue
                if subject in live.gates:
                    live.gates[subject].state = state & ~_fastpath.GATE_BACKDATED
                    live.run.end_estimated |= bool(state & _fastpath.GATE_BACKDATED)
                    self.update(live, nanoseconds / 1e9)
                elif subject == _fastpath.NOTICE_LIMITS:
                    if live.cap or live.current_limits() != live.limits:
                        self.update(live)
                elif subject == _fastpath.NOTICE_TRACE:
                    for observer in self.observers:
                        observer.trace_ready(live)

    def update(self, live: LiveRun, at: float | None = None) -> None:
        """Brings the run in line with its gates, limits and registration."""
        run, populated = live.run, live.populated
        frozen = run.registration.suspended or live.frozen
        run.clock = run.clock.observe(time.monotonic() if at is None else at, populated, frozen)
        if populated:
            run.has_run, run.end_estimated = True, False
        elif not run.has_run:
            run.has_run = bool(live.reading().cput)
        live.limits = live.current_limits()
        run.cpuset = format_cpu_list(live.limits.cpuset) or None
        run.share = find_allocation(
            run.registration.ncpus,
            live.limits,
            run.variables.get("ncpus"),
            self.machine,
            self.config.node.ncpus_are_cores,
        )
        self._poller.keep_polling(live)
        self.announce(live)

    def announce(self, live: LiveRun) -> None:
        for observer in self.observers:
            observer.changed(live)

    def rename(self, live: LiveRun, jobid: str) -> None:
        run = live.run
        if jobid != run.jobid:
            self._numbers.release((run.scheduler, run.jobid), run.number)
            run.number, run.jobid = self._numbers.take((run.scheduler, jobid)), jobid
        live.awaiting -= {"jobid"}

    def backdate(self, live: LiveRun, started: float) -> None:
        run = live.run
        earlier_by = max(run.clock.started - started, 0.0)
        run.clock = replace(run.clock, started=run.clock.started - earlier_by)
        run.average.walltime += earlier_by
        run.unwatched += earlier_by
        live.awaiting -= {"start"}

    def job(self, live: LiveRun) -> Job:
        return live.run.job(live.reading(), time.monotonic(), self.config.discovery.empty_after)


def _exists(run: Run) -> bool:
    try:
        return os.stat(run.cgroup).st_ino == run.inode
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
