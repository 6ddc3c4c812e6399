"""Reads the host's identity, tick and cores."""

import os
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cputally.model.machine import Machine
from cputally.util.cpulist import parse_cpu_list
from cputally.util.text import decode

CPU_DIRECTORY = Path("/sys/devices/system/cpu")
CLOCK_MONOTONIC_COARSE = 6  # its resolution is the kernel's tick
NOHZ_FULL_TICK = 1.0


def read_cpu_list(path: Path) -> frozenset[int]:
    try:
        return parse_cpu_list(path.read_text())
    except OSError:
        return frozenset()


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def read_machine(cpu_directory: Path = CPU_DIRECTORY) -> Machine:
    core_of = {
        cpu: min(read_cpu_list(cpu_directory / f"cpu{cpu}/topology/thread_siblings_list") | {cpu})
        for cpu in read_cpu_list(cpu_directory / "online")
    }
    tickless = read_cpu_list(cpu_directory / "nohz_full")
    return Machine(
        host=decode(socket.gethostname()),
        boot_id=boot_id(),
        tick=NOHZ_FULL_TICK if tickless else time.clock_getres(CLOCK_MONOTONIC_COARSE),
        core_of=core_of,
        threads_per_core=max(Counter(core_of.values()).values(), default=1),
    )


class MachineReader:
    """Gives the machine as it is now. CPUs and sibling threads can come and go at any time."""

    def __init__(self, cpu_directory: Path = CPU_DIRECTORY) -> None:
        self._directory = cpu_directory
        self._online_file = -1  # kept open, since it is read every second
        with suppress(OSError):
            self._online_file = os.open(cpu_directory / "online", os.O_RDONLY)
        self._machine = read_machine(cpu_directory)

    def __call__(self) -> Machine:
        """Returns the same object until something changes."""
        try:
            online = parse_cpu_list(os.pread(self._online_file, 1 << 15, 0).decode())
        except OSError:
            return self._machine
        if online and online != self._machine.core_of.keys():
            # The host's name is part of each run's key, so it stays as it was.
            self._machine = replace(read_machine(self._directory), host=self._machine.host)
        return self._machine
