"""Keeps a case for each run that a rule applies to, and turns verdicts into actions."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from cputally.daemon.enforce import actions
from cputally.daemon.enforce.executor import ActionExecutor, Impossible
from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import LiveRun, Observer, Read
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.job import ACTIONS, CPU_RULES, RULES, Action, Job, Rule, Verdict, Violation
from cputally.model.run import Run
from cputally.policy import rules
from cputally.policy.job_policy import CpuPolicy, HardPolicy, cpu_terms, hard_terms, killing_limit

log = logging.getLogger(__name__)

SHORTEST_WAIT = 0.05
RETRY_AFTER = 2.0


@dataclass(slots=True)
class EnforcementState:
    """Verdicts never depend on the mode: `warn` stops judging wherever `on` would."""

    cpu: CpuPolicy | None = None
    hard: HardPolicy | None = None
    cpus_allowed: int = 0
    judge: rules.CpuJudge | None = None
    cpu_settled: bool = False
    condemned: bool = False
    killed: bool = False
    failed: frozenset[Action] = frozenset()
    confined: bool = False
    hard_ticket: object = None  # names the timer of the next check


class Enforcer(Observer):
    def __init__(
        self,
        tracker: Tracker,
        intents: ActionJournal,
        troubles: ErrorCounter,
        tell: Callable[[LiveRun, Violation], None],
        own_limits: bool = False,
    ) -> None:
        self.counts = {(rule, action): 0 for rule in RULES for action in ACTIONS}
        self.hands = ActionExecutor(tracker, intents, troubles)
        self._tracker = tracker
        self._errors = troubles
        self._tell = tell
        self._own_limits = own_limits
        self._stopped = False
        self._cases: dict[int, EnforcementState] = {}

    def opened(self, live: LiveRun) -> None:
        self.hands.resume(live)

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        if live:
            self._cases.pop(live.token, None)
            self.hands.release(live)

    def stop(self) -> None:
        """Lifts every cap, and writes no more. A kill under way is left for the next agent."""
        self._stopped = True
        for live in self._tracker.live.values():
            self.hands.lift(live)

    def changed(self, live: LiveRun) -> None:
        if self._stopped:
            return
        cpu = hard = None
        # A job outlives the layout that found it, but is no longer enforced by it.
        in_force = self._own_limits or live.layout in self._tracker.layouts
        if in_force and live.layout.payload is not None:
            policy = self._tracker.config.enforce
            cpu, hard = cpu_terms(policy, live.run), hard_terms(policy, live.run, self._own_limits)
        if live.cap and live.probe.limits()[2] != live.cap.written:
            self.hands.lift(live)
            self._cases.pop(live.token, None)
        self._undo_what_terms_forbid(live, cpu, hard)
        if not cpu and not hard:
            self._cases.pop(live.token, None)
            return
        case = self._cases.setdefault(live.token, EnforcementState())
        if cpu != case.cpu:
            case.cpu, case.judge, case.cpu_settled, case.confined = cpu, None, False, False
            case.condemned = False
        if hard != case.hard:
            case.hard, case.hard_ticket, case.condemned = hard, None, False
        if not live.payloads and live.token not in self.hands.kills and case.killed:
            # The kill is over. If processes return, they are judged afresh.
            case.killed = case.condemned = case.cpu_settled = False
            case.judge = None
        if cpu:
            self._keep_judging(live, case, cpu)
        if hard and case.hard_ticket is None:
            self._plan_hard_check(live, case, 0)

    def _undo_what_terms_forbid(
        self, live: LiveRun, cpu: CpuPolicy | None, hard: HardPolicy | None
    ) -> None:
        if live.cap and not (
            cpu and cpu.allow_cap and live.cap.written == actions.quota_for(cpu.threads)
        ):
            self.hands.lift(live)
        if kill := self.hands.kills.get(live.token):
            limit = killing_limit(kill.rule, cpu, hard)
            if limit is None or limit > kill.limit:
                log.info(
                    "%s: its %s limit is lifted or raised, so no SIGKILL", live.label, kill.rule
                )
                self.hands.pardon(live)
                if not kill.sigterm_sent:
                    _record_pardon(live.run, kill.rule)

    def _keep_judging(self, live: LiveRun, case: EnforcementState, terms: CpuPolicy) -> None:
        if terms.acting and terms.confine and not live.cap and not case.confined:
            self._confine(live, case, terms)
        machine = self._tracker.machine
        allowed = len(live.limits.effective_cpuset) or len(machine.core_of)
        if not live.run.clock.running or allowed > case.cpus_allowed:
            case.judge = None
        if terms.judged and live.run.clock.running and not case.judge and (read := live.read_now()):
            case.cpus_allowed = allowed
            case.judge = rules.CpuJudge(
                terms.thresholds,
                terms.smoothing,
                terms.threads,
                machine.tick * allowed,
                read.before,
                read.cput,
            )

    def _confine(self, live: LiveRun, case: EnforcementState, terms: CpuPolicy) -> None:
        try:
            self.hands.cap(live, terms.threads)
            case.confined = True
        except Impossible as reason:
            self._errors.report("enforcement", f"{live.label}: cannot confine it: {reason}")

    def polled(self, live: LiveRun, read: Read) -> None:
        policy, run = self._tracker.config.enforce, live.run
        if policy.mode != "off" and policy.exempt.users and not (run.registration.user or run.user):
            self._errors.report(
                "enforcement",
                f"jobs of uid {run.uid} are not judged: it has no name, so it may be in "
                "enforce.exempt.users. Check the name service, or register jobs with --user",
            )
        case = self._cases.get(live.token)
        if not case or not case.cpu:
            return
        if not case.judge or (case.cpu.confine and not case.confined):
            self._keep_judging(live, case, case.cpu)
        judge = case.judge
        if not judge or case.cpu_settled or live.cap or self._is_condemned(live, case):
            return
        if verdict := judge.poll(*read):
            # The cpuset may have changed since it was last read.
            live.read_now(slow_files=True)
            self._tracker.handle_notices()
            if self._cases.get(live.token) is case and case.judge is judge:
                terms = case.cpu
                self._carry_out(live, case, verdict, terms.acting, terms.thresholds.action)

    def _is_condemned(self, live: LiveRun, case: EnforcementState) -> bool:
        return case.condemned or live.token in self.hands.kills

    def _plan_hard_check(self, live: LiveRun, case: EnforcementState, wait: float) -> None:
        case.hard_ticket = ticket = object()
        slack = 0.25 if wait > 2 else 0
        self._tracker.loop.after(wait, self._check_hard_limits, live.token, ticket, slack=slack)

    def _check_hard_limits(self, token: int, ticket: object) -> None:
        live, case = self._tracker.live.get(token), self._cases.get(token)
        if not live or not case or not case.hard or case.hard_ticket is not ticket:
            return
        self._tracker.allow_for_stall()
        terms, case.hard_ticket = case.hard, None
        if not live.run.clock.running or not live.payloads or self._is_condemned(live, case):
            return
        config, machine = self._tracker.config, self._tracker.machine
        wait = min(config.sampling.slow_interval, config.enforce.smoothing.max_check_poll)
        verdict = self._judge_memory(live, terms.mem, wait) if terms.mem else None
        if terms.cput and not verdict and (read := live.read_now()):
            verdict = rules.judge_time("cput", read.cput, terms.cput)
            wait = min(wait, (terms.cput - read.cput) / max(len(machine.core_of), 1))
        if terms.walltime and not verdict:
            seen = live.run.clock.walltime(time.monotonic()) - live.run.unwatched
            verdict = rules.judge_time("walltime", seen, terms.walltime)
            wait = min(wait, terms.walltime - seen)
        if verdict:
            self._carry_out(live, case, verdict, terms.acting, "kill")
        if not case.condemned:
            self._plan_hard_check(live, case, RETRY_AFTER if verdict else max(wait, SHORTEST_WAIT))

    def _judge_memory(self, live: LiveRun, limit: int, period: float) -> Verdict | None:
        resident = live.reading().resident
        if resident is None:
            self._errors.report(
                "enforcement",
                f"{live.label}: its mem limit cannot be enforced: the memory controller is not "
                "enabled for this cgroup",
            )
            return None
        # The sampler's figure will do while it is fresh enough and within the limit.
        if resident > limit or period < self._tracker.config.sampling.slow_interval:
            resident = live.reading().resident if live.read_now(slow_files=True) else None
        return rules.judge_memory(resident, limit) if resident else None

    def _carry_out(
        self, live: LiveRun, case: EnforcementState, verdict: Verdict, acting: bool, meant: Action
    ) -> None:
        action, detail = meant, None
        try:
            if not acting:
                action, detail = "warn", f'mode "on" would {meant} it'
            elif meant == "kill":
                detail = self.hands.kill(live, verdict, self._notice(live, verdict))
                case.killed = True
            elif case.cpu:
                detail = self.hands.cap(live, case.cpu.threads)
        except Impossible as reason:
            action, detail = "impossible", f"cannot {meant} it: {reason}"
        else:
            case.condemned = meant == "kill"
            case.cpu_settled |= verdict.rule in CPU_RULES
        # What was impossible is tried again, for as long as the job is over its limit.
        is_retry = action == "impossible" and meant in case.failed
        case.failed |= {meant} if action == "impossible" else set()
        run = live.run
        if is_retry or run.has_violation(verdict.rule, action):
            if action in ("throttle", "kill"):
                log.info("%s: %s", live.label, detail)
            return
        violation = Violation(
            **verdict.model_dump(),
            action=action,
            detail=detail,
            elapsed_seconds=round(time.monotonic() - run.clock.started, 3),
        )
        run.violations += (violation,)
        self.counts[verdict.rule, action] += 1
        self._tell(live, violation)
        self._tracker.announce(live)

    def _notice(self, live: LiveRun, verdict: Verdict) -> float:
        """How long SIGTERM may wait for the verdict command, which cannot tell an ended job."""
        policy = self._tracker.config.enforce
        was_told = live.run.has_violation(verdict.rule, "kill")
        if self._own_limits or not policy.verdict_command or was_told:
            return 0
        return min(policy.verdict_timeout, policy.kill_delay)


def _record_pardon(run: Run, rule: Rule) -> None:
    """A job that got no signal was only warned, and a later kill is news."""
    kills = [each for each in run.violations if (each.rule, each.action) == (rule, "kill")]
    run.violations = tuple(each for each in run.violations if each not in kills)
    if kills and not run.has_violation(rule, "warn"):
        spared = {"action": "warn", "detail": "its kill was called off before any signal"}
        run.violations += (kills[0].model_copy(update=spared),)
