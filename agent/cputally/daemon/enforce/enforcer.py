"""Decides what should happen to each run. It returns decisions, and never acts or changes a run.

It owns what has been observed of each run for judging it. The main thread calls it, through
enforce.service. Which limits apply is in policy.job_policy, and their arithmetic in policy.rules.

A signal or a cap takes two steps. The first returns RefreshFacts. Only a review with `fresh` set
returns the action, and only if nothing that it rested on has changed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cputally.config.schema import Config
from cputally.daemon.enforce.decisions import (
    Actions,
    ApplyVerdict,
    CancelKill,
    CheckLimitsAfter,
    Decision,
    Kill,
    KillState,
    Offence,
    RefreshFacts,
    RemoveThrottle,
    ReportProblem,
    Throttle,
    quota_for,
)
from cputally.daemon.sampling.sampler import Read
from cputally.daemon.tracking.live import GpuActivity, LiveRun
from cputally.host.cgroup import Cap
from cputally.model.machine import Machine
from cputally.model.reading import Limits
from cputally.model.run import Verdict
from cputally.model.wallclock import WallClock
from cputally.policy import rules
from cputally.policy.job_policy import NO_POLICY, CpuPolicy, GpuPolicy, JobPolicy
from cputally.util.units import format_span

SHORTEST_WAIT = 0.05
RETRY_AFTER = 2.0
RESIDENT = "memory_resident_bytes"


class Circumstances(NamedTuple):
    """What a job's use is judged under. If any of it changes, what came before does not count."""

    clock: WallClock  # changes each time the job stops or starts
    unwatched: float  # grows with each stall of the agent, in which anything may have changed
    limits: Limits
    machine: Machine


@dataclass(slots=True)
class EnforcementState:
    policy: JobPolicy = NO_POLICY
    circumstances: Circumstances | None = None
    judge: rules.CpuJudge | None = None
    unconfirmed: ApplyVerdict | None = None  # until the facts have been refreshed
    # These two hold until the CPU policy changes. Neither needs a cap of ours: the job's own
    # cpu.max may have been tight enough, or the mode may be "warn".
    throttled: bool = False
    confined: bool = False
    check_planned: bool = False  # of the hard limits
    gpus_idle: GpuActivity | None = None  # the unbroken stretch, up to the latest poll
    gpus_warned_at: float | None = None  # in that stretch


class Enforcer:
    """Judges runs. Each method's `actions` is what is in force on the run."""

    def __init__(self, machine: Callable[[], Machine]) -> None:
        self._machine = machine
        self._states: dict[LiveRun, EnforcementState] = {}

    def forget(self, live: LiveRun) -> None:
        self._states.pop(live, None)

    def review(
        self, live: LiveRun, policy: JobPolicy, actions: Actions, fresh: bool = False
    ) -> list[Decision]:
        """Call after any change of the run, its policy or its actions."""
        decisions: list[Decision] = []
        state = self._states.get(live) or EnforcementState()
        cap = actions.cap or actions.lifted_cap
        was_replaced = actions.cap and live.probe.limits().quota != actions.cap.written
        if was_replaced or (cap and not _justifies(policy.cpu, cap, actions.offence)):
            decisions.append(RemoveThrottle())
        if actions.kill and _is_unjustified(actions.kill, policy, state.policy):
            decisions.append(CancelKill())

        if was_replaced or policy.cpu != state.policy.cpu:
            state.judge, state.throttled, state.confined = None, False, False
        if policy != state.policy:
            if policy.gpu != state.policy.gpu:
                state.gpus_idle = None
            state.policy, state.unconfirmed, state.check_planned = policy, None, False
        if policy == NO_POLICY:
            self.forget(live)
            return decisions
        self._states[live] = state
        self._observe(live, state, actions)
        # A new cap waits for the review that follows the removal of the old one.
        throttle = None if RemoveThrottle() in decisions else _due_throttle(state, actions)
        if policy.hard and not state.check_planned:
            state.check_planned = True
            decisions.append(CheckLimitsAfter(0))
        if due := state.unconfirmed or throttle:
            decisions.append(due if fresh else RefreshFacts())
            if fresh:
                state.unconfirmed = None
        return decisions

    def judge_poll(self, live: LiveRun, read: Read, actions: Actions) -> bool:
        """Judges by the CPU rules, and returns whether a review would now decide something.

        The run must have been reviewed since its last change.
        """
        state = self._states.get(live)
        if not state or not (cpu := state.policy.cpu):
            return False
        judge = self._observe(live, state, actions)
        if judge and (verdict := judge.poll(read.before, read.after, read.cput)):
            quota = quota_for(cpu.threads)
            state.unconfirmed = ApplyVerdict(verdict, cpu.thresholds.action, cpu.acting, quota)
        return bool(state.unconfirmed or _due_throttle(state, actions))

    def judge_gpus(self, live: LiveRun, latest: GpuActivity, actions: Actions) -> bool:
        """Judges by the idle-GPU rule, and returns whether a review would now decide something.

        The run must have been reviewed since its last change.
        """
        state = self._states.get(live)
        if not state or not (policy := state.policy.gpu):
            return False
        self._observe(live, state, actions)
        earlier, state.gpus_idle = state.gpus_idle, None
        if not latest.is_idle or actions.kill or not live.payloads:
            return False
        if not earlier or earlier.until != latest.since:
            # The stretch starts at this poll, since the one before may be older than the policy.
            state.gpus_idle, state.gpus_warned_at = latest._replace(since=latest.until), None
            return False
        state.gpus_idle = latest._replace(since=earlier.since)
        state.unconfirmed = state.unconfirmed or _judge_idle_gpus(policy, state)
        return bool(state.unconfirmed)

    def check_limits(
        self, live: LiveRun, actions: Actions, config: Config, now: float
    ) -> list[Decision]:
        """Judges by the hard limits. The run must have been reviewed since its last change."""
        state = self._states.get(live)
        if not state or not (limits := state.policy.hard):
            return []
        # A warning does not suspend limits that act in any mode, as those of `cputally run` do.
        kill = actions.kill
        is_being_killed = kill and not (kill.state is KillState.WARNED and limits.acting)
        # A job that cannot be judged now is checked again after its next change.
        state.check_planned = live.run.clock.running and bool(live.payloads) and not is_being_killed
        if not state.check_planned:
            return []
        self._observe(live, state, actions)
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
            wait = min(wait, (limits.cput - read.cput) / max(len(self._machine().core_of), 1))
        if limits.walltime and not verdict:
            seen = live.run.clock.walltime(now) - live.run.unwatched
            verdict = rules.judge_time("walltime", seen, limits.walltime)
            wait = min(wait, limits.walltime - seen)
        if not verdict:
            return [*decisions, CheckLimitsAfter(max(wait, SHORTEST_WAIT))]
        state.unconfirmed = ApplyVerdict(verdict, "kill", limits.acting)
        # The next check tries again if the kill proves impossible.
        return [*decisions, CheckLimitsAfter(RETRY_AFTER), RefreshFacts()]

    def check_limits_soon(self) -> None:
        """Has the next review of each run plan its check anew, as after a reload."""
        for state in self._states.values():
            state.check_planned = False

    def note_done(self, live: LiveRun, decision: ApplyVerdict | Throttle) -> None:
        """Records that a decision was carried out, so that it is not made again."""
        state = self._states[live]
        if isinstance(decision, Throttle):
            state.confined = True
        elif decision.action == "throttle":
            state.throttled = True
        elif decision.action == "warn" and state.gpus_idle:
            state.gpus_warned_at = state.gpus_idle.until

    def _observe(
        self, live: LiveRun, state: EnforcementState, actions: Actions
    ) -> rules.CpuJudge | None:
        """Returns the CPU judge if its observation is unbroken. Otherwise starts one, if due."""
        run, machine, cpu = live.run, self._machine(), state.policy.cpu
        circumstances = Circumstances(run.clock, run.unwatched, live.limits, machine)
        if circumstances != state.circumstances:
            state.circumstances, state.judge, state.unconfirmed = circumstances, None, None
            state.gpus_idle = None
        is_settled = actions.kill or actions.cap or actions.lifted_cap or state.throttled
        if not cpu or is_settled or not run.clock.running:
            state.judge = None
        elif state.judge:
            return state.judge
        elif _can_exceed(cpu, live.limits) and (read := live.probe.read()):
            lag = machine.tick * (len(live.limits.effective_cpuset) or len(machine.core_of))
            state.judge = rules.CpuJudge(
                cpu.thresholds, cpu.smoothing, cpu.threads, lag, read.before, read.cput
            )
        return None


def _can_exceed(cpu: CpuPolicy, limits: Limits) -> bool:
    """A job cannot break a limit that its own cpuset or quota holds it to.

    If it seems to, the kernel or an admin let it: its only CPU went offline, say, or its cpuset was
    wider between two reads.
    """
    ceiling = min(len(limits.cpuset) or math.inf, limits.quota_cpus or math.inf)
    return any(limit < ceiling for limit in cpu.limits.values())


def _due_throttle(state: EnforcementState, actions: Actions) -> Throttle | None:
    cpu = state.policy.cpu
    if actions.lifted_cap:
        return Throttle(actions.lifted_cap.written, actions.offence)
    if cpu and cpu.acting and cpu.confine and not state.confined:
        return Throttle(quota_for(cpu.threads))
    return None


def _justifies(cpu: CpuPolicy | None, cap: Cap, offence: Offence | None) -> bool:
    if not cpu or not cpu.acting or cap.written != quota_for(cpu.threads):
        return False
    if cpu.confine:
        return True
    if not offence or cpu.thresholds.action != "throttle":
        return False
    # A capped job shows nothing of what it would use, so any rise of its limit earns a new trial.
    return cpu.limits.get(offence.rule, math.inf) <= offence.limit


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


def _judge_idle_gpus(policy: GpuPolicy, state: EnforcementState) -> ApplyVerdict | None:
    """A kill always comes a whole notice after a warning, however late that warning was."""
    assert state.gpus_idle
    count, (since, until, _) = len(policy.gpus), state.gpus_idle
    notice = policy.kill_after and policy.kill_after - policy.warn_after
    if state.gpus_warned_at is None:
        then = f"; it will be killed in {format_span(notice)}" if notice and policy.acting else ""
        verdict = rules.judge_idle_gpus(count, until - since, policy.warn_after, then)
        return ApplyVerdict(verdict, "warn", policy.acting) if verdict else None
    if not notice or not policy.kill_after or until - state.gpus_warned_at < notice:
        return None
    verdict = rules.judge_idle_gpus(count, until - since, policy.kill_after)
    return ApplyVerdict(verdict, "kill", policy.acting) if verdict else None
