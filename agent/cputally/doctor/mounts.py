"""A process's view of the mounts."""

import re
from pathlib import Path
from typing import NamedTuple

from cputally.doctor.survey import read


class Mount(NamedTuple):
    point: Path
    kind: str
    options: frozenset[str]


def read_mounts(process: Path = Path("/proc/self")) -> list[Mount]:
    lines = (line.split(" ") for line in (read(process / "mounts") or "").split("\n") if line)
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
