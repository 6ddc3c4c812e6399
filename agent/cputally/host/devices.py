"""Which kinds of device this host has, from the names in sysfs alone, which cannot hang."""

from pathlib import Path

from cputally.host.sysfs import read_word


def gpu_makers(sysfs: Path) -> list[str]:
    drivers = {"nvidia": "nvidia", "amd": "amdgpu"}
    return [maker for maker, driver in drivers.items() if (sysfs / "module" / driver).exists()]


def may_have_energy_meter(sysfs: Path) -> bool:
    names = (*sysfs.glob("class/hwmon/*/name"), *sysfs.glob("class/hwmon/*/device/name"))
    return (
        (sysfs / "cray/pm_counters").exists()
        or any(sysfs.glob("class/powercap/intel-rapl:*"))
        or any(read_word(name) == "power_meter" for name in names)
    )
