"""Lifts the cap of `cputally run` if that process is killed, since no later agent would."""

import os
import subprocess
import sys

from cputally.daemon.enforce.journal import ActionJournal, Intent

# Its stdin is a pipe that closes when this process ends, however it ends.
AFTER_THIS_PROCESS = ("sh", "-c", 'read -r _; exec "$@"', "cputally-cap-guard")


class CapGuard(ActionJournal):
    """Takes the journal's place, so it is running before any cap is written."""

    def __init__(self) -> None:
        super().__init__(None)
        self._process: subprocess.Popen[bytes] | None = None

    def save(self, intent: Intent) -> None:
        if intent.cap and not self._process:
            python = sys.executable, "-I" if sys.flags.isolated else "-P"
            places = "--cgroup-root", intent.path, "--state-dir", os.devnull
            self._process = subprocess.Popen(
                [*AFTER_THIS_PROCESS, *python, "-m", "cputally", "unthrottle", *places],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
