"""What a job or the node may do to mislead the agent."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.cgroups import NOBODY
from tests.support.wait import wait_for

STRICT = """
[enforce]
mode = "warn"
cpuburst = true
cpuaverage = true
average_trialperiod = 0
max_check_poll = "100ms"
delta_cpufactor = 1
average_cpufactor = 1
delta_percent_over = 0
average_percent_over = 0
"""


def test_a_huge_environment_is_bounded_and_its_secrets_reach_no_output(sandbox, serve):
    agent = serve()
    environment = {f"FILL{n}": "x" * 100_000 for n in range(15)}
    environment |= {
        "PBS_JOBCOOKIE": "hunter2",
        "X": "PBS_QUEUE=hunter2",
        "PBS_JOBNAME": "n" * 100_000,
    }
    job = sandbox.pbs_job("1.s")
    job.sleep(env=environment, uid=NOBODY)
    agent.job("1.s", name="n" * 256, queue=None)
    outputs = [agent.get("/metrics"), agent.get("/api/v1/jobs")]
    job.remove()
    agent.record("1.s")
    agent.stop()
    outputs += [agent.log, (agent.state_dir / "ledger.sqlite").read_text("latin-1")]
    assert all("1.s" in output and "hunter2" not in output for output in outputs)


def test_a_job_cannot_stop_its_own_walltime_by_freezing(sandbox, serve):
    agent = serve()
    job, task = sandbox.slurm_job(1)
    task.sleep(uid=NOBODY)
    task.freeze()
    # One step frozen while another works is no suspension either.
    other, first = sandbox.slurm_job(2)
    first.sleep(uid=NOBODY)
    second = other.make("step_0/user")
    second.sleep(uid=NOBODY)
    agent.job(2, user="nobody")
    second.freeze()
    delegated = sandbox.pbs_job(3)
    delegated.sleep(uid=NOBODY)
    os.chown(delegated.path / "cgroup.freeze", NOBODY, NOBODY)
    delegated.freeze()
    then = agent.job(3)["walltime"]
    for jobid in (3, 2, 1):
        agent.job(
            jobid, state="running", suspended=0, when=lambda seen: seen["walltime"] > then + 0.3
        )
    job.make("step_batch/user").freeze()
    agent.job(1, state="suspended")


def test_escape_codes_in_a_name_reach_no_terminal_log_or_spreadsheet(sandbox, serve):
    agent = serve()
    name = '=cmd|\x1b[2J\x9b\u202e\n;E; user="root"'
    job = sandbox.pbs_job("1.s")
    job.sleep(env={"PBS_JOBNAME": name, "PBS_ACCOUNT": "@SUM(A1)"})
    agent.job("1.s", name=name)
    job.remove()
    agent.record("1.s")
    listed = {
        form: agent.cli("jobs", "--finished", "--format", form).stdout
        for form in ("table", "csv", "pbs")
    }
    wait_for(lambda: "=cmd" in agent.log)
    for output in (*listed.values(), agent.cli("job", "1.s").stdout, agent.log):
        assert output.replace("\n", "").isprintable()
    assert [output.count("\n") for output in listed.values()] == [2, 2, 1]
    assert ",'@SUM(A1)," in listed["csv"]
    assert "'=cmd" in listed["csv"]
    assert (listed["pbs"].count(";"), listed["pbs"].count(" user=")) == (3, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [3, pytest.param(60, marks=pytest.mark.soak)])
def test_an_agent_that_was_stopped_makes_no_figure_jump_and_no_false_verdict(
    sandbox, serve, seconds
):
    agent = serve(STRICT)
    agent.register("busy", "--ncpus=1")
    busy, ending = sandbox.pbs_job("busy"), sandbox.pbs_job("ending")
    ending.sleep()
    # More events than one read of the queue returns.
    emptying = [sandbox.pbs_job(f"emptying{number}") for number in range(300)]
    for job in emptying:
        job.sleep()
    agent.job("emptying299", user="root")
    busy.spin()
    start = agent.job("busy", when=lambda job: job["peak_cpus"])["start"]
    agent.pause()
    stopped = time.time()
    ending.remove()
    for job in emptying:
        job.write("cgroup.kill", "1")
    sandbox.pbs_job("new").sleep()
    made = time.time()
    time.sleep(seconds)
    agent.process.send_signal(signal.SIGCONT)

    assert agent.job("new", start_estimated=True)["start"] == pytest.approx(made, abs=0.5)
    record = agent.record("ending")
    assert (record["end_estimated"], record["exact"]) == (True, False)
    assert record["end"] <= stopped + 0.1
    wait_for(lambda: sum(job["end_estimated"] for job in agent.jobs()) == 301)
    emptied = (job for job in agent.jobs() if job["end_estimated"])
    assert max(job["start"] + job["walltime"] for job in emptied) <= stopped + 0.1
    later = busy.cput + 0.5
    job = agent.job("busy", start=start, when=lambda job: job["cput"] > later)
    assert job["violations"] == []
    assert job["peak_cpus"] < 1.03
    assert job["cpupercent"] < 110
    assert agent.metrics().value("sample_overruns_total") >= seconds * 10 - 2


def test_a_name_service_that_hangs_delays_no_figure(sandbox, serve, tmp_path):
    """In the agent's own mount namespace, /etc/group becomes a pipe that nobody writes to."""
    exempt = '[enforce.exempt]\nusers = ["somebody"]'
    agent = serve(STRICT + exempt, prefix=["unshare", "--mount"])
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    inside = ["nsenter", "--mount", "--target", str(agent.process.pid)]
    subprocess.run([*inside, "mount", "--bind", pipe, "/etc/group"], check=True)
    agent.register("1.s", "--ncpus=0.05")
    job = sandbox.pbs_job("1.s")
    job.spin(uid=NOBODY)
    seen = agent.job("1.s", user=str(NOBODY), when=lambda seen: seen["cput"] > 0.5)
    assert seen["violations"] == []
    sandbox.pbs_job("2.s").sleep(uid=1, env={"PBS_QUEUE": "q"})
    agent.job("2.s", uid=1, queue="q")

    subprocess.run([*inside, "umount", "--lazy", "/etc/group"], check=True)
    pipe.write_text("")
    agent.job("1.s", user="nobody", when=lambda seen: seen["violations"])


def test_an_environment_that_hangs_its_reader_delays_no_other_job(sandbox, serve, tmp_path):
    """In the agent's own mount namespace, that file becomes a pipe that nobody writes to."""
    agent = serve(prefix=["unshare", "--mount"])
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    stuck = sandbox.make("outside").sleep(uid=NOBODY)
    inside = ["nsenter", "--mount", "--target", str(agent.process.pid)]
    subprocess.run([*inside, "mount", "--bind", pipe, f"/proc/{stuck.pid}/environ"], check=True)
    job = sandbox.pbs_job("1.s")
    job.write("cgroup.procs", str(stuck.pid))
    agent.job("1.s", user="nobody", queue=None)
    sandbox.pbs_job("2.s").sleep(uid=1, env={"PBS_QUEUE": "q"})
    agent.job("2.s", uid=1, queue="q")
    job.burn(0.1)
    agent.job("1.s", when=lambda seen: seen["cput"] == job.cput)

    # This open fails unless the agent has been waiting at the other end.
    with open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as late:
        late.write(b"PBS_QUEUE=late\0")
    agent.job("1.s", queue="late")


def test_a_fork_storm_is_accounted_for_exactly(sandbox, serve):
    agent = serve('[sampling]\ninterval = "10ms"')
    job = sandbox.pbs_job("1.s")
    storm = "import os\nfor _ in range(500):\n    os.fork() or os._exit(0)\n    os.wait()"
    assert job.spawn(sys.executable, "-Sc", storm).wait() == 0
    agent.job("1.s", when=lambda seen: seen["cput"] == job.cput > 0)
