import gzip
import subprocess
import urllib.error

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.support.agent import Metrics, fetch
from tests.support.prometheus import need, prometheus
from tests.support.wait import wait_for

JUDGED = '[enforce]\nmode = "warn"\nwalltime = true\nmin_check_poll = "100ms"'


@pytest.fixture
def agent_with_a_job(sandbox, serve):
    agent = serve(JUDGED)
    agent.register(1, "--ncpus=2", "--walltime=100ms", "--enforce-time")
    sandbox.slurm_job(1)[1].sleep()
    agent.job(1, when=lambda job: job["violations"] and job["peak_cpus"] is not None)
    # The node's usage needs two readings, so its series are the last to appear.
    wait_for(lambda: agent.metrics().value("node_outside_jobs_cpus") is not None)
    return agent


def test_text_openmetrics_and_gzip_carry_the_same_series_and_promtool_is_clean(agent_with_a_job):
    need("promtool")
    url = f"{agent_with_a_job.url}/metrics"
    text = agent_with_a_job.get("/metrics")
    names = {sample.name for sample in Metrics(text).samples}
    assert len(Metrics(text).select("job_info")) == 1
    assert 12 <= sum("jobid" in sample.labels for sample in Metrics(text).samples) <= 20

    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")

    with fetch(url, {"Accept": "application/openmetrics-text;version=1.0.0"}) as response:
        assert response.headers["Content-Type"].startswith("application/openmetrics-text")
        families = text_string_to_metric_families(response.read().decode())
        assert {sample.name for family in families for sample in family.samples} == names
    with fetch(url, {"Accept-Encoding": "br, gzip"}) as response:
        assert response.headers["Content-Encoding"] == "gzip"
        assert {s.name for s in Metrics(gzip.decompress(response.read()).decode()).samples} == names
    with fetch(url, {"Accept-Encoding": "gzip;q=0"}) as response:
        assert "Content-Encoding" not in response.headers


def test_health_routes_and_errors(serve):
    agent = serve()
    assert (agent.get("/-/healthy"), agent.get("/-/ready")) == ("healthy\n", "ready\n")
    for path, status in {
        "/nothing": 404,
        "/api/v1/records?limit=0": 400,
        "/api/v1/records?since=nan": 400,
        "/api/v1/profile?key=none": 404,
    }.items():
        with pytest.raises(urllib.error.HTTPError) as raised:
            agent.get(path)
        assert raised.value.code == status


@pytest.mark.slow
@pytest.mark.alone
def test_promql_returns_a_busy_jobs_usage(sandbox, serve, tmp_path):
    agent = serve()
    job = sandbox.pbs_job("9.server")
    with prometheus(tmp_path / "prometheus", [agent.url]) as server:
        wait_for(lambda: server.value("up"))
        job.spin()
        wait_for(lambda: job.cput > 4)
        rate = server.value("rate(cputally_job_cpu_seconds_total[3s])")
        assert rate == pytest.approx(1, abs=0.15)
        assert server.value("avg_over_time(cputally_job_cpu_usage_cpus[2s])") == pytest.approx(
            rate, abs=0.1
        )
        job.empty()
        cput = 'cputally_job_cpu_seconds_total{scheduler="pbs", jobid="9.server", run="1"}'
        wait_for(lambda: server.value(cput) == job.cput)
