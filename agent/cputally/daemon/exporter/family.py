"""Builds prometheus-client's metric families."""

from collections.abc import Iterable, Sequence
from itertools import repeat

from prometheus_client import Metric
from prometheus_client.samples import Sample

Labels = dict[str, str]
# Sample's own constructor is Python code, and would be a tenth of a scrape.
_new_tuple = tuple.__new__
_OPTIONAL_FIELDS = tuple(Sample._field_defaults.values())


def family(name: str, documentation: str, series: Iterable[tuple[Labels, float | None]]) -> Metric:
    """A counter if its name ends in `_total`, else a gauge. A value of None gives no series."""
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(name.removesuffix("_total"), documentation, kind)
    metric.samples = [
        _new_tuple(Sample, (name, labels, value, *_OPTIONAL_FIELDS))
        for labels, value in series
        if value is not None
    ]
    return metric


def column(
    name: str, documentation: str, labels: Sequence[Labels], values: Sequence[float | None]
) -> Metric:
    """Return what `family` would for these pairs. If all are known, it takes half the time."""
    if None in values:
        return family(name, documentation, zip(labels, values, strict=True))
    metric = family(name, documentation, ())
    samples = zip(repeat(name), labels, values, *map(repeat, _OPTIONAL_FIELDS), strict=False)
    metric.samples = list(map(_new_tuple, repeat(Sample), samples))
    return metric


def single(name: str, documentation: str, value: float) -> Metric:
    return family(name, documentation, [({}, value)])
