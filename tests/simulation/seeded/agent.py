"""One life of the agent: its real core, wired as daemon.agent wires it, on the model host."""

import math
from contextlib import suppress

from cputally.daemon.discovery.registrar import Registrar
from cputally.daemon.enforce.service import EnforcementService
from cputally.daemon.recorder.recorder import Recorder
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import STALLED_AFTER
from cputally.daemon.tracking.live import FoundJob, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.unattributed_meter import UnattributedMeter
from cputally.host.user_names import Names
from cputally.model.checkpoint import Checkpoint
from cputally.model.unattributed import UnattributedCpu
from tests.simulation.kernel import SimulatedCgroup, SimulatedProbe, SimulatedSampler
from tests.simulation.node import PBS, HeldCommands
from tests.simulation.seeded.host import BOOT_ID, Watches
from tests.simulation.seeded.jobs import EXEMPT

PARENT = 1  # its inode


class Probe(SimulatedProbe):
    """While the process is stopped it reads nothing, so a cgroup's last figures can be missed."""

    def __init__(self, sampler, cgroup, token):
        super().__init__(sampler, cgroup, token)
        self.seen_empty_at = math.inf
        self.remember()

    def remember(self):
        self._last = super().reading()
        self._state = self._cgroup.populated, self._cgroup.frozen

    def reading(self):
        return self._last if self._cgroup.removed else super().reading()

    def notify(self, subject, **fields):
        if self._sampler.stopped_at is None:
            self.remember()
            if not self._cgroup.populated:
                self.seen_empty_at = min(self.seen_empty_at, self._sampler.loop.now())
            super().notify(subject, **fields)

    def wake(self, stopped_at):
        cgroup = self._cgroup
        if not cgroup.removed and self._state != (cgroup.populated, cgroup.frozen):
            was_long = self._sampler.loop.now() - stopped_at > 1.2
            backdated = was_long and (cgroup.frozen or not cgroup.populated)
            self.notify("events", populated=cgroup.populated, frozen=cgroup.frozen)
            if backdated:
                notices = self._sampler._notices
                notices[-1] = notices[-1]._replace(at=stopped_at, backdated=True)


class Sampler(SimulatedSampler):
    probe_class = Probe
    stopped_at = None


class Errors(ErrorCounter):
    def report_bug(self, place, error):
        raise error


class BindingCheck(Observer):
    def changed(self, live):
        ended_by = min(live.probe.seen_empty_at, live.cgroup.removed_at)
        is_later = live.run.registration.written_at > ended_by
        assert not is_later, f"{live.label} took the registration of a later run"


class Agent:
    def __init__(self, host, config, on_verdict):
        self.host, self.loop = host, host.loop
        self.waiting_config = None
        self.is_ready = False
        self._open, self._seen = {}, []
        self._drained_at = 0.0
        errors, ledger = Errors(), host.ledger
        self.errors = errors
        self.sampler = Sampler(self.loop, host.cgroups)
        tracker = self.tracker = Tracker(
            config,
            lambda: host.machine,
            self.loop,
            self.sampler,
            errors,
            self._cgroup_at,
            lambda scheduler, jobid: ledger.highest.get(jobid, 0),
        )
        self.sampler.on_notice = tracker.handle_notices
        saved = ledger.unattributed
        self.totals = UnattributedCpu.load(saved) if saved else UnattributedCpu(BOOT_ID)
        self.recorder = Recorder(tracker, ledger, self.totals)
        self.meter = UnattributedMeter(
            tracker, "/", self.totals, lambda: self._drain() or True, self.recorder.flush
        )
        self.registrar = Registrar(
            tracker, host.registry, Watches(host.registry), self._take_cgroup_events, errors
        )
        self.commands = HeldCommands()
        self.enforcement = EnforcementService(
            tracker, host.journal, errors, on_verdict, self.commands, catch_up=self._catch_up
        )
        tracker.set_observers(
            self.registrar, self.enforcement, self.meter, self.recorder, BindingCheck()
        )
        self.loop.every(lambda: 1.0, self._tick)

    def begin_first_scan(self):
        executor = self.enforcement.executor
        checkpoints = list(map(Checkpoint.load, self.host.ledger.checkpoints.values()))
        self.tracker.restore(checkpoints, self.registrar.inherited, executor.inherited_caps())
        executor.remove_unrecorded_throttles(self.host.cgroups)
        self.meter.add_parent("/jobs", PARENT, PBS, just_made=False)
        for cgroup in self.host.cgroups:
            self._appeared(cgroup, just_made=False)

    def end_first_scan(self):
        self.registrar.start(self.tracker.close_abandoned())
        self.meter.note_scanned(is_complete=True)
        self.enforcement.executor.remove_orphaned_throttles(self._cgroup_at)
        self.is_ready = True

    def stop(self):
        self.enforcement.stop()
        self._take_cgroup_events()
        self.recorder.checkpoint_all()

    def pause(self):
        self.sampler.stopped_at = self.loop.now()
        for cgroup in self._open:
            if not cgroup.removed:
                cgroup.probe.remember()

    def resume(self):
        stopped_at, self.sampler.stopped_at = self.sampler.stopped_at, None
        for cgroup in self._open:
            cgroup.probe.wake(stopped_at)

    def knows(self, cgroup):
        return cgroup in self._open

    # Events reach the agent a little late, and after any overdue timers: the worst order.

    def cgroup_made(self, cgroup):
        self._seen.append(cgroup)
        self._later(self._drain)

    def cgroup_removed(self):
        self._later(self._drain)

    def registration_written(self):
        self._later(self.registrar.drain)

    def sighup(self, config):
        self.waiting_config = config
        self._later(self._reload)

    def _later(self, callback):
        self.loop.after(self.host.chance.choice([0, 0.001, 0.3]), callback)

    def _tick(self):
        self._drain()
        while self.commands.sent:
            command = self.commands.sent.pop()
            command.when_done(command)

    def _catch_up(self):
        self._reload()
        self.registrar.drain()

    def _reload(self):
        if config := self.waiting_config:
            self.waiting_config = None
            self.tracker.configure(config)
            self.enforcement.reconfigure()

    def _take_cgroup_events(self):
        self._drain()
        self.tracker.handle_notices()

    def _drain(self):
        is_punctual = self.loop.now() - self._drained_at < STALLED_AFTER
        self._drained_at = self.loop.now()
        for cgroup in [each for each in self._open if each.removed]:
            self.tracker.close(self._open.pop(cgroup))
        seen, self._seen = self._seen, []
        for cgroup in seen:
            if cgroup.removed:
                registration = self.registrar.take_for_missed("pbs", cgroup.jobid)
                self.tracker.record_missed(_found(cgroup), registration)
                self.loop.time += 1e-6  # a missed run's key has the time in it
            else:
                self._appeared(cgroup, is_punctual)

    def _appeared(self, cgroup, just_made):
        live = self._open[cgroup] = self.tracker.open(_found(cgroup), just_made)
        # Only where a slow name service must not matter: a guilty job would seem to get away.
        slowest = 40 if cgroup.owner == EXEMPT else 2
        self.loop.after(self.host.chance.uniform(0, slowest), self._look_up_owner, cgroup, live)
        if live.awaiting:
            self.loop.after(self.host.chance.uniform(0, 2), self._look_up_start, cgroup, live)

    def _look_up_owner(self, cgroup, live):
        if self.tracker.is_open(live):
            self.tracker.set_owner(live, 1000, Names(cgroup.owner, None))

    def _look_up_start(self, cgroup, live):
        if self.tracker.is_open(live):
            self.tracker.backdate(live, cgroup.made_at)

    def _cgroup_at(self, path, inode):
        if inode == PARENT:
            return self.host
        with suppress(StopIteration):
            return next(cgroup for cgroup in self.host.cgroups if cgroup.inode == inode)
        gone = SimulatedCgroup(self.loop, path, inode)
        gone.removed = True
        return gone


def _found(cgroup):
    return FoundJob(cgroup.path, PBS, cgroup.jobid, PARENT)
