"""Runs the scheduler's commands, with a time limit."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from cputally.util.errors import CputallyError

TIME_LIMIT = 600  # seconds, for one command
_ASKED_FOR_TOO_MUCH = re.compile("Too wide of a date range|exceeds size limit")


class TooMuch(CputallyError):
    """A shorter period may be answered."""


class Stopped(Exception):
    """The service is stopping."""


class Commands:
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    @contextmanager
    def output_of(self, *command: str) -> Iterator[IO[str]]:
        """Run a command to its end first, so that slurmdbd never waits for our database."""
        # Variables such as SACCT_FORMAT and SINFO_PARTITION would change what is printed.
        environment = {
            n: v for n, v in os.environ.items() if not n.startswith(("SACCT_", "SINFO_"))
        }
        environment |= {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s"}
        with (
            tempfile.TemporaryFile(
                "w+", encoding="utf-8", errors="replace", newline="\n"
            ) as output,
            tempfile.TemporaryFile() as errors,
        ):
            try:
                child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment
                )
            except OSError as error:
                raise CputallyError(f"cannot run {command[0]}: {error.strerror}") from error
            status = self._wait_for(child, command[0])
            errors.seek(0)
            said = " ".join(errors.read(2000).decode(errors="replace").split())
            # sacct reports some failures only in words, and still exits with 0.
            if (
                status
                or ("error:" in said and command[0] == "sacct")
                or _ASKED_FOR_TOO_MUCH.search(said)
            ):
                kind = TooMuch if _ASKED_FOR_TOO_MUCH.search(said) else CputallyError
                raise kind(f"{command[0]} failed: {said[:300] or f'exit status {status}'}")
            output.seek(0)
            yield output

    def _wait_for(self, child: "subprocess.Popen[bytes]", name: str) -> int:
        deadline = time.monotonic() + TIME_LIMIT
        try:
            while not self._stop.is_set():
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(0.2)
                if time.monotonic() > deadline:
                    raise TooMuch(f"{name} did not answer in {TIME_LIMIT} seconds")
            raise Stopped
        finally:
            child.kill()
            child.wait()

    def text(self, *command: str) -> str:
        with self.output_of(*command) as output:
            return output.read()
