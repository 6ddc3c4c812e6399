"""Caps and kills jobs. It owns each run's cap and kill, and saves every intent before it acts.

The main thread calls it, through enforce.service, which also sets its timers. Whether to act is
decided in enforce.enforcer. It never changes a run: the service tells the tracker what was done.
"""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from cputally.daemon.enforce.decisions import Actions, Kill, KillState, Offence
from cputally.daemon.enforce.journal import ActionJournal, Intent, SavedKill
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import LiveRun
from cputally.host.cgroup import Cap, Cgroup, Quota
from cputally.model.run import Verdict
from cputally.model.tracked_run import TrackedRun

log = logging.getLogger(__name__)

TRY_AGAIN_AFTER = 1.0
NO_ACTIONS = Actions()


class Impossible(Exception):
    """Why an action cannot be taken."""


class ActionExecutor:
    def __init__(
        self, journal: ActionJournal, boot_id: str, now: Callable[[], float], errors: ErrorCounter
    ) -> None:
        self._journal = journal
        self._now = now
        self._errors = errors
        self._actions: dict[LiveRun, Actions] = {}
        self._inherited = journal.load(boot_id)  # by inode

    def actions_on(self, live: LiveRun) -> Actions:
        return self._actions.get(live, NO_ACTIONS)

    def forget(self, live: LiveRun) -> None:
        """The cgroup is gone, and its cap with it."""
        if live in self._actions:
            self._actions[live] = Actions()
            self._try_to_save(live)
            del self._actions[live]

    # After a crash

    def inherited_caps(self) -> dict[int, Cap]:
        return {
            inode: cap for inode, intent in self._inherited.items() if (cap := intent.cap_in_force)
        }

    def resume(self, live: LiveRun) -> None:
        """Goes on with what an earlier agent had begun on this run."""
        if not (intent := self._inherited.pop(live.run.inode, None)):
            return
        actions = self._actions[live] = Actions(live.cap, unknown_fields=intent.unknown)
        offence = actions.offence = _offence_of(intent, live.run)
        if live.cap:
            live.cgroup.mark_cap(live.cap)  # as this process's
        elif intent.cap and live.probe.limits().quota == intent.cap.previous:
            # As with a kill, a verdict that the crash kept out of the record is not acted on.
            is_recorded = offence and live.run.has_violation(offence.rule, "throttle")
            actions.lifted_cap = intent.cap if is_recorded else None
        saved = intent.kill
        # No signal is sent for a verdict that the crash kept out of the record. If the job is
        # still over its limit, it gets a new verdict.
        if saved and (saved.sigterm_sent or live.run.has_violation(saved.rule, "kill")):
            log.info("%s: taking up its kill for %s", live.label, saved.rule)
            if saved.sigterm_sent:
                actions.kill = Kill(KillState.AWAITING_SIGKILL, saved.rule, saved.limit, saved.due)
            else:  # this agent would never hear that the verdict command has ended
                actions.kill = Kill(KillState.AWAITING_SIGTERM, saved.rule, saved.limit, due=0)
        self._try_to_save(live)

    def remove_unrecorded_throttles(self, marked: Iterable[Cgroup]) -> None:
        """Removes the caps of an earlier agent whose journal is lost. Call before finding jobs."""
        for cgroup in marked:
            if cgroup.inode not in self._inherited and (cap := cgroup.abandoned_cap()):
                self._remove_left_over(cgroup, cap)

    def remove_orphaned_throttles(self, cgroup_at: Callable[[str, int], Cgroup]) -> None:
        """Removes an earlier agent's caps from the cgroups that this one does not follow."""
        for intent in self._inherited.values():
            cgroup = cgroup_at(intent.path, intent.inode)
            if not (cap := intent.cap_in_force) or self._remove_left_over(cgroup, cap):
                self._journal.save(replace(intent, cap=None, kill=None))
        self._inherited.clear()

    def _remove_left_over(self, cgroup: Cgroup, cap: Cap) -> bool:
        try:
            if restore_quota(cgroup, cap):
                log.info("lifted the cap on %s", cgroup.path)
        except OSError as error:
            cure = f"{error.strerror}. Run `cputally unthrottle` while the agent is stopped"
            self._errors.report("enforcement", f"cannot lift the cap on {cgroup.path}: {cure}")
            return False
        return True

    # Caps

    def throttle(self, live: LiveRun, quota: Quota, offence: Offence | None) -> str:
        """Returns what was done, or raises Impossible."""
        self._forget_lifted_cap(live)
        try:
            previous = live.cgroup.read_quota()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and live.cgroup.exists():
                raise Impossible("the cpu controller is not enabled for this cgroup") from None
            raise Impossible(_reason(error)) from error
        if previous and previous.is_at_least_as_tight_as(quota):
            return "its cpu.max is already at least as tight"
        actions = self._actions.setdefault(live, Actions())
        if actions.cap:  # capping again would overwrite the saved original cpu.max
            raise Impossible("its earlier cap could not be lifted")
        actions.cap, actions.offence = Cap(quota, previous), offence
        try:
            self._save(live)
            live.cgroup.mark_cap(actions.cap)
            live.cgroup.write_quota(quota)
        except OSError as error:
            actions.cap = None
            live.cgroup.mark_cap(None)
            self._try_to_save(live)
            raise Impossible(_reason(error)) from error
        return f"cpu.max is now {quota.quota} {quota.period}"

    def remove_throttle(self, live: LiveRun) -> None:
        self._forget_lifted_cap(live)
        if not (cap := self.actions_on(live).cap):
            return
        try:
            if restore_quota(live.cgroup, cap):
                log.info("%s: lifted the cap", live.label)
            elif live.cgroup.exists():
                log.info("%s: somebody else has replaced its cap", live.label)
        except OSError as error:
            self._report(live, f"cannot lift its cap: {_reason(error)}")
            return
        self._actions[live].cap = None
        self._try_to_save(live)

    def _forget_lifted_cap(self, live: LiveRun) -> None:
        if self.actions_on(live).lifted_cap:
            self._actions[live].lifted_cap = None
            self._try_to_save(live)

    # Kills

    def note_warned_kill(self, live: LiveRun, verdict: Verdict) -> None:
        kill = Kill(KillState.WARNED, verdict.rule, verdict.limit)
        self._actions.setdefault(live, Actions()).kill = kill

    def start_kill(
        self, live: LiveRun, verdict: Verdict, sigterm_delay: float, kill_delay: float
    ) -> str:
        """Returns what was done, or raises Impossible."""
        if not live.payloads:
            raise Impossible("no process is in the job's payload, and nothing else is signalled")
        kill = Kill(
            KillState.AWAITING_SIGTERM, verdict.rule, verdict.limit, self._now() + sigterm_delay
        )
        self._actions.setdefault(live, Actions()).kill = kill
        try:
            self._save(live)
            if not sigterm_delay:
                self._send_sigterm(live, kill, kill_delay)
        except OSError as error:
            self.end_kill(live)
            raise Impossible(_reason(error)) from error
        first = "SIGTERM follows the verdict command" if sigterm_delay else "sent SIGTERM"
        return f"{first}; SIGKILL follows in {kill_delay:g} s"

    def advance_kill(self, live: LiveRun, kill_delay: float) -> None:
        """Takes the kill's next step, which is due."""
        kill = self.actions_on(live).kill
        if not kill or kill.state is KillState.WARNED:
            return
        if not live.payloads:
            self.end_kill(live)
            return
        self._actions[live].kill = replace(kill, due=self._now() + TRY_AGAIN_AFTER)
        try:
            if kill.state is KillState.AWAITING_SIGKILL:
                live.cgroup.kill(live.payloads)
            elif live.run.clock.frozen is None:  # a suspended job could not handle SIGTERM
                self._send_sigterm(live, kill, kill_delay)
        except FileNotFoundError:  # discovery is about to close the run
            pass
        except OSError as error:
            self._report(live, f"cannot kill it: {_reason(error)}")

    def end_kill(self, live: LiveRun) -> None:
        if self.actions_on(live).kill:
            self._actions[live].kill = None
            self._try_to_save(live)

    def _send_sigterm(self, live: LiveRun, kill: Kill, kill_delay: float) -> None:
        live.cgroup.terminate(live.payloads)
        self._actions[live].kill = replace(
            kill, state=KillState.AWAITING_SIGKILL, due=self._now() + kill_delay
        )
        self._try_to_save(live)  # if this fails, the next agent only sends SIGTERM again

    def _try_to_save(self, live: LiveRun) -> None:
        with suppress(OSError):
            self._save(live)

    def _save(self, live: LiveRun) -> None:
        actions, saved = self._actions[live], None
        if (kill := actions.kill) and kill.state is not KillState.WARNED:
            sigterm_sent = kill.state is KillState.AWAITING_SIGKILL
            saved = SavedKill(kill.rule, kill.limit, kill.due, sigterm_sent)
        self._journal.save(
            Intent(
                boot_id=live.run.boot_id,
                inode=live.run.inode,
                path_hex=os.fsencode(live.cgroup.path).hex(),
                cap=actions.cap or actions.lifted_cap,
                lifted=bool(actions.lifted_cap),
                cap_reason=actions.offence or "confine",
                kill=saved,
                unknown=actions.unknown_fields,
            )
        )

    def _report(self, live: LiveRun, message: str) -> None:
        self._errors.report("enforcement", f"{live.label}: {message}")


def restore_quota(cgroup: Cgroup, cap: Cap) -> bool:
    """Returns False if the cap is not there: the cgroup is gone, or somebody else set cpu.max."""
    try:
        if is_there := cgroup.read_quota() == cap.written:
            cgroup.write_quota(cap.previous)
    except FileNotFoundError:
        return False
    cgroup.mark_cap(None)
    return is_there


def _offence_of(intent: Intent, run: TrackedRun) -> Offence | None:
    if intent.cap_reason:
        return None if intent.cap_reason == "confine" else intent.cap_reason
    throttles = (each for each in reversed(run.violations) if each.action == "throttle")
    return next((Offence(each.rule, each.limit) for each in throttles), None)


def _reason(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
