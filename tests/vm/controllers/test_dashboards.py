"""The dashboard queries that need controllers. tests/kernel has the others."""

from tests.support.dashboards import Viewer, panel_queries
from tests.support.prometheus import prometheus


def test_dashboard_queries_of_memory_throttling_and_pressure(sandbox, agents, tmp_path):
    job = sandbox.pbs_job("7.head")
    job.write("memory.max", "64M")
    job.sleep()
    agent = agents(sandbox.root.path, '[sampling]\ninterval = "1s"').start()
    # A scrape may take no longer than the interval, and the guest is slow.
    with prometheus(tmp_path / "prometheus", [agent.url], interval="5s") as server:
        queries = panel_queries(needing_controllers=True)
        assert queries
        assert Viewer(server, agent, "7.head").without_data(queries) == []
