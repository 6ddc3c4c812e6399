"""The vocabulary in which a resource declares its figures.

A figure is a field of a Resource, annotated with where it comes from, its metric and its column.
The sampler's table, the metrics, JSON, CSV, totals, profiles, the summary and `top` are all built
from those annotations. docs/architecture.md walks through adding one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from cputally.model.units import Unit

MICROSECONDS = 1e6
Annotation = TypeVar("Annotation")


class Resource(BaseModel):
    """A group of figures that Run inherits. Each is None where it could not be measured."""

    model_config = ConfigDict(defer_build=True)  # only Run itself is ever validated

    # A file that exists only if the resource's controller is enabled for the cgroup. Without it,
    # the sampler does not try the resource's other files.
    marker_file: ClassVar[str | None] = None


@dataclass(frozen=True)
class FromFile:
    """Read from a file of the job's cgroup, in one of the kernel's three formats:

    a single value (no `key`), lines of `key value`, or lines of `line key=value key=value`.
    With `by_disk` it has such a line for each block device, and one layer of them is added up.
    """

    file: str
    key: str = ""
    line: str = ""
    by_disk: bool = False
    divisor: float | None = None  # turns the file's unit into the figure's


@dataclass(frozen=True)
class SumOf:
    left: str
    right: str


@dataclass(frozen=True)
class PeakOf:
    """The highest value that another figure had when sampled. It outlives agent restarts."""

    figure: str


@dataclass(frozen=True)
class InProfile:
    """Profiles keep its value over time. They store it by this number, which must never change."""

    number: int


@dataclass(frozen=True)
class Gauge:
    name: str  # follows `cputally_job_`
    help: str


@dataclass(frozen=True)
class Counter(Gauge):
    def __post_init__(self) -> None:
        if not self.name.endswith("_total"):
            raise ValueError(f"the name of the counter {self.name} must end in _total")


@dataclass(frozen=True)
class Display:
    """How people are shown a figure. JSON and CSV have every figure, with or without this."""

    title: str
    unit: Unit
    # The row of `cputally job` that it joins, and its words there, with {} for the value.
    summary: tuple[str, str] | None = None
    hide_zero: bool = False  # in the summary
    total: Literal["sum", "max"] | None = None  # how `jobs --totals` combines it
    top_priority: int | None = None  # in `top`: the higher, the sooner a narrow terminal drops it


@dataclass(frozen=True)
class Figure:
    """One field of a resource, with its annotations sorted out."""

    name: str
    marker_file: str | None
    source: FromFile | SumOf | PeakOf | None  # None: the model works it out
    metric: Gauge | None
    display: Display | None
    in_profile: InProfile | None


def figures_of(resources: Iterable[type[Resource]]) -> tuple[Figure, ...]:
    return tuple(
        Figure(
            name,
            resource.marker_file,
            _first(field.metadata, FromFile)
            or _first(field.metadata, SumOf)
            or _first(field.metadata, PeakOf),
            _first(field.metadata, Gauge),
            _first(field.metadata, Display),
            _first(field.metadata, InProfile),
        )
        for resource in resources
        for name, field in resource.model_fields.items()
    )


def _first(annotations: Iterable[object], kind: type[Annotation]) -> Annotation | None:
    return next((each for each in annotations if isinstance(each, kind)), None)
