"""Finds and reads the host's energy meter. A read can wait for the BMC, so a worker calls it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cputally.config.devices import EnergySource
from cputally.host.sysfs import read_number, read_word
from cputally.model.energy import MeterReading
from cputally.util.errors import CputallyError

MICRO = 1e6


class MeterFile(NamedTuple):
    path: Path
    divisor: float = MICRO
    is_power: bool = False
    wraps_at: float | None = None


class HostMeter(NamedTuple):
    source: str
    files: tuple[MeterFile, ...]  # whose energies add up to the host's
    is_whole_node: bool

    def read(self) -> list[MeterReading]:
        """Raises CputallyError."""
        readings = []
        for path, divisor, is_power, wraps_at in self.files:
            if (value := read_number(path, divisor)) is None:
                cause = "it has no number" if os.access(path, os.R_OK) else "permission denied"
                raise CputallyError(
                    f"cannot read {path}: {cause if path.exists() else 'it is gone'}"
                )
            joules, watts = (None, value) if is_power else (value, None)
            readings.append(MeterReading(str(path), joules, watts, wraps_at))
        return readings


def _cray(sysfs: Path) -> HostMeter:
    file = sysfs / "cray/pm_counters/energy"
    return HostMeter("cray", (MeterFile(file, divisor=1),) * file.exists(), is_whole_node=True)


def _hwmon(sysfs: Path) -> HostMeter:
    """ACPI's meter. Many servers have one that always says 0."""
    files = (
        MeterFile(file, is_power=True)
        for chip in sorted(sysfs.glob("class/hwmon/*"))
        for folder in (chip, chip / "device")
        if read_word(folder / "name") == "power_meter"
        and read_number(file := folder / "power1_average")
    )
    return HostMeter("hwmon", tuple(files)[:1], is_whole_node=True)


def _rapl(sysfs: Path) -> HostMeter:
    """Packages and DRAM. `core` and `uncore` lie within a package, and all lie within `psys`."""
    zones = {
        zone: read_word(zone / "name") or ""
        for zone in sorted(sysfs.glob("class/powercap/intel-rapl:*"))
    }

    def named(*kinds: str) -> Iterator[MeterFile]:
        for zone, name in zones.items():
            if name.startswith(kinds):
                wraps_at = read_number(zone / "max_energy_range_uj", MICRO)
                yield MeterFile(zone / "energy_uj", wraps_at=wraps_at)

    return HostMeter("rapl", tuple(named("package", "dram")) or tuple(named("psys")), False)


_FINDERS: dict[str, Callable[[Path], HostMeter]] = {"cray": _cray, "hwmon": _hwmon, "rapl": _rapl}


def find_meter(sysfs: Path, wanted: EnergySource) -> HostMeter | None:
    meters = (find(sysfs) for source, find in _FINDERS.items() if wanted in (source, "auto"))
    return next((meter for meter in meters if meter.files), None)
