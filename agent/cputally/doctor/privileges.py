"""What a process may do. A unit can take from the agent what root's shell has."""

import os
import stat
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from cputally.doctor.check import Status
from cputally.doctor.survey import read
from cputally.host.mounts import Mount, is_read_only, read_mounts


class Capability(IntEnum):
    CAP_DAC_OVERRIDE = 1
    CAP_DAC_READ_SEARCH = 2
    CAP_KILL = 5
    CAP_SYS_PTRACE = 19


@dataclass(frozen=True)
class Privileges:
    of_agent: bool  # or else doctor's own, standing in for them
    uid: int
    groups: frozenset[int]
    capabilities: int
    mounts: list[Mount]

    @property
    def who(self) -> str:
        return f"the agent (uid {self.uid})" if self.of_agent else f"an agent run as uid {self.uid}"

    def grade(self, status: Status) -> Status:
        """Lowers the severity when doctor is not root, since the agent may have more rights."""
        return status if self.of_agent or self.uid == 0 else "note"

    def has(self, capability: Capability) -> bool:
        return bool(self.capabilities >> capability & 1)

    def why_not_writable(self, path: Path) -> str | None:
        if is_read_only(path.resolve(), self.mounts):
            return "it is mounted read-only"
        try:
            status = path.stat()
        except OSError:  # gone, or hidden from doctor
            return None
        bit = stat.S_IWGRP if status.st_gid in self.groups else stat.S_IWOTH
        bit = stat.S_IWUSR if status.st_uid == self.uid else bit
        if status.st_mode & bit or self.has(Capability.CAP_DAC_OVERRIDE):
            return None
        return f"it belongs to uid {status.st_uid}, with mode {stat.S_IMODE(status.st_mode):o}"


def read_privileges(agent_pid: int | None) -> Privileges:
    process = Path("/proc", str(agent_pid or "self"))
    text = read(process / "status")
    if agent_pid and not text:  # /proc is mounted with hidepid
        return read_privileges(None)
    status = dict(line.partition(":")[::2] for line in (text or "").split("\n"))
    return Privileges(
        of_agent=bool(agent_pid),
        uid=int(status["Uid"].split()[1]) if text else os.geteuid(),
        groups=frozenset(
            map(int, status.get("Gid", "").split() + status.get("Groups", "").split())
        ),
        capabilities=int(status.get("CapEff", "0"), 16),
        mounts=_mounts_of(process),
    )


def _mounts_of(process: Path) -> list[Mount]:
    try:
        return read_mounts(process)
    except OSError:  # it has ended, or is hidden
        return []
