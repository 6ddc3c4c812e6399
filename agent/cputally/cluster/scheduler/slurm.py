"""Asks Slurm's own commands for its records and its nodes."""

import itertools
import os
import re
import secrets
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import IO

from cputally.cluster.accounting.calendar import SECOND, Period
from cputally.formats.saved.clue import BadLine, Clue
from cputally.formats.saved.reader import attempt_of, job_of_rows
from cputally.formats.saved.sacct import IMPORT_FIELDS, Table
from cputally.host.user_names import user_name
from cputally.model.job import Job
from cputally.util.errors import CputallyError

TIME_LIMIT = 600  # seconds, for one command
_ASKED_FOR_TOO_MUCH = re.compile("Too wide of a date range|exceeds size limit")


class TooMuch(CputallyError):
    """A shorter period may be answered."""


class Stopped(Exception):
    """The service is stopping."""


class Slurm:
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    @contextmanager
    def _output_of(self, *command: str) -> Iterator[IO[str]]:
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

    def _text(self, *command: str) -> str:
        with self._output_of(*command) as output:
            return output.read()

    def cluster_name(self) -> str | None:
        with suppress(CputallyError):
            found = re.search(
                r"^ClusterName *= *(\S+)", self._text("scontrol", "show", "config"), re.M
            )
            return found and found[1]
        return None

    def check_access(self) -> None:
        """Refuse to take this user's own jobs for all of the cluster's."""
        name, is_limited = user_name(os.geteuid()), False
        with suppress(CputallyError):  # then sacct will say what is wrong
            config = self._text("sacctmgr", "show", "config") if os.geteuid() else ""
            if re.search(r"^PrivateData *=.*\bjobs\b", config, re.M) and f"= {name}(" not in config:
                level = self._text("sacctmgr", "-nP", "show", "user", name, "format=adminlevel")
                is_limited = not re.search("Operator|Administrator", level)
        if is_limited:
            raise CputallyError(
                f"Slurm's PrivateData hides other users' jobs from {name}; run `sacctmgr add user "
                f"{name} account=root adminlevel=operator`"
            )

    def earliest(self) -> int:
        return 0

    def hosts(self) -> list[str]:
        return sorted(set(self._text("sinfo", "-a", "-h", "-N", "-o", "%N").split()))

    def jobs(self, period: Period, complain: Callable[[str], None]) -> Iterator[Job]:
        """Yield each attempt that waited or ran in the period."""
        since, until = (
            f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
            for seconds in (period.since // SECOND, period.until // SECOND + 1)
        )
        # Nothing escapes a job's name, and no user can guess this delimiter to forge a row with.
        flags = "-a", "-D", "-P", "--noconvert", f"--delimiter=|{secrets.token_hex(4)}|"
        with self._output_of(
            "sacct", *flags, "-S", since, "-E", until, "-o", IMPORT_FIELDS
        ) as lines:
            for _, same in itertools.groupby(_clues(lines, complain), attempt_of):
                if (rows := list(same))[0].is_row:
                    yield job_of_rows(rows)


def _clues(lines: IO[str], complain: Callable[[str], None]) -> Iterator[Clue]:
    header = lines.readline().strip()
    if not (found := re.match(r"JobID(.+?)JobIDRaw", header)):
        raise CputallyError(f"sacct printed no header, but {header[:80]!r}")
    table = Table(header.split(found[1]), None, found[1])
    for line in lines:
        try:
            yield from filter(None, [table.read(line)])
        except BadLine as error:
            complain(f"sacct's row {line.partition(found[1])[0][:40]!r}: {error}")
