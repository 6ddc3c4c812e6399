"""The model scheduler: each job's life, as a generator of the pauses between its events."""

import math

from cputally.daemon.enforce.decisions import quota_for
from cputally.model.registration import Registration
from tests.simulation.seeded.host import CORES, Cgroup

# The agent cannot see a change that is undone within one of its periods. docs/enforcement.md says
# so, and nothing that it has to poll for is undone sooner than this.
SHORTEST_CHANGE = 4.0
WALLTIME_MARGIN = 3.0
EXEMPT = "exempt"  # a user


class Run:
    """An innocent run uses all that it is entitled to. A guilty one uses three times that."""

    is_idle = False  # see GpuRun

    def __init__(self, scenario, jobid, guilty=False, earlier=None):
        self.scenario, self.host, self.chance = scenario, scenario.host, scenario.chance
        self.jobid, self.guilty, self.earlier = jobid, guilty, earlier
        self.ncpus = self.chance.choice([1, 1, 2] if guilty else [1, 1, 2, 4])
        self.mem = self.chance.choice([None, 100])
        self.walltime = None
        self.is_registered = False
        self.is_exempt = guilty and scenario.has_exempt_user and self.chance.random() < 0.4
        self.has_verdict = False
        self.cgroup = None
        self.steady_since = 0.0
        self.resumed_at = self.warned_at = -math.inf
        self.sigterm_sent_under = self.sigterm_saved_under = None  # see Scenario._terms_of_a_kill

    def registration(self):
        limits = {"ncpus": self.ncpus, "mem": self.mem, "walltime": self.walltime}
        return Registration(self.jobid, enforce_time=True, **limits)

    def register(self):
        self.is_registered = True
        self.host.registry.register(self.registration())
        self.scenario.tell(f"job {self.jobid} is registered: {self.ncpus} CPUs, mem {self.mem}")
        if agent := self.scenario.agent:
            agent.registration_written()
        self.use_entitlement()

    def resize(self, ncpus: int) -> None:
        if self.cgroup.populated:
            self.ncpus = ncpus
            self.register()

    @property
    def threads(self):
        per_ncpu = self.host.machine.threads_per_core if self.scenario.ncpus_are_cores else 1
        return self.ncpus * per_ncpu

    def use_entitlement(self):
        if not (cgroup := self.cgroup) or cgroup.removed:
            return
        if cgroup.cpuset:  # it has many threads, and the kernel alone holds it
            load = len(cgroup.effective_cpuset)
        else:
            load = self.threads if self.is_registered else CORES
        load = min(load * (3 if self.guilty else 1), len(self.host.machine.core_of))
        cgroup.change(load=load, resident=(self.is_registered and self.mem) or 1000)

    def life(self):
        chance, scenario = self.chance, self.scenario
        stretches = [chance.uniform(SHORTEST_CHANGE, 9) for _ in range(chance.randint(1, 3))]
        has_walltime = not self.guilty and chance.random() < 0.3
        self.walltime = stretches[0] + WALLTIME_MARGIN if has_walltime else None
        if not self.guilty and (chance.random() < 0.6 or not scenario.knew(self.earlier)):
            self.register()  # by the prolog
            yield chance.choice([0.01, 1])
        if self.earlier and not self.earlier.cgroup.removed:
            self.earlier.remove()
            yield 0.001
        if not self.is_registered and not scenario.knew(self.earlier):
            self.register()
        self._start()
        if self.guilty or (not self.is_registered and chance.random() < 0.5):
            yield chance.choice([0.01, 1])
            self.register()
        if self.guilty:
            if chance.random() < 0.3:
                yield chance.uniform(0, 4)
                yield from self._suspend(chance.choice([0, SHORTEST_CHANGE]))
            stretches = [chance.uniform(20, 90)]
        for number, stretch in enumerate(stretches):
            if self.walltime and number:
                self.walltime += stretch
                self.register()
            if number:
                yield from self._change()
            yield stretch
        self.cgroup.change(populated=False)
        scenario.tell(f"job {self.jobid} ends")
        yield chance.choice([0.001, 0.01, 2])
        if not self.guilty and chance.random() < 0.3:
            scenario.count["requeues"] += 1
            scenario.start_run(Run(scenario, self.jobid, earlier=self))
        else:
            self.remove()

    def _start(self):
        scenario = self.scenario
        cgroup = self.cgroup = Cgroup(self.host, self.jobid, next(scenario.inodes))
        if not self.guilty and self.chance.random() < 0.3:
            cgroup.cpuset = self._some_cpus(self.ncpus)
        if self.is_exempt:
            scenario.count["exempt jobs"] += 1
            cgroup.owner = EXEMPT
        elif not (self.guilty or self.is_idle) and self.chance.random() < 0.1:
            scenario.count["admins' own quotas"] += 1
            cgroup.quota = cgroup.admins_quota = quota_for(0.5)
        cgroup.ignores = self.chance.choice([set(), {"SIGTERM"}])
        cgroup.populated, self.steady_since = True, self.host.loop.now()
        self.use_entitlement()
        self.host.cgroups.append(cgroup)
        scenario.runs[cgroup] = self
        scenario.count["guilty jobs" if self.guilty else "innocent jobs"] += 1
        scenario.tell(f"job {self.jobid} starts in cgroup {cgroup.inode}: {cgroup.load} CPUs")
        if scenario.agent:
            scenario.agent.cgroup_made(cgroup)

    def remove(self):
        cgroup = self.cgroup
        cgroup.change(populated=False, removed=True, removed_at=self.host.loop.now())
        self.host.cgroups.remove(cgroup)
        self.host.removed_cput += cgroup.counter
        del self.scenario.runs[cgroup]
        self.scenario.tell(f"cgroup {cgroup.inode} of job {self.jobid} is removed")
        if self.scenario.agent:
            self.scenario.agent.cgroup_removed()

    def _some_cpus(self, count):
        return frozenset(self.chance.sample(range(CORES), count))

    def _suspend(self, seconds):
        """With 0, the agent's main thread hears of the freeze and the thaw together."""
        scenario, loop = self.scenario, self.host.loop
        scenario.tell(f"job {self.jobid} is suspended")
        self.cgroup.change(frozen=True)
        if seconds:
            yield seconds
        else:
            loop.time += 0.001
        scenario.tell(f"job {self.jobid} is resumed")
        self.cgroup.change(frozen=False)
        self.steady_since = loop.now()
        if not scenario.is_stalled:  # a stopped agent cannot see a short suspension
            self.resumed_at = loop.now()

    def suspended_during_its_kill(self):
        if self.cgroup.populated and not self.cgroup.frozen:
            self.scenario.count["suspensions during a kill"] += 1
            yield from self._suspend(SHORTEST_CHANGE)

    def _change(self):
        chance, cgroup, scenario = self.chance, self.cgroup, self.scenario
        kind = chance.choice(["registrations", "registrations", "suspensions", "cpuset changes"])
        scenario.count[kind] += 1
        if kind == "registrations":
            self.ncpus, self.mem = chance.choice([1, 2, 4]), self.mem and chance.choice([50, 400])
            self.register()
        elif kind == "suspensions":
            yield from self._suspend(chance.uniform(SHORTEST_CHANGE, 15))
        else:
            cgroup.change(cpuset=self._some_cpus(chance.choice([1, 4, CORES])))
            scenario.tell(f"job {self.jobid} gets the cpuset {sorted(cgroup.cpuset)}")
            self.use_entitlement()
