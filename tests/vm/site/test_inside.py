"""Real Slurm jobs with a fault inside, and a healthy twin of each."""

import json
from pathlib import Path

import pytest
from pytest import approx

from cputally.formats.saved.sacct import IMPORT_FIELDS
from tests.support.cluster import Cluster
from tests.support.programs import WORK, by_name
from tests.support.slurm import output_of
from tests.support.wait import wait_for

BURN = "sh -c 'trap \"exit 0\" XCPU; ulimit -St {}; while :; do :; done'"
ONLY_RANK_0 = BURN.format("$((SLURM_PROCID ? 1 : 9))")
THREADS = f"/usr/bin/python3 -S {WORK} 20 4"
THREE_STEPS = (
    f"srun -J first {BURN.format(1)}; srun -J second sh -c 'exit {{}}'; srun -J third true"
)
JOBS = {
    "step_failed": (THREE_STEPS.format(3), THREE_STEPS.format(0), "-n1"),
    "uneven_tasks": (f"srun {ONLY_RANK_0}; true", f"srun {BURN.format(4)}; true", "-n2"),
    "pinned_threads": (f"taskset -c 0 {THREADS}", f"taskset -c 2,3 {THREADS}", "-c2"),
}
OF_THE_INSIDE = {*JOBS, "waited_for_io", "serial_part", "uneven_hosts"}


@pytest.fixture(scope="module")
def answers(cluster, tmp_path_factory):
    """The JSON of the faulty job and its twin, from the agent's records joined with sacct's."""
    slurm, agent = cluster
    jobs = {
        code: [slurm.submit(script, size) for script in scripts]
        for code, (*scripts, size) in JOBS.items()
    }
    every = [jobid for pair in jobs.values() for jobid in pair]
    for jobid in every:
        wait_for(lambda jobid=jobid: agent.record(jobid)["reported_outcome"])
    directory = tmp_path_factory.mktemp("inside")
    joined = Cluster(f"sqlite:///{directory}/cluster.db", directory)
    joined.configure('[advice]\nmin_walltime = "5s"')
    joined.collect(agent)
    joined.tell(output_of("sacct", "-aDP", "-j", ",".join(every), "-o", IMPORT_FIELDS))
    return {code: [joined.json("job", jobid) for jobid in pair] for code, pair in jobs.items()}


@pytest.mark.parametrize("code", JOBS)
def test_each_fault_gets_its_finding_and_its_twin_none(answers, code):
    faulty, healthy = ({each["code"] for each in job["findings"]} for job in answers[code])
    assert (faulty & OF_THE_INSIDE, healthy & OF_THE_INSIDE) == ({code}, set())
    for job in answers[code]:
        assert sum(each["cput"] for each in job["programs"]) == approx(job["cput"], abs=1e-4)


def test_steps_have_the_kernels_figures_and_the_schedulers_words(answers):
    job = answers["step_failed"][0]
    steps = by_name(job["steps"])
    ran = [steps[name] for name in ("first", "second", "third")]
    assert [step["outcome"] for step in ran] == ["completed", "failed", "completed"]
    assert all(step["exact"] and step["memory_needed_bytes"] for step in ran)
    assert 0.9 < steps["first"]["tasks"][0]["cput"] < steps["first"]["cput"]
    # What is left is what each slurmstepd used after its tasks had ended.
    assert 0 <= job["cput"] - sum(step["cput"] for step in steps.values()) < 2


def test_the_jobs_output_and_its_profile_tell_of_its_tasks(answers, agent):
    jobid = answers["uneven_tasks"][0]["jobid"]
    wait_for(lambda: "task 0 worked for" in Path(f"/tmp/slurm-{jobid}.out").read_text())
    rows = json.loads(agent.cli("profile", jobid, "--by=task", "--format=json").stdout)
    last = {row["task"]: row["cput_seconds"] for row in rows if row["step"] == "0"}
    (step,) = (each for each in agent.record(jobid)["steps"] if each["id"] == "0")
    assert last == {task["id"]: task["cput"] for task in step["tasks"]}
    assert last[0] > 8.9 and last[1] > 0.9
    assert answers["uneven_tasks"][0]["programs"][0]["name"] == "sh"
