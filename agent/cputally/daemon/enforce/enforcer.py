"""Decides what should happen to each run. It returns decisions, and never acts or changes a run.

It owns what has been observed of each run for judging it. The main thread calls it, through
enforce.service. Which limits apply is in policy.job_policy, and their arithmetic in policy.rules.
"""

from dataclasses import dataclass

from cputally.config.schema import Config
from cputally.daemon.enforce.decisions import (
    ApplyVerdict,
    CancelKill,
    CheckLimitsAfter,
    Confine,
    Decision,
    Kill,
    KillState,
    RefreshFacts,
    RemoveThrottle,
    ReportProblem,
    quota_for,
)
from cputally.daemon.sampling.sampler import Read
from cputally.daemon.tracking.live import LiveRun
from cputally.model.job import Verdict
from cputally.model.machine import Machine
from cputally.model.wallclock import WallClock
from cputally.policy import rules
from cputally.policy.job_policy import NO_POLICY, CpuPolicy, JobPolicy

SHORTEST_WAIT = 0.05
RETRY_AFTER = 2.0
RESIDENT = "memory_resident_bytes"


@dataclass(slots=True)
class Observation:
    """One unbroken stretch of a job that the CPU rules judge."""

    judge: rules.CpuJudge
    clock: WallClock  # a run gets a new one each time it stops or starts
    cpus_allowed: int
    unconfirmed: Verdict | None = None  # until the job's files have been read again


@dataclass(slots=True)
class EnforcementState:
    policy: JobPolicy = NO_POLICY
    observation: Observation | None = None
    # These two hold until the CPU policy changes. Neither needs a cap of ours: the job's own
    # cpu.max may have been tight enough, or the mode may be "warn".
    throttled: bool = False
    confined: bool = False
    check_planned: bool = False  # of the hard limits


class Enforcer:
    """Judges runs. Each method's `kill` is the run's kill in progress, or None."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._states: dict[LiveRun, EnforcementState] = {}

    def forget(self, live: LiveRun) -> None:
        self._states.pop(live, None)

    def review(self, live: LiveRun, policy: JobPolicy, kill: Kill | None) -> list[Decision]:
        """Call after any change of the run, its policy or its kill."""
        decisions: list[Decision] = []
        state = self._states.get(live) or EnforcementState()
        was_replaced = live.cap and live.probe.limits().quota != live.cap.written
        if was_replaced or (live.cap and not _justifies_cap(policy.cpu, live)):
            decisions.append(RemoveThrottle())
        if kill and _is_unjustified(kill, policy, state.policy):
            decisions.append(CancelKill())

        if was_replaced or policy.cpu != state.policy.cpu:
            state.observation, state.throttled, state.confined = None, False, False
        if policy.hard != state.policy.hard:
            state.check_planned = False
        state.policy = policy
        if policy == NO_POLICY:
            self.forget(live)
            return decisions
        self._states[live] = state

        if policy.hard and not state.check_planned:
            state.check_planned = True
            decisions.append(CheckLimitsAfter(0))
        if policy.cpu:
            decisions += self._confine(live, state, policy.cpu)
            observation = self._observe(live, state, policy.cpu, kill)
            if observation and (verdict := observation.unconfirmed):
                observation.unconfirmed = None
                cpu = policy.cpu
                quota = quota_for(cpu.threads)
                decisions.append(ApplyVerdict(verdict, cpu.thresholds.action, cpu.acting, quota))
        return decisions

    def judge_poll(self, live: LiveRun, read: Read, kill: Kill | None) -> list[Decision]:
        """Judges by the CPU rules. The run must have been reviewed since its last change."""
        state = self._states.get(live)
        if not state or not (cpu := state.policy.cpu):
            return []
        decisions = self._confine(live, state, cpu)
        observation = self._observe(live, state, cpu, kill)
        if observation and (verdict := observation.judge.poll(read.before, read.after, read.cput)):
            observation.unconfirmed = verdict
            decisions.append(RefreshFacts())
        return decisions

    def check_limits(
        self, live: LiveRun, kill: Kill | None, config: Config, now: float
    ) -> list[Decision]:
        """Judges by the hard limits. The run must have been reviewed since its last change."""
        state = self._states.get(live)
        if not state or not (limits := state.policy.hard):
            return []
        # A warning does not suspend limits that act in any mode, as those of `cputally run` do.
        is_being_killed = kill and not (kill.state is KillState.WARNED and limits.acting)
        # A job that cannot be judged now is checked again after its next change.
        state.check_planned = live.run.clock.running and bool(live.payloads) and not is_being_killed
        if not state.check_planned:
            return []
        decisions: list[Decision] = []
        slow_interval = config.sampling.slow_interval
        wait, verdict = min(slow_interval, config.enforce.smoothing.max_check_poll), None
        if limits.mem and RESIDENT in live.probe.reading().figures:
            verdict = _judge_memory(live, limits.mem, sample_is_fresh=wait >= slow_interval)
        elif limits.mem:
            reason = "the memory controller is not enabled for this cgroup"
            decisions.append(
                ReportProblem(f"{live.label}: its mem limit cannot be enforced: {reason}")
            )
        if limits.cput and not verdict and (read := live.probe.read()):
            verdict = rules.judge_time("cput", read.cput, limits.cput)
            wait = min(wait, (limits.cput - read.cput) / max(len(self._machine.core_of), 1))
        if limits.walltime and not verdict:
            seen = live.run.clock.walltime(now) - live.run.unwatched
            verdict = rules.judge_time("walltime", seen, limits.walltime)
            wait = min(wait, limits.walltime - seen)
        if verdict:
            # The next check tries again if the kill proves impossible.
            decisions.append(ApplyVerdict(verdict, "kill", limits.acting))
        return [*decisions, CheckLimitsAfter(RETRY_AFTER if verdict else max(wait, SHORTEST_WAIT))]

    def note_done(self, live: LiveRun, decision: ApplyVerdict | Confine) -> None:
        """Records that a decision was carried out, so that it is not made again."""
        state = self._states[live]
        if isinstance(decision, Confine):
            state.confined = True
        elif decision.action == "throttle":
            state.throttled = True

    def _confine(self, live: LiveRun, state: EnforcementState, cpu: CpuPolicy) -> list[Decision]:
        is_due = cpu.acting and cpu.confine and not state.confined
        return [Confine(quota_for(cpu.threads))] if is_due else []

    def _observe(
        self, live: LiveRun, state: EnforcementState, cpu: CpuPolicy, kill: Kill | None
    ) -> Observation | None:
        """Returns the observation if it goes on unbroken. Otherwise starts a new one, if due."""
        clock, current = live.run.clock, state.observation
        allowed = len(live.limits.effective_cpuset) or len(self._machine.core_of)
        is_judged = cpu.judged and clock.running and not (kill or live.cap or state.throttled)
        if is_judged and current and current.clock is clock and allowed <= current.cpus_allowed:
            return current
        state.observation = None
        if is_judged and (read := live.probe.read()):
            lag = self._machine.tick * allowed
            judge = rules.CpuJudge(
                cpu.thresholds, cpu.smoothing, cpu.threads, lag, read.before, read.cput
            )
            state.observation = Observation(judge, clock, allowed)
        return None


def _justifies_cap(cpu: CpuPolicy | None, live: LiveRun) -> bool:
    return bool(cpu and cpu.allows_cap and live.cap and live.cap.written == quota_for(cpu.threads))


def _is_unjustified(kill: Kill, policy: JobPolicy, earlier_policy: JobPolicy) -> bool:
    if kill.state is KillState.WARNED:  # under a new policy the job is judged afresh
        return policy != earlier_policy
    limit = policy.killing_limit(kill.rule)
    return limit is None or limit > kill.limit


def _judge_memory(live: LiveRun, limit: int, sample_is_fresh: bool) -> Verdict | None:
    """The sampler's latest figure can clear a job, but only a fresh read can condemn it."""
    if sample_is_fresh and live.probe.reading().figures.get(RESIDENT, 0) <= limit:
        return None
    if not live.probe.read(slow_files=True):
        return None
    return rules.judge_memory(int(live.probe.reading().figures.get(RESIDENT, 0)), limit)
