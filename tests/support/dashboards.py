"""The shipped dashboards."""

import json
from pathlib import Path

PACKAGING = Path(__file__).parents[2] / "packaging"
DASHBOARDS = {p.stem: json.loads(p.read_text()) for p in sorted(PACKAGING.glob("grafana/*.json"))}


def targets(dashboard):
    """Each query, after the title of its panel."""
    return [(p["title"], target) for p in dashboard["panels"] for target in p["targets"]]


def query_variables(dashboard):
    return [v for v in dashboard["templating"]["list"] if v["type"] == "query"]
