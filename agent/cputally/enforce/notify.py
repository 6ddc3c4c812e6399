"""Hands each verdict to the site's command, off the main thread."""

import json
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cputally.config.enforce import Enforce
from cputally.model.job import Job, Violation
from cputally.tracking.troubles import Troubles

MAX_WAITING = 1024


class Errand(NamedTuple):
    command: Sequence[str]
    timeout: float
    verdict: bytes
    when_done: Callable[[], None]


class Notifier:
    def __init__(self, troubles: Troubles) -> None:
        self._troubles = troubles
        self._waiting: queue.Queue[Errand] = queue.Queue(MAX_WAITING)
        self._thread = threading.Thread(target=self._work, name="verdicts", daemon=True)

    def send(
        self, policy: Enforce, job: Job, violation: Violation, when_done: Callable[[], None]
    ) -> None:
        """`when_done` is called on another thread."""
        if not (command := policy.verdict_command):
            return
        fields = job.model_dump(mode="json") | violation.model_dump(mode="json")
        verdict = json.dumps(fields).encode() + b"\n"
        try:
            self._waiting.put_nowait(Errand(command, policy.verdict_timeout, verdict, when_done))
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
            command, timeout, verdict, when_done = self._waiting.get()
            try:
                self._run(command, timeout, verdict)
            except (OSError, ValueError) as error:
                self._report(command, f"cannot be run: {error}")
            when_done()
            self._waiting.task_done()

    def _run(self, command: Sequence[str], timeout: float, verdict: bytes) -> None:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        ) as process:
            try:
                process.communicate(verdict, timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                self._report(command, f"was killed at its time limit of {timeout:g} s")
                return
        if process.returncode:
            self._report(command, f"failed with status {process.returncode}")

    def _report(self, command: Sequence[str], what: str) -> None:
        self._troubles.report("verdict_command", f"the verdict command {command[0]} {what}")
