"""How each kind of value is shown to people. JSON and CSV have the plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from cputally.util.units import (
    format_energy,
    format_hms,
    format_hours,
    format_number,
    format_share,
    format_size,
)

UNITS: dict[str, "Unit"] = {}


@dataclass(frozen=True)
class Unit:
    name: str  # by which a table's JSON refers to it
    show: Callable[[Any], str]
    is_number: bool = True
    label: str = ""  # what a shown number counts, if it does not say so itself
    in_words: Callable[[Any], str] | None = None  # for a sentence, if that differs

    def __post_init__(self) -> None:
        UNITS[self.name] = self

    def in_sentence(self, value: Any) -> str:
        return (self.in_words or self.show)(value)


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _short_time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 60 else format_hms(seconds)


def _local_date(epoch: float) -> str:
    return f"{datetime.fromtimestamp(int(epoch)):%Y-%m-%d %H:%M:%S}"


def _short_date(iso: str) -> str:
    return iso[:19].replace("T", " ").removesuffix(" 00:00:00")


TEXT = Unit("text", _text, is_number=False)
DATE = Unit("date", _local_date, is_number=False)
ISO_DATE = Unit("iso_date", _short_date, is_number=False)
SECONDS = Unit("seconds", format_hms, in_words=_short_time)
CPU_SECONDS = Unit("cpu_seconds", format_hours, label="CPU hours")
GIB_SECONDS = Unit("gib_seconds", format_hours, label="GiB hours")
GPU_SECONDS = Unit("gpu_seconds", format_hours, label="GPU hours")
JOULES = Unit("joules", format_energy)
BYTES = Unit("bytes", format_size)
CPUS = Unit("cpus", "{:.2f}".format)
SHARE = Unit("share", format_share)
NUMBER = Unit("number", format_number)
WHOLE = Unit("whole", lambda number: str(int(number)))
COUNT = Unit("count", "{:,}".format)
MONEY = Unit("money", lambda amount: f"{Decimal(amount):,f}")
