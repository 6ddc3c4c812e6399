"""Which block devices are stacked on which: LVM, md, dm-crypt and loop devices, by sysfs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cputally.host.mounts import device_of

DEEPEST_STACK = 16


def devices_above(devices: Sequence[str], sysfs: Path) -> list[list[int]]:
    """For each MAJOR:MINOR, the places in the list of the nearest devices that are built on it."""
    above: dict[str, list[int]] = {device: [] for device in devices}
    for place, device in enumerate(devices):
        layer = {device}
        for _ in range(DEEPEST_STACK):
            layer = {lower for upper in layer for lower in _directly_beneath(upper, sysfs)}
            for listed in layer.intersection(above) - {device}:
                above[listed].append(place)
            layer.difference_update(above)
    return list(above.values())


def _directly_beneath(device: str, sysfs: Path) -> Iterator[str]:
    folder = sysfs / "dev/block" / device
    with suppress(OSError):  # it may have been removed
        for part in (folder / "slaves").iterdir():
            yield _whole_disk(part)
    with suppress(OSError):
        image = os.fsdecode((folder / "loop/backing_file").read_bytes()).removesuffix("\n")
        yield _whole_disk(sysfs / "dev/block" / device_of(Path(image)))


def _whole_disk(folder: Path) -> str:
    """The kernel counts a partition's requests under its disk."""
    disk = folder / ".." if (folder / "partition").exists() else folder
    return (disk / "dev").read_text().strip()
