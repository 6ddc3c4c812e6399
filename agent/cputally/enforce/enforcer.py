"""Keeps a case for each run that a rule applies to, and turns verdicts into actions."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from cputally.enforce import actions, rules
from cputally.enforce.hands import Hands, Impossible
from cputally.enforce.intents import Intents
from cputally.enforce.terms import CpuTerms, HardTerms, cpu_terms, hard_terms
from cputally.model.job import ACTIONS, CPU_RULES, RULES, Action, Job, Verdict, Violation
from cputally.tracking.live import LiveRun, Observer, Read
from cputally.tracking.tracker import Tracker
from cputally.tracking.troubles import Troubles

log = logging.getLogger(__name__)

SHORTEST_WAIT = 0.05


@dataclass(slots=True)
class Case:
    """Verdicts never depend on the mode: `warn` stops judging wherever `on` would."""

    cpu: CpuTerms | None = None
    hard: HardTerms | None = None
    cpus_allowed: int = 0
    judge: rules.CpuJudge | None = None
    cpu_settled: bool = False
    condemned: bool = False
    killed: bool = False
    confined: bool = False
    hard_ticket: object = None  # names the timer of the next check


class Enforcer(Observer):
    def __init__(
        self,
        tracker: Tracker,
        intents: Intents,
        troubles: Troubles,
        tell: Callable[[LiveRun, Violation], None],
        own_limits: bool = False,
    ) -> None:
        self.counts = {(rule, action): 0 for rule in RULES for action in ACTIONS}
        self.hands = Hands(tracker, intents, troubles)
        self._tracker = tracker
        self._troubles = troubles
        self._tell = tell
        self._own_limits = own_limits
        self._stopped = False
        self._cases: dict[int, Case] = {}

    def opened(self, live: LiveRun) -> None:
        self.hands.take_up(live)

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
        if live.layout.payload is not None:
            policy = self._tracker.config.enforce
            cpu, hard = cpu_terms(policy, live.run), hard_terms(policy, live.run, self._own_limits)
        self._undo_what_terms_forbid(live, cpu, hard)
        if not cpu and not hard:
            self._cases.pop(live.token, None)
            return
        case = self._cases.setdefault(live.token, Case())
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
        self, live: LiveRun, cpu: CpuTerms | None, hard: HardTerms | None
    ) -> None:
        if live.cap and not (
            cpu and cpu.allow_cap and live.cap.written == actions.quota_for(cpu.threads)
        ):
            self.hands.lift(live)
        if kill := self.hands.kills.get(live.token):
            if kill.rule in CPU_RULES:
                kills = cpu and cpu.acting and cpu.thresholds.action == "kill"
                stands = cpu and kills and getattr(cpu.thresholds, kill.rule)
            else:
                stands = hard and hard.acting and getattr(hard, kill.rule)
            if not stands:
                log.info("%s: the %s rule no longer holds, so no SIGKILL", live.label, kill.rule)
                self.hands.call_off_kill(live)

    def _keep_judging(self, live: LiveRun, case: Case, terms: CpuTerms) -> None:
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

    def _confine(self, live: LiveRun, case: Case, terms: CpuTerms) -> None:
        try:
            self.hands.cap(live, terms.threads)
            case.confined = True
        except Impossible as reason:
            self._troubles.report("enforcement", f"{live.label}: cannot confine it: {reason}")

    def polled(self, live: LiveRun, read: Read) -> None:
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
                case.cpu_settled = True
                self._carry_out(live, case, verdict, case.cpu.acting, case.cpu.thresholds.action)

    def _is_condemned(self, live: LiveRun, case: Case) -> bool:
        return case.condemned or live.token in self.hands.kills

    def _plan_hard_check(self, live: LiveRun, case: Case, wait: float) -> None:
        case.hard_ticket = ticket = object()
        slack = 0.25 if wait > 2 else 0
        self._tracker.loop.after(wait, self._check_hard_limits, live.token, ticket, slack=slack)

    def _check_hard_limits(self, token: int, ticket: object) -> None:
        live, case = self._tracker.live.get(token), self._cases.get(token)
        if not live or not case or not case.hard or case.hard_ticket is not ticket:
            return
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
        else:
            self._plan_hard_check(live, case, max(wait, SHORTEST_WAIT))

    def _judge_memory(self, live: LiveRun, limit: int, period: float) -> Verdict | None:
        resident = live.reading().resident
        if resident is None:
            self._troubles.report(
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
        self, live: LiveRun, case: Case, verdict: Verdict, acting: bool, meant: Action
    ) -> None:
        action, detail = meant, None
        case.condemned = meant == "kill"
        try:
            if not acting:
                action, detail = "warn", f'mode "on" would {meant} it'
            elif meant == "kill":
                detail = self.hands.kill(
                    live, verdict.rule, self._tracker.config.enforce.kill_delay
                )
                case.killed = True
            elif case.cpu:
                detail = self.hands.cap(live, case.cpu.threads)
        except Impossible as reason:
            action, detail = "impossible", f"cannot {meant} it: {reason}"
        run = live.run
        if any((known.rule, known.action) == (verdict.rule, action) for known in run.violations):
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
