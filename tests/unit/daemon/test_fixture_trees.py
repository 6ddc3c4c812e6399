"""Faults that a real kernel will not make to order, on a tree of plain files."""

import shutil

import pytest

from tests.support.wait import wait_for

QUICK = '[sampling]\ninterval = "10ms"\nslow_interval = "100ms"\n[discovery]\nrescan_interval = 0.1'


def make_job(root, jobid, files):
    draft = root / "draft"
    draft.mkdir()
    for name, content in files.items():
        (draft / name).write_text(content)
    return draft.rename(root / "torque" / jobid)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/torque").mkdir(parents=True)
    (tmp_path / "root/cgroup.controllers").write_text("cpu cpuset memory\n")
    return tmp_path / "root"


def test_every_file_reaches_its_metric(root, agents):
    files = {
        "cpu.stat": "usage_usec 9007199254740992\nuser_usec 2000000\nsystem_usec 1\n"
        "throttled_usec 5\n",
        "cpu.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\nfull total=1\n",
        "cpuset.cpus": "0-2,5\n",
        "cpu.max": "50000 100000\n",
        "memory.current": "4096\n",
        "memory.peak": "8192\n",
        "memory.max": "16384\n",
        "memory.events": "oom 9\noom_kill 2\n",
        "memory.stat": "anon 100\nfile 3000\nshmem 20\n",
    }
    job = make_job(root, "1", files)
    agent = agents(root, QUICK).start()
    agent.job(1, ncpus=4, ncpus_source="cpuset", cpuset="0-2,5", memory_resident_bytes=120)
    metrics = agent.metrics()
    for name, value in {
        "cpu_seconds_total": 9007199254.740992,
        "cpu_user_seconds_total": 2,
        "cpu_system_seconds_total": 1e-6,
        "cpu_throttled_seconds_total": 5e-6,
        "cpu_waiting_seconds_total": 1.5,
        "memory_bytes": 4096,
        "memory_peak_bytes": 8192,
        "memory_limit_bytes": 16384,
        "oom_kills_total": 2,
    }.items():
        assert metrics.value(f"job_{name}") == value, name
    (job / "cpuset.cpus").write_text("\n")
    (job / "memory.max").write_text("max\n")
    agent.job(1, ncpus=0.5, ncpus_source="quota", cpuset=None, memory_limit_bytes=None)


def test_unreadable_and_malformed_files_harm_no_other_figure(root, agents):
    agent = agents(root, QUICK).start()
    good = make_job(root, "good", {"cpu.stat": "usage_usec 1000000\n"})
    junk = dict.fromkeys(("cpuset.cpus", "cpu.max", "memory.current", "cgroup.events"), "9-1 x\n")
    failing = make_job(root, "failing", {"cpu.stat": "usage_usec 5000000\n", **junk})
    make_job(root, "malformed", {"cpu.stat": "usage_usec -1\n"})
    make_job(root, "huge", {"cpu.stat": "x" * 1010 + "\nusage_usec 123456789\n"})
    absent = make_job(root, "absent", {})
    agent.job("failing", cput=5, ncpus=None, memory_bytes=None)
    for content in ("usage_usec 1\n", "\0\0\0", "usage_usec 99999999999999999999\n"):
        (failing / "cpu.stat").write_text(content)
        samples = agent.metrics().value("samples_total")
        wait_for(lambda samples=samples: agent.metrics().value("samples_total") > samples + 3)
        assert agent.job("failing")["cput"] == 5
    (good / "cpu.stat").write_text("usage_usec 2000000\n")
    agent.job("good", cput=2)
    metrics = agent.metrics()
    assert {s.labels["jobid"] for s in metrics.select("job_cpu_seconds_total")} == {
        "good",
        "failing",
    }
    assert metrics.value("sample_errors_total") > 0
    wait_for(lambda: agent.metrics().value("jobs_untracked") == 1)
    (absent / "cpu.stat").write_text("usage_usec 7000000\n")
    agent.job("absent", cput=7, run=1)
    shutil.rmtree(failing)
    assert agent.record("failing")["exact"] is False
