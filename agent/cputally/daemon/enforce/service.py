"""Runs enforcement: asks the enforcer, has the executor act, and tells the tracker what was done.

It owns the timers, and the counts of verdicts. The main thread calls it. The tracker's
notifications only queue a run for review. Before any signal or cap, `_refresh` takes in every
reload, registration and change of the host or the cgroup that is waiting.
"""

import logging
from collections.abc import Callable, Iterable
from functools import partial

from cputally.daemon.enforce.decisions import (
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
)
from cputally.daemon.enforce.enforcer import Enforcer
from cputally.daemon.enforce.executor import ActionExecutor, Impossible
from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.enforce.verdict_command import PendingCommand, VerdictCommands
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import Timer
from cputally.daemon.sampling.sampler import Read
from cputally.daemon.tracking.live import GpuActivity, LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.run import ACTIONS, RULES, Action, Run, Violation
from cputally.policy.job_policy import TrustedFacts, choose_policy

log = logging.getLogger(__name__)

RETRY_AFTER = 1.0


class EnforcementService(Observer):
    def __init__(
        self,
        tracker: Tracker,
        journal: ActionJournal,
        errors: ErrorCounter,
        log_violation: Callable[[LiveRun, Violation], None],
        commands: VerdictCommands | None = None,
        own_limits: bool = False,
        catch_up: Callable[[], None] = lambda: None,
    ) -> None:
        """`own_limits` is for `cputally run`, whose flags hold whatever the config says.

        `catch_up` handles every signal, cgroup event and registration that is waiting.
        """
        self._catch_up = catch_up
        self.counts = {(rule, action): 0 for rule in RULES for action in ACTIONS}
        self.executor = ActionExecutor(journal, tracker.machine.boot_id, tracker.loop.now, errors)
        self._enforcer = Enforcer(lambda: tracker.machine)
        self._tracker = tracker
        self._loop = tracker.loop
        self._errors = errors
        self._log_violation = log_violation
        self._commands = commands
        self._own_limits = own_limits
        self._stopped = False
        self._unreviewed: dict[LiveRun, None] = {}  # an ordered set
        self._limit_timers: dict[LiveRun, Timer] = {}
        self._kill_timers: dict[LiveRun, Timer] = {}
        self._removal_timers: dict[LiveRun, Timer] = {}
        self._kill_commands: dict[LiveRun, PendingCommand] = {}

    def opened(self, live: LiveRun) -> None:
        self.executor.resume(live)
        self._plan_kill_step(live)

    def changed(self, live: LiveRun) -> None:
        if not self._stopped:
            if not self._unreviewed:
                self._loop.soon(self._review_queued)
            self._unreviewed[live] = None

    def polled(self, live: LiveRun, read: Read) -> None:
        enforce, run = self._tracker.config.enforce, live.run
        if enforce.mode == "off" or live in self._unreviewed:
            return
        if enforce.exempt.users and not (run.registration.user or run.user):
            self._errors.report(
                "enforcement",
                f"jobs of uid {run.uid} are not judged: it has no name, so it may be in "
                "enforce.exempt.users. Check the name service, or register jobs with --user",
            )
        if self._enforcer.judge_poll(live, read, self.executor.actions_on(live)):
            self.changed(live)

    def devices_polled(self, live: LiveRun, gpus: GpuActivity | None) -> None:
        if not gpus or live in self._unreviewed:
            return
        if self._enforcer.judge_gpus(live, gpus, self.executor.actions_on(live)):
            self.changed(live)

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if live:
            self._unreviewed.pop(live, None)
            self._kill_commands.pop(live, None)
            _cancel(self._limit_timers, live)
            _cancel(self._kill_timers, live)
            _cancel(self._removal_timers, live)
            self._enforcer.forget(live)
            self.executor.forget(live)

    def reconfigure(self) -> None:
        """Call after the tracker has a new config. Does now the reviews that this has queued."""
        self._enforcer.check_limits_soon()
        for _ in range(2):  # a changed cap is removed in one review, and written in the next
            self._review_queued()

    def is_killing(self, live: LiveRun) -> bool:
        kill = self.executor.actions_on(live).kill
        return kill is not None and kill.state is not KillState.WARNED

    def stop(self) -> None:
        """Removes every cap, and acts no more. A kill under way is left for the next agent."""
        self._stopped = True
        self._unreviewed.clear()
        for live in self._tracker.live.values():
            self._carry_out(live, [RemoveThrottle()])

    # What starts a decision

    def _review_queued(self) -> None:
        for live in list(self._unreviewed):
            try:
                self._review(live)
            except Exception as error:  # the other runs must still be reviewed
                self._errors.report_bug("enforcement", error)
        if self._unreviewed:
            self._loop.soon(self._review_queued)

    def _review(self, live: LiveRun, fresh: bool = False) -> bool:
        """Reviews the run if it has changed. Returns whether it may still be acted on."""
        tracker = self._tracker
        if live in self._unreviewed:
            del self._unreviewed[live]
            # A job outlives the layout that found it, but is no longer enforced by it.
            in_force = self._own_limits or live.layout in tracker.layouts
            facts = TrustedFacts.of_run(live.run, in_force and live.layout.payload is not None)
            policy = choose_policy(tracker.config.enforce, facts, self._own_limits)
            actions = self.executor.actions_on(live)
            self._carry_out(live, self._enforcer.review(live, policy, actions, fresh))
        return tracker.is_open(live) and not self._stopped

    def _refresh(self, live: LiveRun) -> bool:
        """Takes in all that is waiting, and reviews the run. Returns whether to act on it now."""
        self._catch_up()
        # While a look-up is under way, a registration may still be waiting for this run.
        if not self._tracker.is_open(live) or live.awaiting:
            return False
        self._tracker.refresh(live)
        self.changed(live)
        return self._review(live, fresh=True)

    def _check_limits(self, live: LiveRun) -> None:
        if self._review(live):
            self._tracker.allow_for_stall()
            config, now = self._tracker.config, self._loop.now()
            actions = self.executor.actions_on(live)
            self._carry_out(live, self._enforcer.check_limits(live, actions, config, now))

    def _take_kill_step(self, live: LiveRun) -> None:
        kill = self._kill(live)
        if not self._refresh(live):
            if self._kill(live) and not self._stopped:
                self._plan_kill_step(live, not_before=RETRY_AFTER)
        elif self._kill(live) is kill:
            self.executor.advance_kill(live, self._tracker.config.enforce.kill_delay)
            self._plan_kill_step(live)
            if not self._kill(live):  # it is over; any processes that return are judged afresh
                self._kill_commands.pop(live, None)
                self.changed(live)

    def _send_sigterm_now(self, live: LiveRun, ended: PendingCommand) -> None:
        kill = self._kill(live)
        is_waiting = kill and kill.state is KillState.AWAITING_SIGTERM
        if is_waiting and self._kill_commands.get(live) is ended:
            self._take_kill_step(live)

    # Carrying decisions out

    def _carry_out(self, live: LiveRun, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            match decision:
                case ApplyVerdict():
                    self._apply_verdict(live, decision)
                case Throttle():
                    self._throttle(live, decision)
                case RemoveThrottle():
                    self._remove_throttle(live)
                case CancelKill():
                    self._cancel_kill(live)
                case RefreshFacts():
                    self._refresh(live)
                case CheckLimitsAfter(wait):
                    _cancel(self._limit_timers, live)
                    self._limit_timers[live] = self._loop.after(
                        wait, self._check_limits, live, slack=0.25 if wait > 2 else 0
                    )
                case ReportProblem(message):
                    self._errors.report("enforcement", message)

    def _tell_tracker_of_cap(self, live: LiveRun) -> None:
        if (cap := self.executor.actions_on(live).cap) != live.cap:
            self._tracker.set_cap(live, cap)

    def _remove_throttle(self, live: LiveRun) -> None:
        self.executor.remove_throttle(live)
        self._tell_tracker_of_cap(live)
        _cancel(self._removal_timers, live)
        if live.cap:  # it failed, and the next review tries again
            self._removal_timers[live] = self._loop.after(RETRY_AFTER, self.changed, live)
        else:
            self.changed(live)

    def _throttle(self, live: LiveRun, decision: Throttle) -> None:
        try:
            self.executor.throttle(live, decision.quota, decision.offence)
            self._tell_tracker_of_cap(live)
            self._enforcer.note_done(live, decision)
        except Impossible as reason:
            self._errors.report("enforcement", f"{live.label}: cannot confine it: {reason}")

    def _apply_verdict(self, live: LiveRun, decision: ApplyVerdict) -> None:
        action: Action = decision.action if decision.acting else "warn"
        try:
            detail = self._act(live, decision)
            self._enforcer.note_done(live, decision)
        except Impossible as reason:
            # It is tried again for as long as the job is over its limit, but recorded once.
            action, detail = "impossible", f"cannot {decision.action} it: {reason}"
            if any(each.detail == detail for each in live.run.violations):
                return
        self._plan_kill_step(live)
        violation = self._violation(live, decision, action, detail)
        if not live.run.has_violation(violation.rule, action):
            self._tracker.set_violations(live, (*live.run.violations, violation))
            self._announce(live, violation)
        elif decision.action == "warn":  # each stretch that may end in a kill has its warning
            self._announce(live, violation)
        elif action in ("throttle", "kill"):
            log.info("%s: %s", live.label, detail)

    def _act(self, live: LiveRun, decision: ApplyVerdict) -> str:
        """Returns what was done, or raises Impossible."""
        enforce, verdict = self._tracker.config.enforce, decision.verdict
        if decision.action == "warn":
            return "a warning only"
        if not decision.acting:
            if decision.action == "kill":
                self.executor.note_warned_kill(live, verdict)
            return f'mode "on" would {decision.action} it'
        if decision.action == "throttle":
            assert decision.quota
            offence = Offence(verdict.rule, verdict.limit)
            detail = self.executor.throttle(live, decision.quota, offence)
            self._tell_tracker_of_cap(live)
            return detail
        # SIGTERM waits for the verdict command, because a scheduler cannot annotate an ended job.
        runs_command = self._commands and enforce.verdict_command
        is_first_kill = not live.run.has_violation(verdict.rule, "kill")
        sigterm_delay = (
            min(enforce.verdict_timeout, enforce.kill_delay)
            if runs_command and is_first_kill
            else 0
        )
        return self.executor.start_kill(live, verdict, sigterm_delay, enforce.kill_delay)

    def _violation(
        self, live: LiveRun, decision: ApplyVerdict, action: Action, detail: str
    ) -> Violation:
        return Violation(
            **decision.verdict.model_dump(),
            action=action,
            detail=detail,
            elapsed_seconds=round(self._loop.now() - live.run.clock.started, 3),
            program=live.run.programs.to_blame(decision.verdict.rule)
            if live.run.programs
            else None,
        )

    def _announce(self, live: LiveRun, violation: Violation) -> None:
        self.counts[violation.rule, violation.action] += 1
        self._log_violation(live, violation)
        enforce = self._tracker.config.enforce
        if self._commands and enforce.verdict_command:
            when_done = partial(self._loop.post, self._send_sigterm_now, live)
            command = self._commands.send(enforce, self._tracker.job(live), violation, when_done)
            if violation.action == "kill":
                self._kill_commands[live] = command

    def _cancel_kill(self, live: LiveRun) -> None:
        kill = self._kill(live)
        assert kill
        self.executor.end_kill(live)
        self._plan_kill_step(live)
        self.changed(live)
        if command := self._kill_commands.pop(live, None):
            command.cancel()  # it may act on the job too
        if kill.state is not KillState.WARNED:
            log.info("%s: its %s limit is lifted or raised, so no SIGKILL", live.label, kill.rule)
        if kill.state is KillState.AWAITING_SIGTERM:
            self._tracker.set_violations(live, live.run.violations_after_cancelled_kill(kill.rule))

    def _plan_kill_step(self, live: LiveRun, not_before: float = 0) -> None:
        _cancel(self._kill_timers, live)
        if (kill := self._kill(live)) and kill.state is not KillState.WARNED:
            wait = max(kill.due - self._loop.now(), not_before)
            self._kill_timers[live] = self._loop.after(wait, self._take_kill_step, live)

    def _kill(self, live: LiveRun) -> Kill | None:
        return self.executor.actions_on(live).kill


def _cancel(timers: dict[LiveRun, Timer], live: LiveRun) -> None:
    if timer := timers.pop(live, None):
        timer.cancel()
