import json
import os
import sys
import time

import pytest
from pytest import approx

from tests.support.agent import cputally
from tests.support.programs import Programs, by_name
from tests.support.wait import wait_for

LONG = 31


@pytest.fixture
def program(tmp_path):
    return Programs(tmp_path)


def start(job, program, script):
    return job.spawn("sh", "-c", script, env=program.env)


def finish(agent, job, jobid):
    wait_for(lambda: not job.populated, timeout=200)
    agent.job(jobid, when=lambda run: run["cput"] == approx(job.cput, abs=0.02))
    job.remove()
    record = agent.record(jobid)
    assert record["programs"][-1]["name"] == "(other)"
    assert sum(each["cput"] for each in record["programs"]) == approx(record["cput"], abs=1e-5)
    return record


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.timeout(240)
def test_each_long_program_of_a_known_mix_is_within_5_percent(sandbox, serve, program, tmp_path):
    (tmp_path / "Makefile").write_text(
        f"all: long1 long2 short\nlong1 long2:\n\t{program('cc1', LONG)}\n"
        f"short:\n\tfor n in 1 2 3 4 5 6 7 8; do {program('as', 0.2)}; sleep 3; done\n"
    )
    mixes = {
        "pipeline": f"{program('align', LONG)} | {program('sorter.py', LONG + 2)}",
        "make": f"make -s -j3 -C {tmp_path}; {program('after_make', LONG)}",
        "threads": f"sleep 20; {program('threaded', LONG, threads=3)}; {program('brief', 2)}",
        "exec": f"exec {program('before_exec', LONG + 6)} {program('after_exec', LONG)}",
        "daemon": f"sleep 33; (setsid {program('daemon', LONG)} &); sleep 2",
        "children": "n=0; while [ $n -lt 10000 ]; do /bin/true; n=$((n + 1)); done; sleep 2",
    }
    agent = serve()
    jobs = {name: sandbox.pbs_job(f"{number}") for number, name in enumerate(mixes)}
    for name, job in jobs.items():
        start(job, program, mixes[name])
    records = {name: finish(agent, job, job.path.name) for name, job in jobs.items()}

    found = by_name(each for record in records.values() for each in record["programs"])
    for name, seconds in program.truth().items():
        print(name, round(seconds, 2), found.get(name, {}).get("cput"))
    for name, seconds in program.truth().items():
        if name not in ("as", "brief"):
            assert found[name]["cput"] == approx(seconds, rel=0.05), name
    assert (found["threaded"]["threads"], found["cc1"]["processes"]) == (3, 2)
    shell = by_name(records["children"]["programs"])["sh"]
    assert shell["cput"] == approx(records["children"]["cput"], rel=0.05)
    assert shell["children_cput"] > shell["cput"] / 2


def test_only_names_are_kept_and_the_metrics_have_none(sandbox, serve, program):
    agent, job = serve(), sandbox.pbs_job("1")
    start(job, program, f"{program('train.py', 100)} --token=secret1")
    job.spawn(sys.executable, "-c", "while True: 'secret2.py'", "secret3.py")
    names = {"train.py", os.path.basename(sys.executable)}
    run = agent.job("1", when=lambda run: names <= by_name(run["programs"]).keys())
    assert by_name(run["programs"])["train.py"]["memory_resident_peak_bytes"] > 1 << 20
    assert "secret" not in json.dumps(run)
    assert "train" not in agent.get("/metrics")


@pytest.mark.slow
def test_io_on_any_file_system_counts_children_once(sandbox, serve):
    agent, job = serve(), sandbox.pbs_job("1")
    copy = "dd if=/dev/zero of=/dev/null bs=1M count=100"
    job.spawn("sh", "-c", f"{copy}; {copy}; ({copy}; sleep 1.5); exec sleep 1000")
    run = agent.job("1", when=lambda run: "sh" in by_name(run["programs"]) and run["walltime"] > 2)
    job.burn(0.1)
    job.remove()
    record = agent.record("1")
    assert run["syscall_write_bytes"] <= record["syscall_write_bytes"]
    assert record["syscall_write_bytes"] == approx(300 << 20, rel=0.01)
    assert record["syscall_read_bytes"] == approx(300 << 20, rel=0.01)


@pytest.mark.slow
def test_programs_survive_a_crash(sandbox, serve, program):
    agent, job = serve("[ledger]\ncheckpoint_interval = 0.2"), sandbox.pbs_job("1")
    start(job, program, f"{program('first', 3)}; {program('second', 6)}; sleep 2")
    agent.job("1", when=lambda run: by_name(run["programs"]).get("second", {}).get("cput", 0) > 0.5)
    time.sleep(0.5)
    agent.kill()
    found = by_name(finish(agent.start(), job, "1")["programs"])
    for name, seconds in program.truth().items():
        assert found[name]["cput"] == approx(seconds, rel=0.1)


def test_run_names_even_a_command_that_ends_at_once(sandbox, tmp_path):
    report = tmp_path / "report.json"
    command = "dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=500"
    cputally("run", "--cgroup-root", sandbox.root.path, "--report", report, "--", *command)
    run = json.loads(report.read_text())
    assert [each["name"] for each in run["programs"]] == ["dd", "(other)"]
    assert run["syscall_write_bytes"] == approx(500 << 20, rel=0.01)


def test_programs_can_be_turned_off(sandbox, serve):
    agent = serve("[sampling]\nprogram_interval = 0")
    _, task = sandbox.slurm_job("1")
    task.spin()
    run = agent.job("1", when=lambda run: run["steps"] and (run["steps"][0]["cput"] or 0) > 0.3)
    assert (run["programs"], run["syscall_read_bytes"]) == ([], None)
