"""ActionExecutor each verdict to the site's command, off the main thread."""

import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cputally.config.enforce import Enforce
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.model.job import Job, Violation

MAX_WAITING = 1024
LOOK_FOR_A_PARDON_EVERY = 0.02


class PendingCommand(NamedTuple):
    command: Sequence[str]
    timeout: float
    verdict: bytes
    when_done: Callable[[], None]
    pardoned: threading.Event


class VerdictCommands:
    def __init__(self, troubles: ErrorCounter) -> None:
        self._errors = troubles
        self._waiting: queue.Queue[PendingCommand] = queue.Queue(MAX_WAITING)
        self._thread = threading.Thread(target=self._work, name="verdicts", daemon=True)

    def send(
        self,
        policy: Enforce,
        job: Job,
        violation: Violation,
        when_done: Callable[[], None],
        pardoned: threading.Event | None,
    ) -> None:
        """`when_done` is called on another thread. A pardon ends the command, which may act too."""
        if not (command := policy.verdict_command):
            return
        fields = job.model_dump(mode="json") | violation.model_dump(mode="json")
        verdict = json.dumps(fields).encode() + b"\n"
        errand = PendingCommand(
            command, policy.verdict_timeout, verdict, when_done, pardoned or threading.Event()
        )
        try:
            self._waiting.put_nowait(errand)
        except queue.Full:
            self._report(command, f"is {MAX_WAITING} verdicts behind; it misses job {job.jobid}'s")
        if not self._thread.is_alive():
            self._thread.start()

    def finish(self, timeout: float) -> None:
        with self._waiting.all_tasks_done:
            self._waiting.all_tasks_done.wait_for(
                lambda: not self._waiting.unfinished_tasks, timeout
            )

    def _work(self) -> None:
        while True:
            errand = self._waiting.get()
            try:
                if not errand.pardoned.is_set():
                    self._run(errand)
            except (OSError, ValueError) as error:
                self._report(errand.command, f"cannot be run: {error}")
            errand.when_done()
            self._waiting.task_done()

    def _run(self, errand: PendingCommand) -> None:
        command, deadline = errand.command, time.monotonic() + errand.timeout
        # A file, so that writing never waits for the command to read.
        with open(os.memfd_create("verdict"), "w+b") as verdict:
            verdict.write(errand.verdict)
            verdict.seek(0)
            process = subprocess.Popen(
                command, stdin=verdict, stdout=subprocess.DEVNULL, start_new_session=True
            )
        with process:
            while process.returncode is None:
                if errand.pardoned.is_set() or time.monotonic() > deadline:
                    os.killpg(process.pid, signal.SIGKILL)
                    if not errand.pardoned.is_set():
                        self._report(
                            command, f"was killed at its time limit of {errand.timeout:g} s"
                        )
                    return
                with suppress(subprocess.TimeoutExpired):
                    process.wait(LOOK_FOR_A_PARDON_EVERY)
        if process.returncode:
            self._report(command, f"failed with status {process.returncode}")

    def _report(self, command: Sequence[str], what: str) -> None:
        self._errors.report("verdict_command", f"the verdict command {command[0]} {what}")
