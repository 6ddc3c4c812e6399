"""What a run has used of its host's GPUs and energy so far, and the figures that follow from it.

model.gpu_shares and model.energy add to it at each poll. Checkpoints store these fields by name.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True, slots=True)
class GpuUse:
    """Of one GPU, or of all those that a run holds and that have not been identified."""

    uuid: str | None = None
    index: int | None = None  # as nvidia-smi numbers it
    model: str | None = None
    measured: float = 0.0  # these four are seconds
    busy: float = 0.0
    idle: float = 0.0
    shared: float = 0.0
    usage: float | None = None  # this and `memory` are of the latest poll
    memory: int | None = None
    memory_peak: int | None = None
    joules: float | None = None


class JobGpu(BaseModel):
    """One of a job's GPUs, as every output shows it."""

    model_config = ConfigDict(frozen=True, extra="allow")

    uuid: str
    index: int | None = None
    model: str | None = None
    utilization: float | None = None
    usage: float | None = None
    memory_bytes: int | None = None
    memory_peak_bytes: int | None = None
    energy_joules: int | None = None
    shared: bool = False


@dataclass(frozen=True, slots=True)
class DeviceUse:
    host_joules: float | None = None
    gpus: tuple[GpuUse, ...] = ()
    gpu_usage: float | None = None
    gpu_memory_peak: int | None = None
    # It worked on a GPU other than those that its registered numbers seemed to name.
    has_wrong_numbers: bool = False

    @property
    def gpu_joules(self) -> float | None:
        joules: float | None = sum_known([gpu.joules for gpu in self.gpus])
        return joules

    def figures(self, is_finished: bool = False) -> dict[str, Any]:
        """By the names of Run's fields."""
        gpu_joules = self.gpu_joules
        figures = {"energy_joules": _whole(sum_known([self.host_joules, gpu_joules]))}
        if not self.gpus:
            return figures
        times = {
            f"gpu_{name}_seconds": round(sum(getattr(gpu, name) for gpu in self.gpus), 3)
            for name in ("measured", "busy", "idle", "shared")
        }
        measured = sum(gpu.measured for gpu in self.gpus)
        known = times | {
            "gpu_utilization": _mean(sum(gpu.busy for gpu in self.gpus), measured),
            "gpus_used": sum(gpu.busy > 0 for gpu in self.gpus),
        }
        return {
            **figures,
            **(known if measured else {}),
            "gpu_usage": None if is_finished else self.gpu_usage,
            "gpu_memory_bytes": None if is_finished else sum_known([g.memory for g in self.gpus]),
            "gpu_memory_peak_bytes": self.gpu_memory_peak,
            "gpu_energy_joules": _whole(gpu_joules),
            "gpu_devices": [_shown(gpu, is_finished) for gpu in self.gpus if gpu.uuid],
        }


def _shown(gpu: GpuUse, is_finished: bool) -> dict[str, Any]:
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "model": gpu.model,
        "utilization": _mean(gpu.busy, gpu.measured),
        "usage": None if is_finished else gpu.usage,
        "memory_bytes": None if is_finished else gpu.memory,
        "memory_peak_bytes": gpu.memory_peak,
        "energy_joules": _whole(gpu.joules),
        "shared": gpu.shared > 0,
    }


def sum_known(values: list[Any]) -> Any:
    """None if every value is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _mean(busy: float, measured: float) -> float | None:
    return round(busy / measured, 6) if measured else None


def _whole(joules: float | None) -> int | None:
    return None if joules is None else round(joules)
