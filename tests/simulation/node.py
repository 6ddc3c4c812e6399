"""Wires the real tracker and enforcement to the simulated clock and kernel."""

from cputally.config.schema import Config
from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.enforce.service import EnforcementService
from cputally.daemon.enforce.verdict_command import PendingCommand
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import FoundJob, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.visible_jobs import VisibleJobs
from cputally.model.checkpoint import Checkpoint
from cputally.model.machine import Machine
from cputally.model.registration import Registration
from cputally.model.schedulers import SCHEDULERS
from tests.simulation.kernel import SimulatedCgroup, SimulatedSampler
from tests.simulation.loop import SimulatedLoop

PBS = SCHEDULERS["pbs"][0]


class HeldCommands:
    """Stands in for VerdictCommands. A command ends when a test ends it."""

    def __init__(self):
        self.sent = []

    def send(self, enforce, run, violation, when_done):
        self.sent.append(PendingCommand(enforce.verdict_command, 0, b"", when_done))
        return self.sent[-1]


class Node(Observer):
    """Tests stand in for discovery: `start_job` and `remove` tell the tracker directly."""

    def __init__(self, directory, boot_id="boot", time=1000.0):
        self.loop = SimulatedLoop(time)
        self.machine = Machine("n1", boot_id, 0.004, {cpu: cpu for cpu in range(16)}, 1)
        self.intents = directory / "intents"
        self.cgroups, self.records, self.checkpoints = [], [], []
        self.layouts = {}
        self.errors = ErrorCounter()
        self.tracker = None

    def start_agent(self, own_limits=False, **config):
        sampler = SimulatedSampler(self.loop, self.cgroups)
        tracker = self.tracker = Tracker(
            Config(**config), lambda: self.machine, self.loop, sampler, self.errors, self._cgroup_at
        )
        sampler.on_notice = tracker.handle_notices
        self.commands = HeldCommands()
        self.enforcement = EnforcementService(
            tracker,
            ActionJournal(self.intents),
            self.errors,
            lambda *_: None,
            self.commands,
            own_limits,
        )
        self.visible = VisibleJobs(tracker, self.errors)
        tracker.set_observers(self.enforcement, self, self.visible)
        executor = self.enforcement.executor
        tracker.restore(map(Checkpoint.load, self.checkpoints), {}, executor.inherited_caps())
        executor.remove_unrecorded_throttles(self.cgroups)
        for cgroup in self.cgroups:
            if cgroup.exists() and self.layouts[cgroup] in tracker.layouts:
                self._open(cgroup, just_made=False)
        tracker.close_abandoned()
        for live in tracker.live.values():
            tracker.stop_awaiting(live, "start")
        executor.remove_orphaned_throttles(self._cgroup_at)
        return self.run_for(0)

    def reload(self, **config):
        self.tracker.configure(Config(**config))
        self.enforcement.reconfigure()
        self.run_for(0)

    def crash(self, checkpoint=True):
        if checkpoint:
            self.checkpoint()
        self.loop.forget_timers()
        for cgroup in self.cgroups:
            cgroup.probe = None
        self.tracker = None

    def checkpoint(self):
        self.checkpoints = [
            Checkpoint(
                live.run, live.probe.reading(), self.loop.now(), 0, live.unknown_fields
            ).dump()
            for live in self.tracker.live.values()
        ]

    def run_for(self, seconds):
        self.loop.run_for(seconds)
        return self

    def run_until(self, condition, within=3600):
        """Returns how long it took, to a quarter of a second."""
        began = self.loop.now()
        while not condition():
            assert self.loop.now() - began < within, "it never happened"
            self.run_for(0.25)
        return self.loop.now() - began

    def start_job(self, jobid="1", layout=PBS, inode=None, request=None, **fields):
        cgroup = SimulatedCgroup(self.loop, f"/jobs/{jobid}", inode or len(self.cgroups) + 1)
        cgroup.change(**{"populated": True} | fields)
        self.cgroups.append(cgroup)
        self.layouts[cgroup] = layout
        if self.tracker:
            self._open(cgroup, just_made=True)
            if request:
                self.register(cgroup, **request)
            self.run_for(0)
        return cgroup

    def register(self, cgroup, **request):
        live = self.live(cgroup)
        self.tracker.register(live, Registration(live.run.jobid, **request))

    def remove(self, cgroup):
        cgroup.change(populated=False, removed=True)
        if self.tracker:
            self.tracker.close(self.live(cgroup))

    def closed(self, job, parent_inode, live):
        self.records.append(job)

    def live(self, cgroup):
        return next(live for live in self.tracker.live.values() if live.cgroup is cgroup)

    def job(self, cgroup):
        return self.tracker.job(self.live(cgroup))

    def verdicts(self, cgroup):
        return [(each.rule, each.action) for each in self.live(cgroup).run.violations]

    def kill_state(self, cgroup):
        kill = self.enforcement.executor.actions_on(self.live(cgroup)).kill
        return kill and kill.state

    def end_verdict_command(self, index=-1):
        command = self.commands.sent[index]
        command.when_done(command)
        self.run_for(0)

    def _open(self, cgroup, just_made):
        jobid = cgroup.path.rpartition("/")[2]
        self.tracker.open(FoundJob(cgroup.path, self.layouts[cgroup], jobid, 0), just_made)

    def _cgroup_at(self, path, inode):
        if found := [cgroup for cgroup in self.cgroups if cgroup.inode == inode]:
            return found[0]
        gone = SimulatedCgroup(self.loop, path, inode)
        gone.removed = True
        return gone
