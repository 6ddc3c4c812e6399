"""One seed: jobs and faults in a random mix, and the seven things that must hold throughout.

1. No innocent job gets a verdict or a signal.
2. A guilty job gets a verdict, once the agent has had time to see it.
3. No cap outlives its reason, or the agent.
4. The records' cput and the unattributed time add up to the kernel's counter.
5. A guilty job is judged afresh after a suspension. It gets the whole notice after a warning,
   and one SIGTERM for a kill that a restart of the agent interrupts.
6. An exempt user's job is left alone, also while its owner is unknown.
7. A suspended job gets no SIGTERM, and an admin's own cpu.max is never loosened.
"""

import functools
import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator

from cputally.config.schema import Config
from cputally.daemon.enforce.decisions import quota_for
from cputally.daemon.enforce.executor import restore_quota
from cputally.model.run import Run as Record
from tests.simulation.loop import SimulatedLoop
from tests.simulation.seeded import gpus
from tests.simulation.seeded.agent import Agent
from tests.simulation.seeded.host import CORES, Crash, Host
from tests.simulation.seeded.jobs import EXEMPT, SHORTEST_CHANGE, Run

DURATION = 200
JOBS = 60
LENIENT = 9  # a factor that no job here can exceed
TRIAL_PERIOD = 1
TIME_TO_JUDGE = 25
TIME_TO_LIFT = 3.5  # a look-up, or a second's check of the CPUs, and an event's delay


@functools.cache
def config_of(mode, action, factor, confine, with_command, exempts, ncpus_are_cores):
    """The limits have no margin at all."""
    enforce = {"mode": mode, "action": action, "confine": confine, "kill_delay": 3}
    enforce |= dict.fromkeys(("cpuburst", "cpuaverage", "mem", "walltime"), True)
    enforce |= {"delta_cpufactor": factor, "delta_percent_over": 0}
    enforce |= {"average_cpufactor": factor, "average_percent_over": 0}
    enforce |= {"average_trialperiod": TRIAL_PERIOD}
    enforce |= {"min_check_poll": 2, "max_check_poll": 4, "verdict_command": ["x"] * with_command}
    enforce |= {"gpuidle": True, "gpuidle_warn_after": gpus.WARN_AFTER}
    enforce |= {"gpuidle_kill_after": gpus.KILL_AFTER * (action == "kill")}
    enforce |= {"exempt": {"users": [EXEMPT] * exempts}}
    node, devices = {"ncpus_are_cores": ncpus_are_cores}, {"interval": gpus.INTERVAL}
    return Config(enforce=enforce, node=node, devices=devices)


def run_seeds(seeds):
    counts = Counter()
    for seed in seeds:
        try:
            counts += Scenario(seed).run()
        except Exception as error:
            replay = f"python -m tests.simulation.seeded --seed {seed}"
            raise AssertionError(f"{error!r}. To replay it: {replay}") from error
    return counts


class Scenario:
    def __init__(self, seed, tell=None):
        self.chance = random.Random(seed)
        self.loop = SimulatedLoop(1000.0)
        self.host = Host(self.loop, self.chance)
        self.host.before_action = self._check_action
        self.tell = (lambda text: tell(f"{self.loop.now():10.3f} {text}")) if tell else len
        self.ncpus_are_cores = self.chance.random() < 0.5
        self.has_exempt_user = self.chance.random() < 0.3
        self.config = self._some_config()
        self.devices = gpus.host_gpus(self.chance) if self.chance.random() < 0.3 else None
        self.agent = None
        self.is_stalled = False
        self.runs = {}  # by cgroup
        self.inodes = itertools.count(2)
        self.count = Counter(seeds=1)
        self._events, self._order = [], itertools.count()
        self._disturbed_at = self.loop.now()
        self._time_before_first_sight = None
        self._has_gpu_fault = False
        self._admins_changes = 0

    def run(self):
        chance = self.chance
        self._spawn(self._agents_life())
        self._spawn(self._admin())
        for number in range(JOBS):
            run = Run(self, str(number), guilty=chance.random() < 0.06)
            self._spawn(run.life(), after=chance.uniform(0, DURATION))
        for gpu in self.devices.gpus if self.devices else ():
            self._spawn(self._jobs_on(gpu))
        if self.devices:
            self.devices.before_poll = self._repeat_a_registration
            self._spawn(self._gpu_driver())
        while self._events:
            self._let_agent_run(self._events[0][0])
            _, _, life = heapq.heappop(self._events)
            self._check_verdicts_and_caps()
            if (pause := next(life, None)) is not None:
                self._spawn(life, after=pause)
        self._check_totals()
        return self.count

    def start_run(self, run):
        self._spawn(run.life())

    def knew(self, earlier):
        """Whether the agent can tell that a registration left by this run is not the next one's."""
        if not earlier or self.host.registry.path_of(earlier.jobid) not in self.host.registry.files:
            return True
        if self.agent:
            return self.agent.knows(earlier.cgroup)
        return any(f":{earlier.cgroup.inode}:" in key for key in self.host.ledger.checkpoints)

    def _spawn(self, life, after=0.0):
        heapq.heappush(self._events, (self.loop.now() + after, next(self._order), life))

    def _let_agent_run(self, until):
        if self.agent and not self.is_stalled:
            self._in_agent(self.loop.run_for, max(until - self.loop.now(), 0))
        self.loop.time = max(self.loop.time, until)

    def _in_agent(self, call, *arguments):
        try:
            call(*arguments)
        except Crash:
            self._crash()

    # Faults

    def _is_busy(self):
        return self.loop.now() < 1000 + DURATION

    def _disturb(self, what):
        self.tell(what)
        self.count[what] += 1
        self._disturbed_at = self.loop.now()

    def _some_config(self):
        chance = self.chance
        return config_of(
            chance.choice(["on", "on", "on", "on", "warn", "off"]),
            chance.choice(["throttle", "kill"]),
            chance.choice([1, 1, 1, LENIENT]),
            chance.random() < 0.15,
            chance.random() < 0.3,
            self.has_exempt_user,
            self.ncpus_are_cores,
        )

    def _admin(self):
        host, chance = self.host, self.chance
        while self._is_busy():
            yield chance.uniform(SHORTEST_CHANGE, chance.choice([10, 60]))
            what = chance.choice(["reloads", "reloads", "SMT changes", "hotplugs", "date steps"])
            self._disturb(what)
            self._admins_changes += 1
            if what == "reloads":
                self.config = self._some_config()
                self.tell(str(self.config.enforce.model_dump(exclude_defaults=True)))
                if self.agent:
                    self.agent.sighup(self.config)
            elif what == "date steps":
                self.loop.epoch += chance.choice([-1, 1]) * chance.choice([5, 3600, 4e7])
            else:
                host.has_smt ^= what == "SMT changes"
                if what == "hotplugs":
                    host.offline = frozenset(chance.sample(range(CORES), chance.choice([0, 2])))
                host.set_cpus()
                for run in self.runs.values():
                    run.use_entitlement()

    def _jobs_on(self, gpu):
        while self._is_busy():
            jobid = f"{gpu.uuid}-{next(self._order)}"
            yield from gpus.GpuRun(self, jobid, gpu, is_idle=self.chance.random() < 0.3).life()
            yield self.chance.uniform(0.1, 10)

    def _repeat_a_registration(self):
        """A run that has just changed is not judged by this poll, whatever work the poll shows."""
        for run in self.runs.values():
            if isinstance(run, gpus.GpuRun) and not run.is_idle and self.chance.random() < 0.1:
                self.count["registrations during a poll"] += 1
                run.register()
                self.agent.registrar.drain()

    def _gpu_driver(self):
        devices, chance = self.devices, self.chance
        while self._is_busy():
            yield chance.uniform(5, 80)
            self._disturb("GPU faults")
            owner, fault = chance.choice(
                [(devices, "hangs"), (chance.choice(devices.gpus), "is_lost")]
            )
            setattr(owner, fault, True)
            self._has_gpu_fault = True
            yield chance.uniform(1, 30)
            setattr(owner, fault, False)
            self._has_gpu_fault = False
            self._disturb("GPU repairs")

    def _agents_life(self):
        chance = self.chance
        while self._is_busy() or not self.agent:
            if not self.agent:
                yield from self._start_agent(may_crash=self._is_busy())
            yield chance.uniform(0, chance.choice([3, 20, 80]))
            if not self.agent or not self._is_busy():
                continue
            fault = chance.choice(["stall", "stall", "crash", "crash at a write", "stop"])
            if fault == "stall":
                yield from self._stall()
            elif fault == "crash at a write":
                self.host.writes_until_crash = chance.randrange(12)
                yield 5
                self.host.writes_until_crash = None
            elif fault == "crash":
                self._crash()
            else:
                self._disturb("stops")
                self.agent.stop()
                self._end_agent()
                self._check_no_cap_is_left()
            if not self.agent:
                yield from self._downtime()

    def _start_agent(self, may_crash):
        host, chance = self.host, self.chance
        self._disturb("starts")
        self.agent = Agent(host, self.config, self._on_verdict)
        host.writes_until_crash = (
            chance.randrange(6) if may_crash and chance.random() < 0.2 else None
        )
        self._in_agent(self.agent.begin_first_scan)
        self.is_stalled = True  # its sampler runs, but its main thread is still scanning
        yield chance.choice([0, 0.5, 5])
        self.is_stalled = False
        if self.agent:
            self._in_agent(self.agent.end_first_scan)
        if self._time_before_first_sight is None and (self.agent or host.ledger.unattributed):
            self._note_first_sight()
        if self.agent and self.devices:
            self._in_agent(self.devices.attach, self.agent.tracker, self.agent.errors)
        host.writes_until_crash = None
        self._disturbed_at = self.loop.now()

    def _note_first_sight(self):
        """Counting begins with the first commit. Some runs that ended before it have a record."""
        given = sum(job.cput for job in self._records())
        self._time_before_first_sight = self.host.removed_cput - given

    def _stall(self):
        self._disturb("stalls")
        self.agent.pause()
        self.is_stalled = True
        length = self.chance.choice([0.5, 2, 6, 12, 12, 30])
        if length > SHORTEST_CHANGE and self.chance.random() < 0.5:
            yield from self._lend_cpus()
            length -= SHORTEST_CHANGE
        yield length
        self.is_stalled = False
        self._disturb("wake-ups")
        self.agent.resume()

    def _lend_cpus(self) -> Iterator[float]:
        """Jobs grow and shrink again, so a stalled agent wakes to the figures that it last saw."""
        self.count["loans of CPUs"] += 1
        own = {run: run.ncpus for run in self.runs.values() if run.is_registered and not run.guilty}
        for run in own:
            run.resize(CORES)
        yield SHORTEST_CHANGE
        for run, ncpus in own.items():
            run.resize(ncpus)

    def _crash(self):
        self._disturb("crashes")
        self._end_agent()
        if self.chance.random() < 0.15:
            self._lose_state()
        if self.chance.random() < 0.5:  # as `cputally unthrottle` does, under systemd
            for cgroup in self.host.cgroups:
                intent = self.host.journal.intents.get(cgroup.inode)
                if cap := cgroup.abandoned_cap() or (intent and intent.cap):
                    restore_quota(cgroup, cap)
            self._check_no_cap_is_left()

    def _end_agent(self):
        for cgroup, run in self.runs.items():
            intent = self.host.journal.intents.get(cgroup.inode)
            if not (intent and intent.kill and intent.kill.sigterm_sent):
                continue
            if run.sigterm_sent_under == self._terms_of_a_kill():
                self.count["interrupted kills"] += 1
                run.sigterm_saved_under = run.sigterm_sent_under
        self.agent, self.host.writes_until_crash = None, None
        self.loop.forget_timers()
        for cgroup in self.host.cgroups:
            cgroup.probe = None
        self._register_the_late()

    def _lose_state(self):
        self._disturb("losses of state")
        self.host.lose_state()
        self._time_before_first_sight = None

    def _register_the_late(self):
        """The next agent may not know of an earlier run, nor so whose a stale file is."""
        for run in self.runs.values():
            if run.earlier and not run.is_registered and run.cgroup.populated:
                run.register()

    def _downtime(self):
        yield self.chance.choice([0.1, 2, 20])

    # What must hold

    def _on_verdict(self, live, violation):
        self.tell(f"{live.label}: {violation.action}: {violation.arithmetic}")
        run = self.runs[live.cgroup]
        is_guilty = run.is_idle if violation.rule == "gpuidle" else run.guilty
        assert is_guilty, f"innocent job {run.jobid} got a verdict: {violation.arithmetic}"
        assert not run.is_exempt, f"exempt job {run.jobid} got a verdict"
        if violation.action == "kill" and run.guilty and self.chance.random() < 0.3:
            self._spawn(run.suspended_during_its_kill())
        if violation.rule == "gpuidle":
            self._check_notice(run, violation)
        else:
            self._check_judged_since_resumption(run, violation)
        run.has_verdict = True
        self.count["verdicts"] += 1

    def _check_notice(self, run, violation):
        if violation.limit == gpus.WARN_AFTER:
            run.warned_at = self.loop.now()
        else:
            notice = round(self.loop.now() - run.warned_at, 6)
            assert gpus.KILL_AFTER <= notice < math.inf, f"job {run.jobid} had {notice} s of notice"

    def _check_judged_since_resumption(self, run, violation):
        seconds, smoothing = self.loop.now() - run.resumed_at, self.config.enforce.smoothing
        if violation.rule == "cpuaverage":
            assert seconds > TRIAL_PERIOD, f"job {run.jobid} got no new trial period"
        elif violation.rule == "cpuburst":
            # A new moving average starts at the job's threads, and can rise only this fast.
            weight = smoothing.delta_weightup * seconds / smoothing.max_check_poll
            highest = run.threads + (run.cgroup.load - run.threads) * weight + 1e-6
            assert violation.measured <= highest, f"job {run.jobid} kept its moving average"

    def _check_action(self, cgroup, action):
        run = self.runs[cgroup]
        self.tell(f"job {run.jobid}: {action}")
        assert action != "cap" or not cgroup.admins_quota, f"job {run.jobid}'s cpu.max was loosened"
        self.count[f"{action}s"] += 1
        assert self._is_due(run, "throttle" if action == "cap" else "kill"), (
            f"job {run.jobid} got a {action} that the config does not call for"
        )
        if action == "SIGTERM":
            assert not cgroup.frozen, f"suspended job {run.jobid} got a SIGTERM"
            run.sigterm_sent_under = self._terms_of_a_kill()
            is_repeated = run.sigterm_sent_under == run.sigterm_saved_under
            assert not is_repeated, f"the kill of job {run.jobid} was begun again"

    def _terms_of_a_kill(self):
        """An admin's change may call a kill off, and an agent with no journal forgets it."""
        return self._admins_changes, self.host.journal

    def _is_due(self, run, action):
        enforce = self.config.enforce
        if enforce.mode != "on" or run.is_exempt:
            return False
        is_over = run.guilty and enforce.delta_cpufactor != LENIENT
        is_over = is_over or (run.is_idle and run.has_verdict and action == "kill")
        return (is_over and enforce.action == action) or (action == "throttle" and enforce.confine)

    def _check_verdicts_and_caps(self):
        if not self.agent or self.is_stalled:
            return
        now, enforce = self.loop.now(), self.config.enforce
        if now - self._disturbed_at < TIME_TO_LIFT:
            return
        for cgroup, run in self.runs.items():
            if cgroup.admins_quota or run.is_exempt:
                assert cgroup.quota == cgroup.admins_quota, f"job {run.jobid}'s cpu.max was changed"
                continue
            if cgroup.quota:
                assert self._is_due(run, "throttle"), f"job {run.jobid}'s cap outlived its reason"
            if run.is_idle and cgroup.populated and enforce.mode != "off":
                self._check_idle_gpu(run)
            if not (run.guilty and cgroup.populated):
                continue
            assert cgroup.quota in (None, quota_for(run.threads)), f"job {run.jobid}'s cap is stale"
            is_judged = enforce.mode != "off" and enforce.delta_cpufactor != LENIENT
            if is_judged and now - max(self._disturbed_at, run.steady_since) > TIME_TO_JUDGE:
                self.count["checks of a guilty job"] += 1
                is_held = cgroup.quota if enforce.mode == "on" else run.has_verdict
                assert is_held, f"guilty job {run.jobid} got away with it"

    def _check_idle_gpu(self, run):
        """Another job's number may be read as this GPU, which then counts as shared."""
        others = (each for each in self.runs.values() if isinstance(each, gpus.GpuRun))
        if self._has_gpu_fault or any(each.name.isdecimal() for each in others):
            run.steady_since = self.loop.now()
        elif self.loop.now() - max(self._disturbed_at, run.steady_since) > TIME_TO_JUDGE:
            self.count["checks of an idle GPU"] += 1
            assert run.has_verdict, f"job {run.jobid} got away with an idle GPU"

    def _check_no_cap_is_left(self):
        left = [each for each in self.host.cgroups if each.quota != each.admins_quota]
        assert not left, "a cap outlived the agent"

    def _records(self):
        return list(map(Record.model_validate_json, self.host.ledger.records.values()))

    def _check_totals(self):
        self._let_agent_run(self.loop.now() + 30)
        records = self._records()
        assert not self.host.ledger.checkpoints, "a run was never closed"
        assert not self.host.journal.intents, "an intent outlived its run"
        assert len({(job.jobid, job.run) for job in records}) == len(records), "a run is doubled"
        for job in records:
            lifetime = job.walltime + job.suspended
            assert abs(job.end - job.start - lifetime) < 1e-3, "the date moved a duration"
        accounted = sum(job.cput for job in records) + self.agent.totals.unattributed["pbs"]
        used = self.host.cput() - self._time_before_first_sight
        assert abs(accounted - used) < 1e-3, f"{accounted} s are accounted for, of {used} s"
        self.count["records"] += len(records)
