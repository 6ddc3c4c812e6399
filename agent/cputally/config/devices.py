"""The [devices] section: GPUs and energy."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cputally.config.fields import Duration, FilePath, Flag, Section, between
from cputally.model.gpu_sample import Numbering
from cputally.model.registration import MAX_GPU_NAME, MAX_GPUS

Uuid = Annotated[str, Field(pattern=r"^(GPU|MIG)-[\w./:-]+\Z", max_length=MAX_GPU_NAME)]
EnergySource = Literal["auto", "rapl", "hwmon", "cray", "off"]


class Devices(Section):
    # At most a minute, since an AMD package's energy counter can wrap in under four.
    interval: Annotated[Duration, between(0.1, 60)] = 10
    timeout: Annotated[Duration, between(0.1, 3600)] = 60
    gpus: Flag = True
    gpu_numbering: Literal["auto", "index", "minor"] = "auto"
    gpu_order: Annotated[tuple[Uuid, ...], Field(max_length=MAX_GPUS)] = ()
    energy: EnergySource = "auto"
    meter_includes_gpus: Flag = True
    sysfs: FilePath = Path("/sys")

    @property
    def numbering(self) -> Numbering:
        return self.gpu_order or self.gpu_numbering
