import json
import random
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from cputally.sources.ledger import LedgerReader
from tests.support.cgroups import PBS_JOBS
from tests.support.churn import numbers_until, run_short_jobs
from tests.support.wait import wait_for

QUICK = '[ledger]\ncheckpoint_interval = "100ms"\n'


def checkpointed(agent, jobid, when):
    def found():
        with LedgerReader(agent.state_dir) as reader:
            return next((job for job in reader.runs_of(jobid) if when(job)), None)

    return wait_for(found)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_running_job_keeps_its_run_start_suspension_and_cpupercent(sandbox, serve, how):
    agent = serve(f"{QUICK}[enforce]\nmax_check_poll = 0.1")
    earlier = sandbox.pbs_job("1.s")
    agent.job("1.s")
    earlier.remove()
    agent.record("1.s")
    agent.register("1.s", "--ncpus=1")
    job = sandbox.pbs_job("1.s")
    job.sleep()
    job.burn(0.4)
    agent.reload(f"{QUICK}[enforce]\nmin_check_poll = 3600")
    job.freeze()
    agent.job("1.s", when=lambda seen: seen["suspended"] > 0.2)
    job.freeze(False)
    before = agent.job("1.s", run=2, state="running")
    assert before["cpupercent"] > 0
    checkpointed(agent, "1.s", lambda saved: saved.suspended == before["suspended"])
    getattr(agent, how)()
    job.burn(0.1)
    after = agent.start().job("1.s", run=2)
    kept = ("key", "start", "suspended", "cpupercent", "ncpus", "start_estimated")
    assert [after[name] for name in kept] == [before[name] for name in kept]
    assert after["cput"] == pytest.approx(job.cput, abs=0.005)
    assert agent.job("1.s", run=1)["state"] == "finished"


def test_a_job_that_ended_while_the_agent_was_down_is_closed_from_its_checkpoint(sandbox, serve):
    agent = serve(QUICK)
    job = sandbox.pbs_job("2.s")
    job.sleep()
    job.burn(0.1)
    saved = checkpointed(agent, "2.s", lambda saved: saved.cput == job.cput)
    agent.kill()
    job.burn(0.2)
    lost = job.cput - saved.cput
    job.remove()
    sandbox.pbs_job("2.s")
    record = agent.start().record("2.s")
    assert (record["closed_by"], record["exact"], record["cput"]) == ("downtime", False, saved.cput)
    agent.job("2.s", run=2)
    assert agent.metrics().value("unattributed_cpu_seconds_total") == pytest.approx(lost, abs=0.005)
    assert "while the agent was down" in agent.cli("job", "2.s", "--run=1").stdout


@pytest.mark.parametrize("parent_exists", [True, False])
def test_time_is_declared_after_a_crash_before_any_job(sandbox, serve, parent_exists):
    if parent_exists:
        sandbox.make(PBS_JOBS)
    agent = serve()
    agent.kill()
    job = sandbox.pbs_job("1.s")
    job.burn(0.1)
    job.remove()
    used = pytest.approx(sandbox.make(PBS_JOBS).cput, abs=1e-4)
    agent.start()
    wait_for(lambda: agent.metrics().value("unattributed_cpu_seconds_total") == used)


# 1,000 kills in all. Each kill reads every record so far, so one long run would be far slower.
SOAK = [pytest.param(200, seed, marks=pytest.mark.soak) for seed in range(5)]


@pytest.mark.slow
@pytest.mark.parametrize(("kills", "seed"), [(6, 1), *SOAK])
def test_sigkills_under_churn_lose_and_double_nothing(sandbox, serve, kills, seed):
    parent = sandbox.make(PBS_JOBS)
    agent = serve("[exporter]\nlinger = 0")
    began = time.monotonic()
    survivor = sandbox.pbs_job("survivor")
    survivor.sleep()
    survivor.burn(0.1)
    done, chance, committed = threading.Event(), random.Random(seed), {}
    churn = threading.Thread(
        target=run_short_jobs, args=(sandbox, numbers_until(done), 2, (0.01, 0.1), 0.02)
    )
    churn.start()
    try:
        for _ in range(kills):
            time.sleep(chance.uniform(0, 0.7))
            committed |= {record["key"]: record for record in agent.records()}
            time.sleep(chance.uniform(0, 0.2))
            agent.kill()
            if chance.random() < 0.3:  # in the middle of its start too
                agent.launch()
                time.sleep(chance.uniform(0.3, 0.9))
                agent.kill()
            agent.start()
    finally:
        done.set()
        churn.join()
    last, walltime = survivor.cput, time.monotonic() - began
    seen = agent.job("survivor", run=1, cput=last)
    assert seen["walltime"] == pytest.approx(walltime, abs=0.5)
    survivor.remove()
    agent.record("survivor")

    records = agent.records()
    by_key = {record["key"]: record for record in records}
    assert len(by_key) == len({record["jobid"] for record in records}) == len(records) > kills
    logged = [json.loads(line) for line in agent.log.splitlines() if line.endswith("}")]
    assert all(by_key[record["key"]] == record for record in [*committed.values(), *logged])
    assert len({record["key"] for record in logged}) == len(logged)
    given = sum(record["cput"] for record in records)
    balanced = pytest.approx(parent.cput - given, abs=0.001 * parent.cput)
    wait_for(lambda: agent.metrics().value("unattributed_cpu_seconds_total") == balanced)
    agent.stop()
    with closing(sqlite3.connect(agent.state_dir / "ledger.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT count(*) FROM checkpoints").fetchone() == (0,)
