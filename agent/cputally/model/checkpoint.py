"""An open run as the ledger stores it, so that the next agent can go on with it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from pydantic_core import to_json

from cputally.model.reading import Reading
from cputally.model.run import Run
from cputally.model.stored import Json, StoredFormat, UnknownFields
from cputally.model.tracked_run import TrackedRun

# Users' text cannot hold this, since JSON escapes their quotes.
READING_MARK = b',"reading":{"at":'
# Format 1 stored a reading as a list: its time, these figures, and read_while_empty.
_FORMAT_1_FIGURES = """
    cput cput_user cput_system throttled waiting usage_cpus peak_cpus memory_bytes memory_peak_bytes
    memory_limit_bytes memory_resident_bytes memory_resident_peak_bytes memory_anon_bytes
    memory_cache_bytes memory_shmem_bytes memory_swap_cached_bytes oom_kills
"""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    run: TrackedRun
    reading: Reading
    at: float
    parent_inode: int
    unknown: Annotated[UnknownFields, Field(exclude=True)] = ()

    @staticmethod
    def load(text: bytes | str) -> "Checkpoint":
        """Raises ValueError."""
        checkpoint, unknown = CHECKPOINT_FORMAT.load(text)
        return replace(checkpoint, unknown=unknown)

    def dump(self) -> bytes:
        return CHECKPOINT_FORMAT.dump(self, self.unknown)

    def dump_reading(self) -> bytes:
        """Return the end of `dump`, from READING_MARK on. Most checkpoints change no more."""
        reading = {name: getattr(self.reading, name) for name in Reading.__slots__}
        end = {"reading": reading, "at": self.at, "parent_inode": self.parent_inode}
        return b"," + to_json(end).removeprefix(b"{")

    def job(self) -> Run:
        return self.run.job(self.reading, self.at, empty_after=math.inf)


def _name_the_figures(stored: Json) -> None:
    at, *values, read_while_empty = stored["reading"]
    figures = dict(zip(_FORMAT_1_FIGURES.split(), values, strict=True))
    stored["reading"] = {"at": at, "figures": _known(figures), "read_while_empty": read_while_empty}
    run = stored["run"]
    run["allocation"] = run.pop("share")
    run["earlier_peaks"] = _known(
        {
            "peak_cpus": run.pop("earlier_peak_cpus", None),
            "memory_resident_peak_bytes": run.pop("earlier_resident_peak", None),
        }
    )


def _known(figures: Json) -> Json:
    return {name: value for name, value in figures.items() if value is not None}


CHECKPOINT_FORMAT = StoredFormat(Checkpoint, upgrades=[_name_the_figures])
