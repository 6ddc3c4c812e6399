"""Builds prometheus-client's metric families."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.samples import Sample

Labels = dict[str, str]


def family(name: str, documentation: str, series: Iterable[tuple[Labels, float | None]]) -> Metric:
    """A counter if its name ends in `_total`, else a gauge. A value of None gives no series."""
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(name.removesuffix("_total"), documentation, kind)
    metric.samples = [Sample(name, labels, value) for labels, value in series if value is not None]
    return metric


def single(name: str, documentation: str, value: float) -> Metric:
    return family(name, documentation, [({}, value)])
