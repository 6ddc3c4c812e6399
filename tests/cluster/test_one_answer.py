"""The same job has the same figures through its ledger, its agent, the database and its page."""

import html
import itertools
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cputally.model.run import Run
from cputally.util.units import format_hms, format_share
from tests.support.agent import cputally
from tests.support.cluster import GIB, HOUR, Cluster, at, run
from tests.support.cluster_service import ServerThread, with_tokens
from tests.support.made_up_node import MadeUpNode

ids = itertools.count(1)
attempts = st.fixed_dictionaries(
    {
        "hours": st.integers(1, 400_000).map(lambda seconds: seconds / HOUR),
        "ncpus": st.sampled_from([1, 3, 64]),
        "load": st.floats(0, 1.2),
        "memory_peak_bytes": st.sampled_from([None, GIB + 7]),
        "io_write_bytes": st.sampled_from([None, 0, 12345]),
        "energy_joules": st.none() | st.integers(1, 10**7),
        "exact": st.booleans(),
    }
)


@pytest.fixture(scope="module")
def site(new_url, tmp_path_factory):
    cluster = Cluster(new_url(), tmp_path_factory.mktemp("one-answer"))
    cluster.configure(with_tokens(cluster.directory, "ada") + 'admins = ["ada"]')
    node = MadeUpNode(cluster.directory, "n1")
    cluster.store()
    with ServerThread(cluster) as service:
        yield node, cluster, service
    node.stop()


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(st.lists(attempts, min_size=1, max_size=3))
def test_a_job_has_the_same_figures_by_every_route(site, drawn):
    (node, cluster, service), jobid, start, runs = site, next(ids), at("2025-10-24T13:00"), []
    for number, fields in enumerate(drawn, 1):
        outcome = "completed" if number == len(drawn) else "requeued"
        runs.append(
            run(jobid, start, run=number, user=f"u{jobid}", reported_outcome=outcome, **fields)
        )
        start = runs[-1].end + HOUR
    node.add(*runs)
    cluster.collect(node)

    routes = ["--state-dir", node.state_dir], ["--agent", node.url], ["--database", cluster.url]
    replies = [cputally("job", jobid, *flags, "--format=json").stdout for flags in routes]
    replies.append(service.cli("ada", "job", jobid, "--format=json").stdout)
    job, *others = (json.loads(reply) | {"id": None} for reply in replies)
    assert others == [job] * 3
    assert Run.model_fields.keys() <= job.keys()
    assert job["cput"] == pytest.approx(sum(each.cput for each in runs), abs=1e-5)
    assert job["walltime"] == pytest.approx(sum(each.walltime for each in runs), abs=1e-5)

    usage = cluster.total("--user", f"u{jobid}")
    assert usage["jobs"] == 1
    for name in "cput", "efficiency", "energy_joules", "io_write_bytes":
        assert (usage[name] or 0) == pytest.approx(job[name] or 0, abs=1e-5), name
    page = html.unescape(re.sub("<[^>]*>", "", service.request(f"/job?jobid={jobid}", "ada").text))
    assert job["headline"] in page
    assert f"Efficiency{format_share(job['efficiency'])}" in page
    assert f"CPU time{format_hms(job['cput'])}" in page
    assert f"Time on the clock{format_hms(job['walltime'])}" in page


def test_advice_learns_from_the_same_jobs_by_every_route(site):
    node, cluster, service = site
    fields = {"user": "learner", "reported_outcome": "completed", "mem_request_bytes": 64 * GIB}
    runs = [
        run(
            next(ids), at("2025-10-24T13:00"), name=f"fit{n}", memory_needed_bytes=n * GIB, **fields
        )
        for n in (3, 2, 1)
    ]
    node.add(*runs)
    cluster.collect(node)
    jobid, line = runs[-1].jobid, "#SBATCH --mem=6G"
    for command in ["job", jobid], ["advise", "--user=learner"]:
        assert line in cputally(*command, "--state-dir", node.state_dir).stdout
        assert line in service.cli("ada", *command).stdout
    assert line in service.request(f"/job?jobid={jobid}", "ada").text
