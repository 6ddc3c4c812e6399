"""How a job ended reaches its record, and every route gives the same first line."""

import json
import time

import pytest

from tests.support.agent import cputally
from tests.support.prometheus import prometheus
from tests.support.wait import wait_for

SLURM_JOBS = "system.slice/slurmstepd.scope"


def start(sandbox, agent, jobid, *request, run=1):
    agent.register(jobid, "--ncpus=2", *request)
    cgroup = sandbox.make(f"{SLURM_JOBS}/job_{jobid}")
    cgroup.sleep()
    agent.job(jobid, run=run, ncpus=2, state="running")
    return cgroup


def page(agent, cursor="", limit=500):
    return json.loads(agent.get(f"/api/v1/records?after={cursor}&limit={limit}"))


def outcomes(records):
    return [(record["jobid"], record["outcome"]) for record in records]


def test_an_outcome_reaches_the_record_whenever_it_comes(sandbox, serve):
    agent = serve()
    early, late, down, never = (start(sandbox, agent, jobid) for jobid in range(1, 5))
    early.empty()
    agent.cli("finish", 1, "--outcome=failed", "--exit-status=3")
    agent.job(1, state="finished", final=False, outcome="failed", exit_status=3)
    for jobid, cgroup in enumerate((early, late, down, never), 1):
        cgroup.remove()
        agent.record(jobid)
    before = page(agent)
    assert outcomes(before["records"]) == [("1", "failed"), ("2", None), ("3", None), ("4", None)]

    told = agent.cli("finish", 2, "--outcome=timeout", "--walltime=1h", "--summary").stdout
    assert told.startswith("Job 2 ran out of time: its limit was 1 hour.\n")
    assert "#SBATCH --time=2:00:00\n" in told
    agent.job(2, outcome="timeout")
    assert agent.metrics().value("job_outcome", jobid="2", outcome="timeout") == 1
    agent.kill()
    agent.cli("finish", 3, "--outcome=cancelled")
    agent.cli("finish", 2, "--outcome=completed")  # the first word stands
    assert "no agent answers" in agent.cli("finish", 9, "--summary", status=1).stderr
    agent.start()
    wait_for(lambda: not list((agent.run_dir / "inbox").iterdir()))
    start(sandbox, agent, 5).remove()
    agent.record(5)

    seen, cursor, more = [], before["next"], True
    while more:
        later = page(agent, cursor, limit=1)
        assert (later["pruned"], later["reset"]) == (0, False)
        seen, cursor, more = seen + later["records"], later["next"], later["more"]
    assert outcomes(seen) == [("2", "timeout"), ("3", "cancelled"), ("5", None)]
    changed = {name for name, value in seen[1].items() if before["records"][2][name] != value}
    assert changed == {"outcome", "reported_outcome"}
    assert page(agent, cursor)["records"] == []
    assert len(page(agent)["records"]) == 5, "a new reader gets each record once"


def test_an_ending_is_not_taken_for_the_next_runs(sandbox, serve):
    agent = serve()
    start(sandbox, agent, 7).remove()
    agent.record(7)
    ended = time.time()
    start(sandbox, agent, 7, run=2)
    agent.cli("finish", 7, "--outcome=requeued", f"--at=@{ended}")
    agent.job(7, run=1, outcome="requeued")
    job = json.loads(agent.cli("job", 7, "--format=json").stdout)
    assert outcomes(job["runs"]) == [("7", "requeued"), ("7", None)]
    assert job["headline"] == "Job 7 is running."
    assert "Run 1      requeued" in agent.cli("job", 7).stdout


def test_cputally_run_knows_its_own_outcome_and_tells_the_agent(sandbox, serve, tmp_path):
    agent, report = serve(), tmp_path / "report.json"
    flags = "--config", agent.config_file, "--report", report, "--walltime=200ms"
    cputally("run", *flags, "--", "sleep", 100, status=143)
    job = json.loads(report.read_text())
    assert job["outcome"] == "timeout"
    agent.job(job["jobid"], outcome="timeout", exit_status=143)


def test_a_failed_prolog_is_counted(serve):
    agent = serve()
    (agent.run_dir / "inbox/prolog.fault").write_text("job 7: not registered\n")
    wait_for(lambda: agent.metrics().value("errors_total", kind="prolog") == 1)
    assert "the prolog failed: job 7: not registered" in agent.log


def test_every_route_finds_a_job_by_its_owners_id_and_answers_alike(sandbox, serve, tmp_path):
    agent = serve('[exporter]\nlinger = "1h"')
    with prometheus(tmp_path / "prometheus", [agent.url]) as server:
        for jobid, task, ending in (
            (17, "16_1", ["--outcome=out_of_memory"]),
            (16, "16_2", ["--outcome=failed", "--exit-status=139"]),
        ):
            start(sandbox, agent, jobid, f"--array-id={task}", "--mem=1gb").remove()
            agent.cli("finish", jobid, *ending)
        pbs = sandbox.pbs_job("500.head")
        pbs.sleep()
        wait_for(lambda: len(server.query("cputally_job_outcome")) == 2)
        wait_for(lambda: server.query('cputally_job_info{jobid="500.head"}'))
        wait_for(lambda: all(record["outcome"] for record in agent.records()))
        for route in (
            [],
            ["--agent", agent.url],
            ["--agent", agent.url, "--agent", f"{agent.url}/"],
            ["--prometheus", server.url],
        ):
            first_lines = [
                agent.cli("job", asked, *route).stdout.partition("\n")[0]
                for asked in ("16_1", "16+1", "16_2", "500")
            ]
            assert first_lines == [
                *["Job 16_1 ran out of memory: its limit was 1.0 GiB."] * 2,
                "Job 16_2 failed: its program crashed (SIGSEGV, exit status 139).",
                "Job 500.head is running.",
            ]
            table = agent.cli("job", 16, *route).stdout.splitlines()
            assert table[0].endswith(": 1 out of memory, 1 failed.")
            assert [line.split()[0] for line in table[3:6]] == ["16_1", "16_2", "total"]
            array = json.loads(agent.cli("job", 16, "--format=json", *route).stdout)
            assert array["jobid"] == "16", "programs still get the task whose raw id that is"
            assert array["total"]["cput"] == pytest.approx(sum(t["cput"] for t in array["tasks"]))
    listed = agent.cli("jobs", "--finished", "--agent", agent.url, "--agent", f"{agent.url}/")
    assert len(listed.stdout.splitlines()) == 3
    refusal = agent.cli("node", "--agent", agent.url, "--agent", "http://127.0.0.1:1", status=2)
    assert "--agent only once" in refusal.stderr
