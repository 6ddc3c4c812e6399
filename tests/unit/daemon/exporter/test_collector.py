import pytest

from cputally.config.schema import Config
from cputally.daemon.exporter.collector import Scraper
from cputally.daemon.exporter.source import Status, StepUsage
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.util.errors import CputallyError
from tests.support.agent import Metrics
from tests.support.nodes import node_with
from tests.support.records import record

# A series of each source.
SERIES = {
    "agent": "samples_total",
    "process": "process_cpu_seconds_total",
    "node": "node_cores",
    "jobs": "job_cpu_seconds_total",
    "jobstats": "cgroup_cpu_total_seconds",
    "steps": "step_cpu_seconds_total",
}


class Agent:
    config = Config(exporter={"steps": True, "compat": "jobstats"})

    def __init__(self):
        self.errors = ErrorCounter()

    def status(self):
        return Status(True, None, 1, 0, 0, 0.1, 1, 0, 0, {}, {}, {}, True, None, None)

    def jobs(self, with_parts):
        return [record(1, state="running", cput=5)]

    def node(self, jobs):
        return node_with(jobs)

    def devices(self):
        return None

    def steps(self):
        return [StepUsage("slurm", "1", 1, "0", 4)]


@pytest.mark.parametrize(
    ("broken", "error", "kind", "lost"),
    [
        ("status", KeyError(), "internal", {"agent"}),
        ("node", CputallyError("no /proc"), "read", {"node"}),
        ("steps", OSError(), "read", {"steps"}),
        ("jobs", ValueError(), "internal", {"jobs", "jobstats", "node"}),
    ],
)
def test_a_source_that_fails_costs_only_its_own_series(broken, error, kind, lost):
    def fail(*arguments):
        raise error

    agent = Agent()
    setattr(agent, broken, fail)
    metrics = Metrics(Scraper(agent).scrape("", compress=False)[1].decode())
    for source, series in SERIES.items():
        assert metrics.value("scrape_source_success", source=source) == (source not in lost)
        assert bool(metrics.select(series)) == (source not in lost)
    assert agent.errors.counts[kind] == len(lost)
