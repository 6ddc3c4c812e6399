"""A process's view of the mounts."""

import os
import re
from pathlib import Path
from typing import NamedTuple

OWN_PROCESS = Path("/proc/self")


class Mount(NamedTuple):
    point: Path
    kind: str
    options: frozenset[str]


def read_mounts(process: Path = OWN_PROCESS) -> list[Mount]:
    table = os.fsdecode((process / "mounts").read_bytes())
    lines = (line.split(" ") for line in table.split("\n") if line)
    return [
        Mount(Path(_unescape(point)), kind, frozenset(options.split(",")))
        for _, point, kind, options, *_ in lines
    ]


def _unescape(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def is_read_only(path: Path, mounts: list[Mount]) -> bool:
    holders = [mount for mount in reversed(mounts) if path.is_relative_to(mount.point)]
    nearest = max(holders, key=lambda mount: len(mount.point.parts), default=None)
    return nearest is not None and "ro" in nearest.options


def device_of(path: Path) -> str:
    """The MAJOR:MINOR of the mount that holds a file. Unlike stat, this cannot hang on NFS."""
    table = os.fsdecode((OWN_PROCESS / "mountinfo").read_bytes())
    lines = (line.split(" ") for line in table.split("\n") if line)
    devices = {Path(_unescape(point)): device for _, _, device, _, point, *_ in lines}
    return next((devices[folder] for folder in path.parents if folder in devices), "0:0")
