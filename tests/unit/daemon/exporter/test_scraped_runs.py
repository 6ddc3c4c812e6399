from prometheus_client import generate_latest

from cputally.daemon.exporter.cluster_metrics import cluster_metrics
from cputally.daemon.exporter.job_metrics import job_metrics
from cputally.daemon.exporter.jobstats import jobstats_metrics
from cputally.model.program_tally import ProgramUse
from tests.support.nodes import node_with


class Families(list):
    def collect(self):
        return self


def test_a_scrape_says_of_a_run_what_its_whole_record_would(node):
    node.start_agent(enforce={"mode": "warn", "cpuburst": True})
    request = {"ncpus": 2, "mem": 1 << 30, "account": "a", "gpus": ("0",), "walltime": 5000}
    busy = node.start_job("1", request=request, load=8, resident=1 << 20)
    node.start_job("2[3]"), node.start_job("3").change(frozen=True)
    node.start_job("4").change(populated=False)
    node.tracker.set_programs(node.live(busy), ProgramUse(read=5, written=6))
    node.run_for(100)

    def outputs(runs):
        families = Families([*job_metrics(runs), *cluster_metrics(runs), *jobstats_metrics(runs)])
        return generate_latest(families), node_with(runs)

    whole = node.visible.jobs()
    assert {run.state for run in whole} == {"running", "suspended", "finished"}
    assert outputs(node.visible.jobs(with_parts=False)) == outputs(whole)
