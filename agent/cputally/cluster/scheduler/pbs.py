"""Reads the accounting logs of PBS or Torque, which have a file for each day, and its hosts."""

import io
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO, cast

from cputally.cluster.accounting.calendar import SECOND, Period, microseconds
from cputally.cluster.scheduler.commands import Commands
from cputally.cluster.store.machine import HostState
from cputally.formats.node_lists import read_nodes
from cputally.formats.saved.reader import SavedText
from cputally.model.job import Job
from cputally.util.errors import CputallyError


def default_folder() -> Path:
    """Return where this host's PBS server keeps them, by the rules of its own commands."""
    home = os.environ.get("PBS_HOME")
    with suppress(OSError):
        config = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text(errors="replace")
        home = home or next(iter(re.findall(r"^PBS_HOME=(\S+)", config, re.M)), None)
    return Path(home or "/var/spool/pbs") / "server_priv/accounting"


class _WholeLines(io.TextIOWrapper):
    """Leaves out a last line that the server is still writing."""

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        line = super().readline(size)
        return line if line.endswith("\n") or len(line) == size else ""


class Pbs:
    def __init__(self, folder: Path, stop: threading.Event) -> None:
        self._commands = Commands(stop)
        self._folder = folder
        self._hosts: set[str] = set()

    def _days(self) -> list[str]:
        try:
            return sorted(n for n in os.listdir(self._folder) if re.fullmatch(r"(19|2\d)\d{6}", n))
        except OSError as error:
            raise CputallyError(
                f"cannot read PBS's logs in {self._folder}: {error.strerror}. Let this user read "
                "them, or name their folder in cluster.pbs_accounting"
            ) from error

    def cluster_name(self) -> str | None:
        return None

    def check_access(self) -> None:
        if not self._days():
            raise CputallyError(f"{self._folder} has no accounting log; see cluster.pbs_accounting")

    def earliest(self) -> int:
        return microseconds(datetime.strptime(self._days()[0], "%Y%m%d").timestamp())

    def hosts(self) -> list[str]:
        """Return the hosts that the logs have named since the service started."""
        return sorted(self._hosts)

    def host_states(self) -> list[HostState]:
        try:
            listed = read_nodes(self._commands.text("pbsnodes", "-a"), {})
        except ValueError as error:
            raise CputallyError(f"pbsnodes: {error}") from error
        found = []
        for host in listed.hosts:
            pools = {pool for place in host.places for pool in place.pools.values()}
            cpus, memory, gpus = (
                round(sum(listed.capacity.get(pool, 0) for pool in pools if pool[1] == name))
                for name in ("ncpus", "mem", "ngpus")
            )
            queues = sorted({queue for place in host.places for queue in place.queues})
            is_down = all(
                re.search("down|offline|unknown|stale", each.state, re.I) for each in host.places
            )
            found.append(
                HostState(host.name, cpus, memory, gpus, queues, is_down and not host.tenants)
            )
        return found

    def events(self, since: int) -> None:
        """PBS keeps no history of its hosts."""

    def accounts(self, cluster: str | None) -> None:
        """Nor has it a tree of accounts."""

    def jobs(self, period: Period, complain: Callable[[str], None]) -> Iterator[Job]:
        """Yield each job that the logs of the period's days tell of."""
        first, last = (f"{datetime.fromtimestamp(moment / SECOND):%Y%m%d}" for moment in period)
        with closing(SavedText(complain)) as text:
            for path in (self._folder / day for day in self._days() if first <= day <= last):
                try:
                    with _WholeLines(path.open("rb"), "utf-8", "replace") as lines:
                        if lines.readline(1 << 26):
                            lines.seek(0)
                            text.read_text(str(path), cast(TextIO, lines))
                except OSError as error:
                    raise CputallyError(f"cannot read {path}: {error.strerror}") from error
            for job in text.jobs():
                self._hosts.update(host for each in job.attempts for host in each.host_names)
                yield job
