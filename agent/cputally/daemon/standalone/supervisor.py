"""Runs one command under the daemon's own tracker and enforcement, on the main thread.

Its cgroup is in run_cgroup, and its process in child.
"""

import logging
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cputally.config.schema import Config
from cputally.daemon.devices.service import DeviceService
from cputally.daemon.discovery.program_watcher import ProgramWatcher
from cputally.daemon.enforce.service import EnforcementService
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import Loop
from cputally.daemon.sampling.sampler import Sampler
from cputally.daemon.standalone.cap_guard import CapGuard
from cputally.daemon.standalone.child import Child, hold_signals
from cputally.daemon.standalone.run_cgroup import RunCgroup
from cputally.daemon.tracking.live import FoundJob, GpuActivity, LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.facts import MachineReader
from cputally.host.registry import Registry
from cputally.host.user_names import owner_names
from cputally.model.outcome import Ending, Outcome
from cputally.model.profile import FigureChanges, Trace
from cputally.model.registration import Registration
from cputally.model.run import Run, Violation
from cputally.model.schedulers import SCHEDULERS
from cputally.util.text import printable

log = logging.getLogger(__name__)

LAYOUT = replace(SCHEDULERS["run"][0], payload=())
WHAT_WAS_DONE = {
    "warn": "warning",
    "throttle": "job throttled",
    "kill": "job killed",
    "impossible": "job over its limit",
}
# The kernel charges a task's last slice just after its parent hears of its end.
SETTLE = 0.005
# A daemon on this node takes the job's last counters in this time.
LEAVE_FOR_THE_DAEMON = 0.03


SLOW_INTERVAL = 0.25  # one job is cheap to read, and --mem should not wait 10 s
PROGRAM_INTERVAL = 1.0


def for_one_job(config: Config, profiled: bool) -> Config:
    intervals = {
        "slow_interval": min(config.sampling.slow_interval, SLOW_INTERVAL),
        "program_interval": min(config.sampling.program_interval, PROGRAM_INTERVAL),
    }
    every_sample = config.sampling.interval if profiled else 0
    energy = config.devices.energy if os.geteuid() == 0 else "off"  # RAPL is closed to users
    return config.model_copy(
        update={
            "devices": config.devices.model_copy(update={"energy": energy}),
            "sampling": config.sampling.model_copy(update=intervals),
            "ledger": config.ledger.model_copy(
                update={"enabled": True, "profile_interval": every_sample}
            ),
        }
    )


class Supervisor(Observer):
    def __init__(self, config: Config, request: Registration) -> None:
        self._config = config
        self._request = request
        self._points, self._figure_changes = bytearray(), FigureChanges()
        errors, self._cap_guard = ErrorCounter(), CapGuard()
        self._loop = Loop(errors)
        self._tracker = Tracker(config, MachineReader(), self._loop, Sampler(), errors)
        self._enforcement = EnforcementService(
            self._tracker, self._cap_guard, errors, _log_violation, own_limits=True
        )
        self._devices = DeviceService(self._tracker, errors)
        self._programs = ProgramWatcher(self._tracker, errors)
        self._tracker.set_observers(self, self._enforcement, self._programs)
        self._loop.on_readable(self._tracker.sampler.notice_fd, self._tracker.handle_notices)

    def trace_ready(self, live: LiveRun) -> None:
        if points := live.probe.take_trace():
            figures = live.run.measured_figures(live.probe.reading())
            self._points += self._figure_changes.add_to(points, figures)

    def devices_polled(self, live: LiveRun, gpus: GpuActivity | None) -> None:
        self.trace_ready(live)

    def run(self, parent: Path, command: Sequence[str]) -> tuple[Run, Trace]:
        names = owner_names(os.getuid(), os.getgid())
        mask = hold_signals()
        cgroup = RunCgroup(parent)
        self._request = replace(
            self._request, jobid=cgroup.jobid, user=names.user, group=names.group
        )
        registered = None
        try:
            registered = self._register_with_daemon()
            found = FoundJob(str(cgroup.path), LAYOUT, cgroup.jobid, parent_inode=0)
            live = self._tracker.open(found, just_made=True)
            self._tracker.set_owner(live, os.getuid(), names)
            self._tracker.register(live, self._request)
            status = self._supervise(live, cgroup, Child(command, cgroup.join, mask))
            ending = Ending(cgroup.jobid, self._loop.date(), "run", _outcome_of(status), status)
            self._tracker.set_ending(live, ending)
            job = self._tracker.close(live)
            self.trace_ready(live)
            if registered:  # the daemon does not know this process's verdicts
                with suppress(OSError):
                    Registry(self._config.run_dir).write_ending(
                        replace(ending, outcome=job.outcome)
                    )
            time.sleep(LEAVE_FOR_THE_DAEMON if registered else 0)
        finally:
            self._clean_up(cgroup, registered)
            self._cap_guard.stop()
        tick = self._tracker.machine.tick
        return job, Trace.of_mixed(live.run.clock.started, tick, bytes(self._points))

    def _supervise(self, live: LiveRun, cgroup: RunCgroup, child: Child) -> int:
        self._tracker.mark_started(live)
        self._tracker.sampler.start()
        self._devices.start()
        self._loop.on_readable(child.exit_fd, self._loop.stop)
        self._loop.run()
        self._programs.last_look(live, child.pid)
        status = child.wait()
        self._loop.ignore(child.exit_fd)
        # After SIGTERM, the rest of the job has until kill_delay is up, as its leader had.
        self._loop.every(lambda: 0.02, self._loop.stop)
        while self._enforcement.is_killing(live) and live.populated:
            self._loop.run()
        self._enforcement.stop()
        self._devices.stop()
        cgroup.empty()
        ended = time.monotonic()
        time.sleep(SETTLE)
        self._tracker.sampler.stop()
        self._tracker.mark_ended(live, ended)
        return status

    def _register_with_daemon(self) -> Path | None:
        """Gives the request to a daemon on this node, for its record. It never enforces it."""
        registry = Registry(self._config.run_dir)
        if os.geteuid() == 0 and registry.pending.is_dir():
            with suppress(OSError):
                return registry.write(self._request)
        return None

    def _clean_up(self, cgroup: RunCgroup, registered: Path | None) -> None:
        try:
            cgroup.empty()
            cgroup.remove()
        except OSError as error:
            log.warning("cannot remove %s: %s", cgroup.path, error.strerror)
        if registered:
            registered.unlink(missing_ok=True)


def _outcome_of(status: int) -> Outcome:
    if status - 128 in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        return "cancelled"
    return "failed" if status else "completed"


def _log_violation(live: LiveRun, violation: Violation) -> None:
    log.warning("%s: %s", WHAT_WAS_DONE[violation.action], violation.message)
    log.warning("%s; %s", violation.arithmetic, violation.detail)
    if violation.program:
        log.warning("program: %s", printable(violation.program))
