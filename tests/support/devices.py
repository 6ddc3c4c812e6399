"""A made-up sysfs, and NVIDIA GPUs behind the stand-in library in nvml.c."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

LOST, HANGS = 15, -1
GIB = 1 << 30


def write(path, value):
    """Atomically, since the agent reads it meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (unfinished := path.with_name(".new")).write_text(f"{value}\n")
    unfinished.replace(path)


def rapl_zone(sysfs, number, name, joules=0, wraps_at=262143.32885):
    zone = sysfs / f"class/powercap/intel-rapl:{number}"
    write(zone / "name", name)
    write(zone / "max_energy_range_uj", round(wraps_at * 1e6))
    write(zone / "energy_uj", round(joules * 1e6))


@dataclass
class Gpu:
    """-1 is "not supported". Instances follow the whole GPUs."""

    uuid: str
    minor: int
    parent: int = -1
    is_split: int = 0
    fault: int = 0
    busy: int = 0
    has_buffer: int = 1
    memory: int = 0
    millijoules: int = 0
    milliwatts: int = -1
    processes: list = field(default_factory=list)  # each a pid, its memory and its work

    def __str__(self):
        *values, processes = vars(self).values()
        return " ".join(map(str, [*values, len(processes), *(n for p in processes for n in p)]))


class Nvidia:
    def __init__(self, directory, *gpus):
        self.gpus, self.sysfs, self._state = list(gpus), directory / "sys", directory / "gpus"
        (self.sysfs / "module/nvidia").mkdir(parents=True)
        source, library = Path(__file__).with_name("nvml.c"), directory / "libnvidia-ml.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        self.variables = {"LD_LIBRARY_PATH": str(directory), "NVML_STATE": str(self._state)}
        self.environment = os.environ | self.variables
        self.save()

    def set(self, index, **fields):
        vars(self.gpus[index]).update(fields)
        self.save()

    def save(self):
        write(self._state, "\n".join(map(str, self.gpus)))

    def config(self, more="", interval=0.1):
        return f'[devices]\nsysfs = "{self.sysfs}"\ninterval = {interval}\n{more}\n'


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]
