"""Reads AMD's GPUs from sysfs. A read can wait for the GPU, so a worker thread calls it."""

import re
from contextlib import suppress
from pathlib import Path

from cputally.host.sysfs import read_number, read_word
from cputally.model.gpu_sample import GpuProcess, GpuSample

MICRO = 1e6
POWER_FILES = ("power1_average", "power1_input")


class AmdGpus:
    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs

    def read(self) -> list[GpuSample]:
        cards = {
            (node / "device").resolve(): int(node.name.removeprefix("renderD"))
            for node in self._sysfs.glob("class/drm/renderD[0-9]*")
            if (node / "device/mem_info_vram_used").exists()
        }
        processes = self._processes()
        in_pci_order = sorted(cards, key=lambda card: card.name)
        return [
            _sample(card, index, cards[card], processes.get(cards[card]))
            for index, card in enumerate(in_pci_order)
        ]

    def close(self) -> None:
        pass

    def _processes(self) -> dict[int, tuple[GpuProcess, ...]]:
        """By the minor of each GPU's render node. ROCm says what memory they hold, and no more."""
        kfd, found = self._sysfs / "class/kfd/kfd", {}
        pids = [folder for folder in kfd.glob("proc/*") if folder.name.isdecimal()]
        for node in kfd.glob("topology/nodes/*"):
            with suppress(OSError):
                properties = (node / "properties").read_text("ascii")
                if minor := re.search(r"^drm_render_minor ([1-9]\d*)", properties, re.MULTILINE):
                    name = f"vram_{read_word(node / 'gpu_id')}"
                    found[int(minor[1])] = tuple(
                        GpuProcess(int(pid.name), int(size), None)
                        for pid in pids
                        if (size := read_number(pid / name))
                    )
        return found


def _sample(
    card: Path, index: int, minor: int, processes: tuple[GpuProcess, ...] | None
) -> GpuSample:
    memory = read_number(card / "mem_info_vram_used")
    files = (file for name in POWER_FILES for file in card.glob(f"hwmon/*/{name}"))
    meters = (read_number(file, MICRO) for file in files)
    # A divided MI300 shows as several devices, which the scheduler numbers and hands out one by
    # one. The package's own figures say nothing of any one of them.
    is_partitioned = read_word(card / "current_compute_partition") not in (None, "SPX")
    return GpuSample(
        uuid=f"GPU-{read_word(card / 'unique_id') or card.name}",  # as ROCm spells it
        position=index,
        minor=minor,
        is_partitioned=is_partitioned,
        utilization=None if is_partitioned else read_number(card / "gpu_busy_percent", 100),
        memory=None if memory is None else int(memory),
        watts=next((watts for watts in meters if watts is not None), None),
        processes=processes,
        problem="its files cannot be read" if memory is None else None,
    )
