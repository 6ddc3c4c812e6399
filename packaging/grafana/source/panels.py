"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
_CARRIED = "${__url_time_range}&${datasource:queryparam}&${cluster:queryparam}"
_LINKS = {
    "jobid": "/d/cputally-job?var-scheduler=${__data.fields.scheduler:percentencode}"
    "&var-jobid=${__value.raw:percentencode}",
    "instance": "/d/cputally-node?var-instance=${__value.raw:percentencode}",
}


class Figure(NamedTuple):
    title: str
    query: str
    unit: str = "short"


def _target(index: int, query: str, **settings: object) -> Json:
    if "$__rate_interval" in query:
        # Grafana makes it four times this, or else four times the data source's own setting,
        # which is 15 s unless changed. That would hold one sample of a 60 s scrape, and no rate.
        settings = {"interval": "1m", **settings}
    return {"refId": ascii_uppercase[index], "datasource": DATASOURCE, "expr": query, **settings}


def _panel(kind: str, title: str, description: str, targets: list[Json], **rest: object) -> Json:
    common = {"type": kind, "title": title, "description": description, "datasource": DATASOURCE}
    return {**common, "targets": targets, **rest}


def _override(name: str, **properties: object) -> Json:
    listed = [{"id": key, "value": value} for key, value in properties.items()]
    return {"matcher": {"id": "byName", "options": name}, "properties": listed}


def stat(title: str, query: str, description: str, unit: str = "short") -> Json:
    return _panel(
        "stat",
        title,
        description,
        [_target(0, query, instant=True, range=False)],
        fieldConfig={"defaults": {"unit": unit, "noValue": "-"}, "overrides": []},
        options={
            "colorMode": "none",
            "graphMode": "none",
            "reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False},
        },
    )


def graph(
    title: str,
    lines: Mapping[str, str],
    description: str,
    unit: str = "short",
    stacked: bool = False,
) -> Json:
    """`lines` maps each legend to its query."""
    style = {
        "fillOpacity": 40 if stacked else 0,
        "showPoints": "auto",
        "stacking": {"group": "A", "mode": "normal" if stacked else "none"},
    }
    return _panel(
        "timeseries",
        title,
        description,
        [_target(n, q, legendFormat=name, range=True) for n, (name, q) in enumerate(lines.items())],
        fieldConfig={"defaults": {"unit": unit, "min": 0, "custom": style}, "overrides": []},
        options={
            "legend": {"displayMode": "list", "placement": "bottom", "showLegend": True},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
    )


def table(title: str, figures: Sequence[Figure], description: str) -> Json:
    """Rows are merged on the labels that the queries share. A figure with no title adds labels."""
    values = [f"Value #{ascii_uppercase[n]}" for n in range(len(figures))]
    titles = dict(zip(values if len(values) > 1 else ["Value"], figures, strict=True))
    organize = {
        "excludeByName": {"Time": True} | {v: True for v, f in titles.items() if not f.title},
        "renameByName": {value: figure.title for value, figure in titles.items() if figure.title},
    }
    overrides = [_override(f.title, unit=f.unit) for f in figures if f.title]
    overrides += [
        _override(label, links=[{"title": "Open", "url": f"{url}&{_CARRIED}"}])
        for label, url in _LINKS.items()
    ]
    first = next(figure.title for figure in figures if figure.title)
    return _panel(
        "table",
        title,
        description,
        [
            _target(n, f.query, format="table", instant=True, range=False)
            for n, f in enumerate(figures)
        ],
        fieldConfig={"defaults": {"noValue": "-"}, "overrides": overrides},
        options={"showHeader": True, "sortBy": [{"displayName": first, "desc": True}]},
        transformations=[{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
    )


def variable(label: str, selector: str, optional: bool = False) -> Json:
    """Grafana escapes an optional one as a regular expression, so match it with `=~`."""
    query = f"label_values({selector}, {label})"
    chosen = {"includeAll": True, "allValue": ".*", "current": {"text": "All", "value": "$__all"}}
    return {
        "name": label,
        "type": "query",
        "datasource": DATASOURCE,
        "definition": query,
        "query": query,
        "refresh": 2,  # when the time range changes
        "sort": 3 if label == "instance" else 4,  # by number: nodes upwards, and new jobs first
        **(chosen if optional else {}),
    }


def dashboard(name: str, variables: Sequence[Json], rows: Sequence[Sequence[Json]]) -> Json:
    """The panels of a row share its width evenly."""
    panels: list[Json] = []
    top = 0
    for row in rows:
        width, height = GRID_WIDTH // len(row), 4 if row[0]["type"] == "stat" else 9
        for index, panel in enumerate(row):
            place = {"x": index * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, **panel, "gridPos": place})
        top += height
    source = {"name": "datasource", "type": "datasource", "query": "prometheus"}
    siblings = {"type": "dashboards", "tags": ["cputally"], "includeVars": True, "keepTime": True}
    return {
        "uid": f"cputally-{name}",
        "title": f"cputally / {name.title()}",
        "tags": ["cputally"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "links": [siblings],
        "templating": {"list": [source, *variables]},
        "panels": panels,
    }
