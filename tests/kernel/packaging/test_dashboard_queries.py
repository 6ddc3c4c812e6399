"""Dashboard queries and alerts, against a real Prometheus that scrapes real jobs.

The guest suite `controllers` has the queries that need controllers."""

import re

import pytest

from cputally.host.registry import Registry
from cputally.model.registration import Registration
from tests.support.dashboards import (
    DASHBOARDS,
    PACKAGING,
    Viewer,
    panel_queries,
    query_variables,
    rate_interval,
    targets,
)
from tests.support.devices import Gpu, Nvidia
from tests.support.prometheus import prometheus
from tests.support.wait import wait_for

CONFIG = """
[enforce]
mode = "warn"
cpuburst = true
delta_percent_over = 0
min_check_poll = 0.1
max_check_poll = 0.1
"""
# A PBS array's id does not match itself as a regular expression.
BUSY, IDLE, IDLE_WITH_GPU = "7[1].head", "8.head", "9.head"


@pytest.mark.slow
def test_dashboard_queries_return_data_and_no_gpu_job_is_idle(sandbox, agents, tmp_path):
    nvidia = Nvidia(tmp_path / "nvidia", Gpu("GPU-aa", 0, busy=50), Gpu("GPU-bb", 1))
    agent = agents(sandbox.root.path, CONFIG + nvidia.config(), env=nvidia.environment)
    for jobid, ncpus, gpus in ((BUSY, 0.01, ("0",)), (IDLE, 4, ()), (IDLE_WITH_GPU, 4, ("1",))):
        job = sandbox.pbs_job(jobid)
        job.spin() if jobid == BUSY else job.sleep()
        owner = {"user": f"user{jobid[0]}", "account": "physics", "queue": "batch"}
        Registry(agent.run_dir).write(Registration(jobid, ncpus=ncpus, gpus=gpus, **owner))
    agent.start()
    rules = sorted(PACKAGING.glob("prometheus/*.rules.yml"))
    with prometheus(tmp_path / "prometheus", [agent.url], rules, interval="500ms") as server:
        viewer, queries = Viewer(server, agent, BUSY), panel_queries(needing_controllers=False)
        wait_for(lambda: server.query("user:cputally_cpu_efficiency:ratio_rate5m"))
        assert viewer.without_data(queries) == []

        for variable in (
            v for dashboard in DASHBOARDS.values() for v in query_variables(dashboard)
        ):
            selector, label = re.fullmatch(
                r"label_values\((.+), (\w+)\)", variable["query"]
            ).groups()
            found = viewer.ask("series", **{"match[]": viewer.fill(selector)})
            # `cluster` is optional, and this Prometheus has none.
            assert viewer.chosen[label] in {series.get(label, ".*") for series in found}

        (idlest,) = (target["expr"] for _, title, target in queries if "most idle CPUs" in title)
        assert [job["jobid"] for job, _ in server.query(viewer.fill(idlest))] == [IDLE]
        groups = viewer.ask("rules")["groups"]
        assert [rule for g in groups for rule in g["rules"] if rule["health"] == "err"] == []


def test_every_rate_has_enough_samples_at_a_scrape_a_minute():
    rates = [t for d in DASHBOARDS.values() for _, t in targets(d) if "rate_interval" in t["expr"]]
    assert rates
    assert min(map(rate_interval, rates)) >= 4 * 60
