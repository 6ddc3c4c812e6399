import csv
import json
import subprocess

import pytest
from pytest import approx

from cputally.model.steps import MAX_STEPS
from tests.support.programs import by_name
from tests.support.wait import wait_for


def run_step(agent, job, name, burns):
    """Run a step as Slurm does, and return its CPU time and its tasks'."""
    step = job.make(f"step_{name}")
    tasks = [step.make(f"user/task_{number}") for number in range(len(burns))]
    agent.job(1, when=lambda run: name in by_name(run["steps"]))
    tasks[0].sleep()
    for task, seconds in zip(tasks, burns, strict=True):
        task.burn(seconds)
    step.empty()
    agent.job(1, when=lambda run: by_name(run["steps"])[name]["exact"])
    used = step.cput, [task.cput for task in tasks]
    step.remove()
    return used


def end(agent, job):
    job.empty()
    agent.job(1, when=lambda run: by_name(run["steps"])["batch"]["exact"])
    job.remove()
    return agent.record(1)


@pytest.mark.slow
def test_steps_and_tasks_are_their_cgroups_and_add_up_to_the_job(sandbox, serve, tmp_path):
    agent = serve("[ledger]\nprofile_interval = 0.1")
    job, batch = sandbox.slurm_job(1)
    batch.sleep()
    batch.burn(0.1)
    truth = {
        "0": run_step(agent, job, "0", [0.4, 0.05, 0.05]),
        "1": run_step(agent, job, "1", [0.2]),
    }
    record = end(agent, job)

    steps = by_name(record["steps"])
    assert list(steps) == ["batch", "0", "1"]
    assert sum(step["cput"] for step in steps.values()) == approx(record["cput"], abs=0.005)
    for name, (cput, tasks) in truth.items():
        assert steps[name]["cput"] == approx(cput, abs=0.005)
        assert [task["cput"] for task in steps[name]["tasks"]] == approx(tasks, abs=0.005)
        assert cput <= steps[name]["walltime"] < record["walltime"]

    for by, parts in ("step", 3), ("task", 5):
        last = {
            (row["step"], row.get("task")): float(row["cput_seconds"])
            for row in csv.DictReader(agent.cli("profile", 1, "--by", by).stdout.splitlines())
        }
        assert len(last) == parts
        assert sum(last.values()) == approx(record["cput"], abs=0.02)
        assert by.upper() in agent.cli("profile", 1, "--by", by, "--format=table").stdout
        agent.cli("profile", 1, "--by", by, "--plot", tmp_path / "plot.svg")
        assert "step 0" in (tmp_path / "plot.svg").read_text()
    assert json.loads(agent.cli("job", 1, "--format=json").stdout)["steps"] == record["steps"]


def test_a_job_without_steps_says_why_it_has_no_profile_of_them(sandbox, serve):
    agent, job = serve(), sandbox.pbs_job(1)
    agent.job(1)
    job.burn(0.05)
    job.remove()
    assert agent.record(1)["steps"] == []
    assert "PBS does not" in agent.cli("profile", 1, "--by=step", status=1).stderr


@pytest.mark.slow
def test_steps_survive_a_crash(sandbox, serve):
    agent = serve()
    job, batch = sandbox.slurm_job(1)
    batch.sleep()
    before, _ = run_step(agent, job, "0", [0.1])
    spanning = job.make("step_1/user/task_0")
    spanning.sleep()
    spanning.burn(0.1)

    def saved():
        runs = json.loads(agent.get("/api/v1/runs?jobid=1"))
        return runs and "1" in by_name(runs[0]["steps"])

    wait_for(saved)
    agent.kill()
    spanning.burn(0.1)
    agent.start()
    record = end(agent, job)
    steps = by_name(record["steps"])
    assert steps["0"]["cput"] == approx(before, abs=0.005)
    assert steps["1"]["walltime"] > steps["1"]["cput"] > 0.2
    assert sum(step["cput"] for step in steps.values()) == approx(record["cput"], abs=0.005)


@pytest.mark.parametrize(
    "count",
    [pytest.param(300, marks=pytest.mark.slow), pytest.param(100_000, marks=pytest.mark.soak)],
)
def test_many_steps_make_a_small_record_whose_sum_is_right(sandbox, serve, count):
    agent = serve()
    job, batch = sandbox.slurm_job(1)
    batch.sleep()
    for number in range(count):
        step = job.make(f"step_{number}")
        # The shell joins by itself, since `spawn` copies this whole process each time.
        procs = step.make("user/task_0").path / "cgroup.procs"
        subprocess.run(["/bin/sh", "-c", 'echo 0 > "$0"', procs], env={}, check=True)
        if number <= MAX_STEPS:  # the rest may come and go unseen
            agent.job(
                1, when=lambda run, seen=number + 2: sum(s["count"] for s in run["steps"]) == seen
            )
        step.remove()
    record = end(agent, job)
    assert [step["name"] for step in record["steps"]][MAX_STEPS:] == ["(other)"]
    assert sum(step["cput"] or 0 for step in record["steps"]) == approx(record["cput"], abs=1e-4)
    assert len(json.dumps(record)) < 20_000
