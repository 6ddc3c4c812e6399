"""No innocent job is killed, and no cap is left behind, on a kernel with every controller."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.kernel.daemon.enforce.test_fresh_facts import (  # noqa: F401
    STRICT,
    assert_spared,
    register,
    test_a_job_that_is_given_more_cpus_while_the_agent_is_stopped_is_spared,
    test_a_job_that_is_requeued_during_the_first_scan_gets_its_own_registration,
)
from tests.support.agent import CPUTALLY
from tests.support.cgroups import SPIN
from tests.support.wait import wait_for

THROTTLE = STRICT.replace('"kill"', '"throttle"')
CAP, NO_CAP = "25000 100000", "max 100000"


@contextmanager
def offline(*cpus):
    switches = [Path(f"/sys/devices/system/cpu/cpu{cpu}/online") for cpu in cpus]
    try:
        for switch in switches:
            switch.write_text("0")
        yield
    finally:
        for switch in switches:
            switch.write_text("1")


def spin_on_two_cpus(agent, job):
    spinners = job.spin(2)
    agent.job(job.path.name, lambda seen: (seen["usage_cpus"] or 0) > 1.5 or seen["violations"])
    return spinners[0]


def test_a_job_may_use_sibling_threads_that_came_online_and_its_parents_cpus(sandbox, serve):
    with offline(1, 3):
        agent = serve(f"{STRICT}[node]\nncpus_are_cores = true")
        register(agent, "smt", 1)
        job = sandbox.pbs_job("smt")
        job.sleep()
        agent.job("smt", threads=1, when=lambda seen: seen["cpupercent"] is not None)
    assert_spared(agent, job, spin_on_two_cpus(agent, job), ncpus=1, threads=2)
    job.remove()

    job = sandbox.pbs_job("fenced")
    job.write("cpuset.cpus", "3")
    job.sleep()
    agent.job("fenced", threads=1, when=lambda seen: seen["cpupercent"] is not None)
    with offline(3):
        wait_for(lambda: job.read("cpuset.cpus.effective") == "0-2")
        assert_spared(agent, job, spin_on_two_cpus(agent, job))


def test_a_cap_outlives_neither_its_limit_nor_a_crash(sandbox, serve):
    agent = serve(THROTTLE)
    register(agent, "1.s", 0.25)
    job = sandbox.pbs_job("1.s")
    job.spin()

    def wait_for_cap():
        wait_for(lambda: job.read("cpu.max") == CAP)

    wait_for_cap()
    assert "no cap" in agent.cli("unthrottle").stdout, "a running agent's cap was lifted"
    agent.reload(f"{THROTTLE}delta_cpufactor = 9\naverage_cpufactor = 9")
    assert job.read("cpu.max") == NO_CAP

    agent.reload(THROTTLE)
    wait_for_cap()
    agent.kill()
    agent.config_file.write_text("this is not TOML")
    agent.launch()
    assert (agent.process.wait(), job.read("cpu.max")) == (2, NO_CAP)

    agent.configure(THROTTLE)
    agent.start()
    wait_for_cap()
    agent.kill()
    shutil.rmtree(agent.state_dir)
    assert str(job.path) in agent.cli("unthrottle").stdout
    assert job.read("cpu.max") == NO_CAP


def test_the_cap_of_cputally_run_is_lifted_when_that_is_killed(sandbox, tmp_path):
    sandbox.make("with-controllers")
    (tmp_path / "config.toml").write_text(THROTTLE)
    flags = "--ncpus=0.25", "--config", tmp_path / "config.toml", "--cgroup-root", sandbox.root.path
    with subprocess.Popen([*CPUTALLY, "run", *flags, "--", "sh", "-c", SPIN]) as run:
        quota = sandbox.root.path / f"cputally-run-{run.pid}/cpu.max"
        try:
            wait_for(lambda: quota.exists() and quota.read_text().strip() == CAP)
        finally:
            run.kill()
    wait_for(lambda: quota.read_text().strip() == NO_CAP)
