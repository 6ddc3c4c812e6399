"""Asks Slurm's own commands for its records, its nodes and its accounts."""

import itertools
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO

from cputally.cluster.accounting.availability import GOES_ON, Stretch
from cputally.cluster.accounting.calendar import SECOND, Period
from cputally.cluster.accounting.record import label
from cputally.cluster.scheduler.commands import Commands
from cputally.cluster.store.machine import HostState
from cputally.formats.saved.clue import BadLine, Clue
from cputally.formats.saved.reader import attempt_of, job_of_rows
from cputally.formats.saved.sacct import IMPORT_FIELDS, Table
from cputally.host.user_names import user_name
from cputally.model.job import Job
from cputally.util.errors import CputallyError
from cputally.util.units import parse_size

_SIZE = re.compile(r"(?:^|,)mem=(\d+\.?\d*)([KMGTP]?)")


class Slurm:
    def __init__(self, stop: threading.Event) -> None:
        self._commands = Commands(stop)
        # For advice. Only what is derived from these is stored, as they may hold secrets.
        self._fields = f"{IMPORT_FIELDS},Comment,SubmitLine,Reason,ReqCPUS"

    def _rows(self, *command: str) -> list[list[str]]:
        return [line.split("|") for line in self._commands.text(*command).splitlines()]

    def cluster_name(self) -> str | None:
        with suppress(CputallyError):
            found = re.search(
                r"^ClusterName *= *(\S+)", self._commands.text("scontrol", "show", "config"), re.M
            )
            return found and found[1]
        return None

    def check_access(self) -> None:
        """Refuse to take this user's own jobs for all of the cluster's."""
        name, is_limited = user_name(os.geteuid()), False
        with suppress(CputallyError):  # then sacct will say what is wrong
            config = self._commands.text("sacctmgr", "show", "config") if os.geteuid() else ""
            if re.search(r"^PrivateData *=.*\bjobs\b", config, re.M) and f"= {name}(" not in config:
                level = self._commands.text(
                    "sacctmgr", "-nP", "show", "user", name, "format=adminlevel"
                )
                is_limited = not re.search("Operator|Administrator", level)
        if is_limited:
            raise CputallyError(
                f"Slurm's PrivateData hides other users' jobs from {name}; run `sacctmgr add user "
                f"{name} account=root adminlevel=operator`"
            )

    def earliest(self) -> int:
        return 0

    def hosts(self) -> list[str]:
        return sorted(set(self._commands.text("sinfo", "-a", "-h", "-N", "-o", "%N").split()))

    def host_states(self) -> list[HostState]:
        """Return each host's size. Of outages, only maintenance is missing from `events`."""
        hosts: dict[str, HostState] = {}
        for row in self._rows("sinfo", "-a", "-h", "-N", "-o", "%N|%R|%c|%m|%T|%G"):
            match row:
                case [name, queue, cpus, mib, state, gres] if cpus.isdecimal() and mib.isdecimal():
                    gpus = sum(
                        map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?=[,(]|$)", gres))
                    )
                    queues = [*hosts[name].queues, queue] if name in hosts else [queue]
                    is_down = state.startswith("maint")
                    hosts[name] = HostState(name, int(cpus), int(mib) << 20, gpus, queues, is_down)
        return list(hosts.values())

    def events(self, since: int) -> list[Stretch]:
        """Return the sizes that the cluster has had, and its hosts' outages."""
        fields, found = "format=NodeName,Start,End,StateRaw,TRES", []
        for row in self._rows("sacctmgr", "-nP", "show", "event", f"start={_date(since)}", fields):
            match row:
                # With a state and no host, the controller was away, and jobs ran on.
                case [host, start, end, state, tres] if start.isdecimal() and (
                    host or not _is_set(state)
                ):
                    until = int(end) * SECOND if end.isdecimal() and int(end) else GOES_ON
                    found.append(
                        Stretch(int(start) * SECOND, until, "", host, *_amounts(tres), bool(host))
                    )
        return found

    def accounts(self, cluster: str | None) -> tuple[dict[str, str], list[tuple[str, str]]]:
        """Return each account's parent, and each user with each account that they may use."""
        only = [f"cluster={cluster}"] if cluster else []
        fields, parents, users = "format=Account,ParentName,User", {}, []
        for row in self._rows("sacctmgr", "-nP", "show", "association", *only, fields):
            match row:
                case [account, _, user] if user:
                    users.append((label(user), label(account)))
                case [account, parent, _] if parent:
                    parents[label(account)] = label(parent)
        return parents, users

    def jobs(self, period: Period, complain: Callable[[str], None]) -> Iterator[Job]:
        """Yield each attempt that waited or ran in the period."""
        try:
            yield from self._jobs(period, complain)
        except CputallyError as error:
            if 'Invalid field requested: "SubmitLine"' not in str(error):
                raise
            self._fields = self._fields.replace(",SubmitLine", "")  # it came in Slurm 21.08
            yield from self._jobs(period, complain)

    def _jobs(self, period: Period, complain: Callable[[str], None]) -> Iterator[Job]:
        since, until = _date(period.since), _date(period.until + SECOND)
        # Nothing escapes a job's name, and no user can guess this delimiter to forge a row with.
        flags = "-a", "-D", "-P", "--noconvert", f"--delimiter=|{secrets.token_hex(4)}|"
        with self._commands.output_of(
            "sacct", *flags, "-S", since, "-E", until, "-o", self._fields
        ) as lines:
            for _, same in itertools.groupby(_clues(lines, complain), attempt_of):
                if (rows := list(same))[0].is_row:
                    yield job_of_rows(rows)


def _date(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment // SECOND, UTC):%Y-%m-%dT%H:%M:%S}"


def _is_set(number: str) -> bool:
    return number.strip() not in ("", "0")


def _amounts(tres: str) -> tuple[int, int, int]:
    """Return the CPUs, the bytes of memory and the GPUs in a list such as `cpu=4,mem=8G`."""
    counts = dict(re.findall(r"(?:^|,)(cpu|gres/gpu)=(\d+)", tres))
    memory = parse_size(size[1] + (size[2] or "M")) if (size := _SIZE.search(tres)) else 0
    return int(counts.get("cpu", 0)), memory, int(counts.get("gres/gpu", 0))


def _clues(lines: IO[str], complain: Callable[[str], None]) -> Iterator[Clue]:
    header = lines.readline().strip()
    if not (found := re.match(r"JobID(.+?)JobIDRaw", header)):
        raise CputallyError(f"sacct printed no header, but {header[:80]!r}")
    table = Table(header.split(found[1]), None, found[1])
    rows = (table.whole_row(line, lines) if table.breaks_off(line) else [line] for line in lines)
    for line in itertools.chain.from_iterable(rows):
        try:
            yield from filter(None, [table.read(line)])
        except BadLine as error:
            complain(f"sacct's row {line.partition(found[1])[0][:40]!r}: {error}")
