"""Runs the site's verdict command for each verdict, one at a time, on a thread of its own."""

import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cputally.config.enforce import Enforce
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.model.run import Run, Violation

MAX_WAITING = 1024
CHECK_FOR_CANCEL_EVERY = 0.02


@dataclass(eq=False)
class PendingCommand:
    command: Sequence[str]
    timeout: float
    verdict: bytes
    when_done: Callable[["PendingCommand"], None]
    cancelled: bool = False

    def cancel(self) -> None:
        """Kills the command if it runs, and otherwise keeps it from starting."""
        self.cancelled = True


class VerdictCommands:
    def __init__(self, errors: ErrorCounter) -> None:
        self._errors = errors
        self._waiting: queue.Queue[PendingCommand] = queue.Queue(MAX_WAITING)
        self._thread = threading.Thread(target=self._work, name="verdicts", daemon=True)

    def send(
        self,
        enforce: Enforce,
        run: Run,
        violation: Violation,
        when_done: Callable[[PendingCommand], None],
    ) -> PendingCommand:
        """`when_done` is called on the other thread."""
        command = enforce.verdict_command
        fields = run.model_dump(mode="json") | violation.model_dump(mode="json")
        verdict = json.dumps(fields).encode() + b"\n"
        pending = PendingCommand(command, enforce.verdict_timeout, verdict, when_done)
        try:
            self._waiting.put_nowait(pending)
        except queue.Full:
            self._report(command, f"is {MAX_WAITING} verdicts behind; it misses job {run.jobid}'s")
        if not self._thread.is_alive():
            self._thread.start()
        return pending

    def finish(self, timeout: float) -> None:
        with self._waiting.all_tasks_done:
            self._waiting.all_tasks_done.wait_for(
                lambda: not self._waiting.unfinished_tasks, timeout
            )

    def _work(self) -> None:
        while True:
            pending = self._waiting.get()
            try:
                if not pending.cancelled:
                    self._run(pending)
            except (OSError, ValueError) as error:
                self._report(pending.command, f"cannot be run: {error}")
            except Exception as error:
                self._errors.report_bug("the verdict command's thread", error)
            pending.when_done(pending)
            self._waiting.task_done()

    def _run(self, pending: PendingCommand) -> None:
        command, deadline = pending.command, time.monotonic() + pending.timeout
        # A file, so that writing never waits for the command to read.
        with open(os.memfd_create("verdict"), "w+b") as verdict:
            verdict.write(pending.verdict)
            verdict.seek(0)
            process = subprocess.Popen(
                command, stdin=verdict, stdout=subprocess.DEVNULL, start_new_session=True
            )
        with process:
            while process.returncode is None:
                if pending.cancelled or time.monotonic() > deadline:
                    os.killpg(process.pid, signal.SIGKILL)
                    if not pending.cancelled:
                        self._report(
                            command, f"was killed at its time limit of {pending.timeout:g} s"
                        )
                    return
                with suppress(subprocess.TimeoutExpired):
                    process.wait(CHECK_FOR_CANCEL_EVERY)
        if process.returncode:
            self._report(command, f"failed with status {process.returncode}")

    def _report(self, command: Sequence[str], what: str) -> None:
        self._errors.report("verdict_command", f"the verdict command {command[0]} {what}")
