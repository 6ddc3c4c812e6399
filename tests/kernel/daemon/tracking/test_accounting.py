import os
import sys
import time

import pytest

from tests.support.cgroups import NOBODY, SLURM_SCOPE
from tests.support.wait import wait_for

# Works for 37% of each 100 ms, measured on its own CPU clock.
DUTY_CYCLE = """
import time
began = time.monotonic()
for period in range(1, 10000):
    while time.process_time() < period * 0.037:
        pass
    time.sleep(max(began + period * 0.1 - time.monotonic(), 0))
"""


def test_cput_is_the_kernels_last_counter_and_agrees_with_wait4(sandbox, serve):
    agent = serve('[sampling]\ninterval = "10s"')
    job, task = sandbox.slurm_job(7)
    agent.job(7)
    # The process joins at birth or so: rusage also counts what it used before it joined.
    process = task.spawn(sys.executable, "-Sc", "import time\nwhile time.process_time() < 2: pass")
    _, _, usage = os.wait4(process.pid, 0)
    process.returncode = 0
    agent.job(7, when=lambda seen: seen["cput"] == job.cput)
    last = job.cput
    job.remove()
    record = agent.record(7)
    assert record["cput"] == last
    assert record["exact"] is True
    assert record["cput"] == pytest.approx(usage.ru_utime + usage.ru_stime, rel=0.01)
    assert record["cput_user"] + record["cput_system"] == pytest.approx(last, abs=1e-5)
    assert agent.metrics().value("job_cpu_seconds_total", jobid="7") == last


@pytest.mark.alone
def test_a_37_percent_duty_cycle_reads_as_37_percent(sandbox, serve):
    agent = serve("[enforce]\nmin_check_poll = 1\nmax_check_poll = 1")
    agent.register("1.server", "--ncpus", 1)
    sandbox.pbs_job("1.server").spawn(sys.executable, "-Sc", DUTY_CYCLE)
    usages = []
    for second in (2, 2.3, 2.6, 2.9, 3.2):
        job = agent.job("1.server", when=lambda job, second=second: job["walltime"] > second)
        usages.append(job["usage_cpus"])
    assert sorted(usages)[2] == pytest.approx(0.37, abs=0.02)
    assert job["average_cpus"] == pytest.approx(0.37, abs=0.03)
    assert job["cpupercent"] == pytest.approx(37, abs=4)
    assert 0.35 < job["peak_cpus"] < 0.6


def test_a_200_ms_job_between_two_scrapes_is_seen(sandbox, serve):
    agent = serve()
    assert not agent.metrics().select("job_info")
    job = sandbox.pbs_job("2.server")
    job.burn(0.2)
    time.sleep(0.1)  # a scheduler's own delay before it cleans up
    last = job.cput
    job.remove()
    agent.record("2.server")
    metrics = agent.metrics()
    assert metrics.value("job_cpu_seconds_total", jobid="2.server") == last
    assert metrics.value("job_running", jobid="2.server") == 0


def test_a_finished_run_leaves_the_metrics_after_linger(sandbox, serve):
    agent = serve('[exporter]\nlinger = "200ms"')
    job = sandbox.pbs_job("3.server")
    agent.job("3.server")
    job.remove()
    agent.record("3.server")
    wait_for(lambda: not agent.metrics().select("job_info"))


def test_steps_are_never_added_to_the_job(sandbox, serve):
    agent = serve("[exporter]\nsteps = true")
    job, batch = sandbox.slurm_job(8)
    batch.burn(0.1)
    job.make("step_0/user/task_0").burn(0.1)
    agent.job(8, when=lambda seen: seen["cput"] == job.cput)

    def steps_add_up():
        steps = agent.metrics().select("step_cpu_seconds_total", jobid="8")
        total = sum(step.value for step in steps)
        return {s.labels["step"] for s in steps} == {"0", "batch"} and abs(total - job.cput) < 1e-5

    wait_for(steps_add_up)


def test_a_job_that_was_there_first_keeps_its_cput_and_gets_an_estimated_start(sandbox, serve):
    job = sandbox.pbs_job("4.server")
    began = time.time()
    job.sleep(uid=NOBODY)
    job.burn(0.5)
    seen = serve().job("4.server", user="nobody")
    assert seen["start_estimated"] is True
    assert seen["start"] == pytest.approx(began, abs=0.3)
    assert seen["walltime"] >= 0.5
    assert seen["cput"] == pytest.approx(job.cput, abs=0.005)


def test_walltime_holds_while_empty_and_the_same_run_goes_on_with_the_gap(sandbox, serve):
    agent = serve('[discovery]\nempty_after = "500ms"')
    job = sandbox.pbs_job("5.server")
    job.sleep()
    agent.job("5.server", when=lambda seen: seen["walltime"] > 0.1)
    job.empty()
    finished = agent.job("5.server", state="finished")
    assert finished["final"] is False
    wait_for(lambda: "5.server" in agent.cli("jobs", "--finished").stdout)
    assert agent.job("5.server")["walltime"] == finished["walltime"]
    job.sleep()
    resumed = agent.job("5.server", state="running", run=1, end=None)
    assert resumed["walltime"] >= finished["walltime"] + 0.5
    job.remove()
    agent.record("5.server")
    assert len(agent.records()) == 1


def test_walltime_stops_while_the_scheduler_has_the_payload_frozen(sandbox, serve):
    agent = serve()
    job, task = sandbox.slurm_job(9)
    task.sleep()
    job.make("step_batch/slurm").sleep()
    payload = job.make("step_batch/user")
    payload.freeze()
    frozen = agent.job(9, state="suspended")
    later = agent.job(9, when=lambda seen: seen["suspended"] > frozen["suspended"] + 0.3)
    assert later["walltime"] == pytest.approx(frozen["walltime"], abs=1e-6)
    assert agent.metrics().value("job_running", jobid="9") == 0
    payload.freeze(False)
    thawed = agent.job(9, state="running")
    assert thawed["walltime"] + thawed["suspended"] == pytest.approx(
        time.time() - thawed["start"], abs=0.5
    )


def test_missing_figures_are_left_out(sandbox, serve):
    agent = serve()
    job = sandbox.pbs_job("6.server")
    job.sleep()
    seen = agent.job("6.server")
    assert seen["ncpus"] is seen["ncpus_source"] is seen["cpupercent"] is None
    metrics = agent.metrics()
    assert metrics.value("job_ncpus") is metrics.value("job_cpupercent") is None
    has_memory = (job.path / "memory.current").exists()
    assert (metrics.value("job_memory_bytes") is not None) == has_memory


def test_time_that_no_job_was_given_is_unattributed(sandbox, serve):
    system = sandbox.make(f"{SLURM_SCOPE}/system")
    system.burn(0.1)
    before = system.cput
    agent = serve()
    assert agent.metrics().value("unattributed_cpu_seconds_total", scheduler="slurm") == 0
    system.burn(0.2)
    job, task = sandbox.slurm_job(10)
    task.burn(0.2)
    agent.job(10, when=lambda seen: seen["cput"] == job.cput)
    job.remove()
    expected = pytest.approx(system.cput - before, abs=1e-4)
    wait_for(lambda: agent.metrics().value("unattributed_cpu_seconds_total") == expected)


def test_polls_do_not_depend_on_the_sampling_interval(sandbox, serve):
    agent = serve('[sampling]\ninterval = "10s"\n[enforce]\nmin_check_poll = "200ms"')
    sandbox.pbs_job("7.server").spin()
    job = agent.job("7.server", when=lambda seen: seen["cpupercent"])
    assert job["walltime"] < 9
    assert job["cput"] > 0
