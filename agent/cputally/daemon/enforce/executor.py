"""Caps and kills over their whole life: saved, done, followed up, and undone."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress

from cputally.daemon.enforce import actions
from cputally.daemon.enforce.journal import ActionJournal, Intent, Kill
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import Cap, LiveRun
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.job import Verdict

log = logging.getLogger(__name__)

KILL_AGAIN_AFTER = 1.0


class Impossible(Exception):
    """Why an action cannot be taken."""


class ActionExecutor:
    def __init__(self, tracker: Tracker, intents: ActionJournal, troubles: ErrorCounter) -> None:
        self.kills: dict[int, Kill] = {}  # by token
        self.pardons: dict[int, threading.Event] = {}  # likewise; for the verdict command's thread
        self._tracker = tracker
        self._intents = intents
        self._errors = troubles
        self._inherited = intents.load(tracker.machine.boot_id)

    def resume(self, live: LiveRun) -> None:
        """Resumes what a crashed agent had begun on this run."""
        if not (intent := self._inherited.pop(live.run.inode, None)):
            return
        if intent.cap and live.probe.limits()[2] == intent.cap.written:
            live.cap = intent.cap
        kill = intent.kill
        # A verdict that the crash kept out of the record is reached again, or not acted on.
        if kill and (kill.sigterm_sent or live.run.has_violation(kill.rule, "kill")):
            log.info("%s: taking up its kill for %s", live.label, kill.rule)
            # This agent hears nothing of the verdict command that SIGTERM was waiting for.
            self._follow_up(live, kill if kill.sigterm_sent else kill.model_copy(update={"due": 0}))
        self._try_to_save(live)

    def lift_orphans(self) -> None:
        """Caps of a crashed agent on cgroups that this one does not follow."""
        for intent in self._inherited.values():
            with suppress(OSError), actions.opened(intent.path, intent.inode) as job:
                if intent.cap and actions.lift(job, intent.cap):
                    log.info("lifted the cap on %s", intent.path)
            self._intents.save(intent.model_copy(update={"cap": None, "kill": None}))
        self._inherited.clear()

    def cap(self, live: LiveRun, threads: float) -> str:
        """Returns what was done, or raises Impossible."""
        quota = actions.quota_for(threads)
        try:
            with actions.opened(live.path, live.run.inode) as job:
                try:
                    previous = actions.read_quota(job)
                except FileNotFoundError:
                    raise Impossible("the cpu controller is not enabled for this cgroup") from None
                if actions.is_at_least_as_tight(previous, quota):
                    return "its cpu.max is already at least as tight"
                live.cap = Cap(quota, previous)
                self._save(live)
                actions.write_quota(job, quota)
        except OSError as error:
            live.cap = None
            self._try_to_save(live)
            raise Impossible(_reason(error)) from error
        live.read_now(slow_files=True)
        return f"cpu.max is now {quota[0]} {quota[1]}"

    def lift(self, live: LiveRun) -> None:
        if not live.cap:
            return
        try:
            with actions.opened(live.path, live.run.inode) as job:
                if actions.lift(job, live.cap):
                    log.info("%s: lifted the cap", live.label)
                else:
                    log.info("%s: somebody else has replaced its cap", live.label)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._errors.report(
                "enforcement", f"{live.label}: cannot lift its cap: {_reason(error)}"
            )
            return
        live.read_now(slow_files=True)
        live.cap = None
        self._try_to_save(live)

    def kill(self, live: LiveRun, verdict: Verdict, notice: float) -> str:
        """Returns what was done, or raises Impossible. `send_sigterm_now` cuts the notice short."""
        if not live.payloads:
            raise Impossible("no process is in the job's payload, and nothing else is signalled")
        due = time.monotonic() + notice
        kill = Kill(rule=verdict.rule, limit=verdict.limit, due=due, sigterm_sent=False)
        self.kills[live.token], self.pardons[live.token] = kill, threading.Event()
        try:
            self._save(live)
            if notice:
                self._follow_up(live, kill)
            else:
                self._terminate(live, kill)
        except OSError as error:
            self.call_off_kill(live)
            raise Impossible(_reason(error)) from error
        first = "SIGTERM follows the verdict command" if notice else "sent SIGTERM"
        return f"{first}; SIGKILL follows in {self._tracker.config.enforce.kill_delay:g} s"

    def send_sigterm_now(self, token: int, kill: Kill | None) -> None:
        if kill and not kill.sigterm_sent:
            self._finish(token, kill)

    def pardon(self, live: LiveRun) -> None:
        if pardoned := self.pardons.get(live.token):
            pardoned.set()
        self.call_off_kill(live)

    def call_off_kill(self, live: LiveRun) -> None:
        self.pardons.pop(live.token, None)
        if self.kills.pop(live.token, None):
            self._try_to_save(live)

    def release(self, live: LiveRun) -> None:
        """The cgroup is gone, and its cap with it."""
        self.pardons.pop(live.token, None)
        if self.kills.pop(live.token, None) or live.cap:
            live.cap = None
            self._save(live)

    def _follow_up(self, live: LiveRun, kill: Kill) -> None:
        self.kills[live.token] = kill
        self._tracker.loop.after(
            max(kill.due - time.monotonic(), 0), self._finish, live.token, kill
        )

    def _terminate(self, live: LiveRun, kill: Kill) -> None:
        with actions.opened(live.path, live.run.inode) as job:
            actions.send_signal(job, live.payloads, signal.SIGTERM)
        due = time.monotonic() + self._tracker.config.enforce.kill_delay
        self._follow_up(live, kill.model_copy(update={"due": due, "sigterm_sent": True}))
        # After the verdict is shown. At worst, the next agent sends SIGTERM again.
        self._tracker.loop.after(0, self._try_to_save, live)

    def _try_to_save(self, live: LiveRun) -> None:
        with suppress(OSError):
            self._save(live)

    def _finish(self, token: int, kill: Kill) -> None:
        live = self._tracker.live.get(token)
        if not live or self.kills.get(token) is not kill:
            return
        if not live.payloads:
            self.call_off_kill(live)
            self._tracker.announce(live)
            return
        try:
            if kill.sigterm_sent:
                with actions.opened(live.path, live.run.inode) as job:
                    actions.kill(job, live.payloads)
            elif live.run.clock.frozen is None:  # a suspended job could not handle SIGTERM
                self._terminate(live, kill)
                return
        except FileNotFoundError:
            return
        except OSError as error:
            self._errors.report("enforcement", f"{live.label}: cannot kill it: {_reason(error)}")
        self._tracker.loop.after(KILL_AGAIN_AFTER, self._finish, token, kill)

    def _save(self, live: LiveRun) -> None:
        self._intents.save(
            Intent(
                boot_id=live.run.boot_id,
                inode=live.run.inode,
                path_hex=os.fsencode(live.path).hex(),
                cap=live.cap,
                kill=self.kills.get(live.token),
            )
        )


def _reason(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
