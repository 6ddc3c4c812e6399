"""One agent's history, asked of every RecordSource. Each must give the same answers."""

from contextlib import ExitStack

import pytest

from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Viewer
from cputally.config.schema import Config
from cputally.model.records import RecordFilter
from cputally.sources import agent as agent_module
from cputally.sources.agent import AgentClient
from cputally.sources.cluster import ClusterRecords
from cputally.sources.ledger import LedgerReader
from cputally.sources.prometheus import PrometheusRecords, Scope
from cputally.sources.promql import PrometheusClient
from tests.support.cluster import Cluster
from tests.support.prometheus import prometheus
from tests.support.wait import wait_for

CONFIG = """
[exporter]
linger = "1h"
[discovery]
empty_after = "200ms"
[ledger]
checkpoint_interval = "100ms"
"""
# What every source knows of a run. Prometheus has no more than its series.
SHARED = {"scheduler", "jobid", "run", "state", "user", "account", "ncpus", "start", "end", "cput"}


def shared(jobs):
    return [job.model_dump(include=SHARED) for job in jobs]


def names(jobs):
    return [f"{job.jobid}/{job.run}" for job in jobs]


def make_history(sandbox, agent):
    """Job a ends first but is removed last. b is requeued and runs on. c is never removed."""

    def start(jobid, user, run=1):
        cgroup = sandbox.pbs_job(jobid)
        cgroup.sleep()
        agent.job(jobid, run=run, state="running")
        agent.register(jobid, "--ncpus=2", f"--user={user}", f"--account={user}s")
        agent.job(jobid, run=run, ncpus=2)
        cgroup.burn(0.02)
        return cgroup

    a, b, c = start("a", "ann"), start("b", "bob"), start("c", "ann")
    for jobid, cgroup in zip("abc", (a, b, c), strict=True):
        cgroup.empty()
        agent.job(jobid, state="finished")
    for jobid, cgroup in (("b", b), ("a", a)):
        cgroup.remove()
        agent.record(jobid)
    again = start("b", "bob", run=2)
    agent.job("b", run=2, cput=again.cput)


def check_contract(source, ledger, has_profiles):
    finished = list(source.finished(RecordFilter()))
    assert names(finished) == ["a/1", "b/1", "c/1"]
    assert shared(finished) == shared(ledger.finished(RecordFilter()))
    assert all(job.exact and job.cput >= 0.02 and job.walltime > 0 for job in finished)
    middle = finished[1].end
    for wanted, expected in (
        (RecordFilter(user="ann"), ["a/1", "c/1"]),
        (RecordFilter(account="bobs", scheduler="pbs"), ["b/1"]),
        (RecordFilter(jobid="c"), ["c/1"]),
        (RecordFilter(since=middle), ["b/1", "c/1"]),
        (RecordFilter(until=middle), ["a/1"]),
        (RecordFilter(scheduler="slurm"), []),
    ):
        assert names(source.finished(wanted)) == expected

    totals = source.totals(RecordFilter(), "account")
    assert {name: total.runs for name, total in totals.items()} == {"anns": 2, "bobs": 1}
    assert totals["anns"].figures["cput"] == pytest.approx(finished[0].cput + finished[2].cput)

    runs = source.runs_of("b")
    assert [(job.run, job.state) for job in runs] == [(1, "finished"), (2, "running")]
    assert shared(runs) == shared(ledger.runs_of("b"))
    assert source.runs_of("none") == []

    assert source.trace("none") is None
    assert source.trace(finished[0].key) == (
        ledger.trace(finished[0].key) if has_profiles else None
    )
    assert bool(source.trace(finished[0].key)) == has_profiles


def test_every_source_gives_the_same_answers(sandbox, serve, tmp_path, subtests, monkeypatch):
    monkeypatch.setattr(agent_module, "MAX_PAGE", 2)
    agent = serve(CONFIG)
    with ExitStack() as stack:
        server = stack.enter_context(prometheus(tmp_path / "prometheus", [agent.url]))
        make_history(sandbox, agent)
        ledger = stack.enter_context(LedgerReader(agent.state_dir))
        live = [job for job in AgentClient.at(agent.url).jobs() if job.jobid == "b"]
        wait_for(lambda: shared(ledger.runs_of("b")) == shared(live))
        wait_for(lambda: len(list(ledger.finished(RecordFilter()))) == 3)
        cput = 'cputally_job_cpu_seconds_total{jobid="b",run="2"}'
        wait_for(lambda: server.value(cput) == live[-1].cput)
        cluster = Cluster(f"sqlite:///{tmp_path}/cluster.sqlite", tmp_path)
        cluster.collect(agent)
        database = stack.enter_context(cluster.open())
        sources = {
            "ledger": ledger,
            "socket": AgentClient.local(agent.state_dir),
            "url": AgentClient.at(agent.url),
            "prometheus": PrometheusRecords(
                PrometheusClient(server.url, None, None), Scope(None, None, 3600)
            ),
            "cluster": ClusterRecords(Reports(database, Config(), Viewer("root", is_admin=True))),
        }
        for name, source in sources.items():
            with subtests.test(name):
                check_contract(source, ledger, has_profiles=name != "prometheus")

    for form in ("table", "json", "csv", "pbs"):
        command = "jobs", "--finished", "--format", form
        assert agent.cli(*command).stdout == agent.cli(*command, "--agent", agent.url).stdout
