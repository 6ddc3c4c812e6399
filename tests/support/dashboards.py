"""The shipped dashboards, and their queries."""

import contextlib
import json
import math
import re
import time
from pathlib import Path
from urllib.parse import urlencode

from cputally.util.units import parse_duration
from tests.support.agent import fetch
from tests.support.wait import wait_for

PACKAGING = Path(__file__).parents[2] / "packaging"
DASHBOARDS = {p.stem: json.loads(p.read_text()) for p in sorted(PACKAGING.glob("grafana/*.json"))}
# Pressure is no controller, but a kernel may be built without it.
FROM_CONTROLLERS = re.compile(r"cputally_job_(memory|oom|io_|cpu_throttled|cpu_waiting)")


def targets(dashboard):
    """Each query, after the title of its panel."""
    return [(p["title"], target) for p in dashboard["panels"] for target in p["targets"]]


def query_variables(dashboard):
    return [v for v in dashboard["templating"]["list"] if v["type"] == "query"]


def panel_queries(needing_controllers):
    """The two answers together are every query: one half for the guest, and one for any host."""
    return [
        (name, title, target)
        for name, dashboard in DASHBOARDS.items()
        for title, target in targets(dashboard)
        if bool(FROM_CONTROLLERS.search(target["expr"])) == needing_controllers
    ]


def rate_interval(target, step=2):
    """Grafana's formula. Without a query's own min step, it assumes a scrape every 15 s."""
    scrape = parse_duration(target.get("interval", "15s"))
    return round(max(step + scrape, 4 * scrape))


class Viewer:
    """Asks Prometheus as Grafana would, with one node and one PBS job chosen."""

    def __init__(self, server, agent, jobid):
        self._server = server
        self.chosen = {
            "cluster": ".*",
            "instance": agent.url.removeprefix("http://"),
            "scheduler": "pbs",
            "jobid": jobid,
            "__range": "1h",
        }

    def fill(self, query, target=None):
        chosen = self.chosen | {"__rate_interval": f"{rate_interval(target or {})}s"}
        return re.sub(r"\$(\w+)", lambda match: chosen[match[1]], query)

    def ask(self, path, **parameters):
        with fetch(f"{self._server.url}/api/v1/{path}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def has_data(self, target):
        query, now = self.fill(target["expr"], target), time.time()
        if target["range"]:
            found = self.ask("query_range", query=query, start=now - 4, end=now, step=2)["result"]
            points = [point for series in found for point in series["values"]]
        else:
            points = [series["value"] for series in self.ask("query", query=query)["result"]]
        return any(math.isfinite(float(number)) for _, number in points)

    def without_data(self, queries):
        """Those that still give nothing after a patient wait."""
        empty = list(queries)

        def all_answered():
            empty[:] = [query for query in empty if not self.has_data(query[-1])]
            return not empty

        with contextlib.suppress(AssertionError):
            wait_for(all_answered)
        return empty
