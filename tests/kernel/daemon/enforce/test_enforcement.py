"""Real signals, real verdict commands, and the agent's wiring.

The states of enforcement are tested in simulated time, in tests/unit/daemon/enforce. Throttling
needs the cpu controller, so it is in tests/vm/controllers.
"""

import json
import os
import signal
import sys

from tests.support.cgroups import NOBODY, SPIN
from tests.support.wait import wait_for

# A twentieth of a CPU is exceeded by one spinner, however busy the machine is.
SMALL = "--ncpus=0.05"
STUBBORN = f"trap '' TERM; (while :; do sleep 9 & sleep 0.05; done) & {SPIN}"


def policy(mode="on", action="kill", kill_delay="200ms", more=""):
    return (
        f'[enforce]\nmode = "{mode}"\naction = "{action}"\nkill_delay = "{kill_delay}"\n'
        f'cpuburst = true\ndelta_percent_over = 0\nmax_check_poll = "200ms"\n{more}'
    )


def verdicts(job):
    return [(violation["rule"], violation["action"]) for violation in job["violations"]]


def polled_often(agent, jobid):
    """Waits until an offender would long since have been caught."""
    start = agent.job(jobid)["cput"]
    return agent.job(jobid, when=lambda job: job["cput"] > start + 0.5)


def test_an_offender_that_ignores_sigterm_and_forks_is_gone_and_its_neighbour_lives(
    sandbox, serve, tmp_path
):
    told = tmp_path / "told"
    command = json.dumps(["tee", str(told)])
    agent = serve(policy(more=f"verdict_command = {command}"))
    agent.register(1, SMALL)
    agent.register(2, "--ncpus=1")
    job, task = sandbox.slurm_job(1)
    stepd = job.make("step_batch/slurm").sleep()
    offender = task.spawn("sh", "-c", STUBBORN, uid=NOBODY)
    (neighbour,) = sandbox.slurm_job(2)[1].spin()
    wait_for(lambda: not task.populated)
    assert offender.wait() == -signal.SIGKILL
    assert polled_often(agent, 2)["violations"] == []
    assert stepd.poll() is neighbour.poll() is None

    metrics = agent.metrics()
    assert metrics.value("job_violation", jobid="1", rule="cpuburst", action="kill") == 1
    assert sum(series.value for series in metrics.select("violations_total")) == 1
    job.remove()
    (violation,) = agent.record(1)["violations"]
    assert violation["measured"] > violation["limit"] == 0.0525
    assert (
        agent.log.count(f"broke cpuburst: {violation['message']}: {violation['arithmetic']}") == 1
    )
    assert (violation | {"jobid": "1", "ncpus": 0.05}).items() <= json.loads(
        told.read_text()
    ).items()
    story = " ".join(agent.cli("job", 1).stdout.split())
    assert "It was killed" in story
    assert violation["message"] in story


def test_sigterm_comes_first_and_the_mode_changes_by_reload(sandbox, serve):
    agent = serve(policy("off"))
    agent.register("1.s", SMALL)
    (spinner,) = sandbox.pbs_job("1.s").spin()
    assert polled_often(agent, "1.s")["violations"] == []
    agent.reload(policy("warn", more="cpuaverage = true\naverage_trialperiod = 0.5"))
    agent.job("1.s", when=verdicts)
    assert verdicts(polled_often(agent, "1.s")) == [("cpuburst", "warn")]
    assert spinner.poll() is None
    agent.reload(policy(kill_delay="1h"))
    assert spinner.wait() == -signal.SIGTERM
    seen = agent.job("1.s", when=lambda job: len(job["violations"]) > 1)
    assert verdicts(seen) == [("cpuburst", "warn"), ("cpuburst", "kill")]


def test_a_job_that_forges_its_environment_gains_nothing_and_loses_nothing(sandbox, serve):
    exempt = '[enforce.exempt]\nusers = ["root"]\naccounts = ["vip"]\nqueues = ["debug"]'
    agent = serve(policy(more=exempt))
    forged = {
        "SLURM_CPUS_ON_NODE": "64",
        "SLURM_JOB_ACCOUNT": "vip",
        "SLURM_JOB_PARTITION": "debug",
    }
    forged |= {"SLURM_JOB_USER": "root", "SLURM_JOB_UID": "0", "SLURM_JOB_ID": "2"}
    agent.register(1, SMALL)
    agent.register(2, SMALL, "--account=vip")
    (forger,) = sandbox.slurm_job(1)[1].spin(uid=NOBODY, env=forged)
    assert forger.wait() == -signal.SIGTERM
    sandbox.slurm_job(2)[1].spin(uid=NOBODY)
    sandbox.slurm_job(3)[1].spin(uid=NOBODY, env={"SLURM_CPUS_ON_NODE": "0.05"})
    agent.job(3, ncpus=0.05)
    assert polled_often(agent, 2)["violations"] == polled_often(agent, 3)["violations"] == []


def condemned(sandbox, agent):
    agent.register("1.s", SMALL)
    job = sandbox.pbs_job("1.s")
    offender = job.spawn("sh", "-c", f"trap '' TERM; {SPIN}")
    agent.job("1.s", when=verdicts)
    return job, offender


def test_a_kill_under_way_outlives_a_crash(sandbox, serve):
    agent = serve(policy(kill_delay="1s"))
    _, offender = condemned(sandbox, agent)
    agent.kill()
    agent.configure(policy().replace('"200ms"', '"1h"'))  # no new verdict could come in time
    agent.start()
    assert offender.wait() == -signal.SIGKILL


def test_time_limits_hold_only_when_registered_to_and_always_kill(sandbox, serve):
    agent = serve('[enforce]\nmode = "on"\nwalltime = true\ncput = true\naction = "throttle"')
    agent.register("extendable", "--walltime=100ms", "--cput=100ms")
    agent.register("wall", "--walltime=300ms", "--enforce-time")
    agent.register("cpu", "--cput=200ms", "--enforce-time")
    (extendable,) = sandbox.pbs_job("extendable").spin()
    processes = [sandbox.pbs_job("wall").sleep(), *sandbox.pbs_job("cpu").spin()]
    assert [process.wait() for process in processes] == [-signal.SIGTERM] * 2
    assert verdicts(agent.job("wall", when=verdicts)) == [("walltime", "kill")]
    assert verdicts(agent.job("cpu", when=verdicts)) == [("cput", "kill")]
    assert extendable.poll() is None


def told_when_allowed(sandbox, serve, directory):
    """A job under a kill whose verdict command waits until the test lets it end."""
    script = (
        f"echo $$ >{directory}/begun; timeout --foreground 60 cat {directory}/go; touch "
        f"{directory}/acted"
    )
    os.mkfifo(directory / "go")
    command = f'verdict_command = {json.dumps(["sh", "-c", script])}\nverdict_timeout = "10m"'
    agent = serve(policy(kill_delay="1h", more=command))
    agent.register("1.s", SMALL)
    (offender,) = sandbox.pbs_job("1.s").spin()
    wait_for((directory / "begun").exists)
    polled_often(agent, "1.s")
    assert offender.poll() is None
    return agent, offender


def test_sigterm_waits_for_the_verdict_command(sandbox, serve, tmp_path):
    _, offender = told_when_allowed(sandbox, serve, tmp_path)
    (tmp_path / "go").write_text("")
    assert offender.wait() == -signal.SIGTERM


def test_a_cancelled_kill_ends_the_verdict_command_and_spares_the_job(sandbox, serve, tmp_path):
    agent, offender = told_when_allowed(sandbox, serve, tmp_path)
    command = int((tmp_path / "begun").read_text())
    agent.reload(policy("off"))
    wait_for(lambda: not os.path.exists(f"/proc/{command}"))
    assert verdicts(polled_often(agent, "1.s")) == [("cpuburst", "warn")]
    assert offender.poll() is None
    assert not (tmp_path / "acted").exists()


def test_a_verdict_command_that_hangs_is_killed_and_saves_no_job(sandbox, serve):
    command = json.dumps([sys.executable, "-Sc", "import time; time.sleep(999)"])
    agent = serve(policy(more=f'verdict_command = {command}\nverdict_timeout = "500ms"'))
    _, offender = condemned(sandbox, agent)
    assert offender.wait() == -signal.SIGKILL
    wait_for(lambda: "was killed at its time limit" in agent.log)


def test_a_process_that_cannot_be_signalled_is_still_killed(sandbox, serve):
    agent = serve(policy(), prefix=["setpriv", "--bounding-set=-kill"])
    agent.register("1.s", SMALL)
    (offender,) = sandbox.pbs_job("1.s").spin(uid=NOBODY)
    assert offender.wait() == -signal.SIGKILL
