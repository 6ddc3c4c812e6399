"""The real agent and the real pynvml, on a stand-in for NVIDIA's library."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cputally.daemon.devices.nvidia import PROGRAM
from tests.support.devices import GIB, HANGS, LOST, Gpu, Nvidia, children_of, rapl_zone
from tests.support.wait import wait_for

PROFILES = "[ledger]\nprofile_interval = 0.1\ncheckpoint_interval = 0.2\n"


@pytest.fixture
def nvidia(tmp_path):
    """Its device files are not in PCI order, and its last GPU is split by MIG."""
    gpus = Gpu("GPU-aa", 1), Gpu("GPU-bb", 0, has_buffer=0), Gpu("GPU-cc", 2, is_split=1, busy=-1)
    instances = (Gpu(f"MIG-{name}", -1, parent=2, busy=-1) for name in ("dd", "ee"))
    return Nvidia(tmp_path / "nvidia", *gpus, *instances)


@pytest.fixture
def start(sandbox, agents, nvidia):
    return lambda config: agents(sandbox.root.path, config, env=nvidia.environment).start()


def holding(sandbox, agent, jobid, gpus):
    job = sandbox.pbs_job(jobid)
    pid = job.sleep().pid
    agent.register(jobid, "--gpus", gpus, "--ncpus", 1)
    return job, pid


def test_a_gpu_job_by_every_output(sandbox, start, nvidia, tmp_path):
    del nvidia.gpus[2:]
    nvidia.save()
    agent = start(
        nvidia.config('gpu_numbering = "minor"') + PROFILES + "[advice]\nmin_walltime = 0"
    )
    job, pid = holding(sandbox, agent, "1", "0,1")
    nvidia.set(1, busy=80, memory=3 * GIB, processes=[(pid, 3 * GIB, 80)])
    holding(sandbox, agent, "2", "")
    agent.job("1", gpu_usage=0.4, gpu_energy_joules=0)
    nvidia.set(1, millijoules=3_600_000)
    agent.job("1", gpu_energy_joules=3600)
    nvidia.set(1, millijoules=5)  # as when the driver is loaded again
    nvidia.set(1, memory=GIB)
    agent.job("1", gpu_memory_bytes=GIB)
    nvidia.set(1, millijoules=3_600_005)
    agent.job(
        "1", lambda job: job["gpu_measured_seconds"] > 1.9 * job["walltime"], energy_joules=7200
    )

    metrics = agent.metrics()
    assert metrics.value("job_gpu_device_usage", jobid="1", UUID="GPU-bb") == 0.8
    assert metrics.value("job_gpu_info", UUID="GPU-bb", gpu="1") == 1
    assert metrics.value("node_energy_joules_total", part="gpus") == 7200
    assert metrics.value("device_source_up", source="nvidia") == 1
    assert not [s for s in metrics.samples if "gpu" in s.name and s.labels.get("jobid") == "2"]
    job.remove()
    assert agent.record("1")["gpu_memory_peak_bytes"] == 3 * GIB
    summary = agent.cli("job", "1").stdout
    for words in (
        "held 2 GPUs and worked on only 1",
        "ngpus=1",
        "2.0 Wh",
        "Stand-in (GPU-aa): busy 0%",
    ):
        assert words in summary
    rows = list(csv.DictReader(io.StringIO(agent.cli("profile", "1", "--format=csv").stdout)))
    assert (rows[0]["energy_joules"] in ("", "0"), rows[-1]["energy_joules"]) == (True, "7200")
    assert len({row["gpu_busy_seconds"] for row in rows}) > 3
    assert "GPU BUSY" in agent.cli("profile", "1", "--format=table").stdout
    agent.cli("profile", "1", "--plot", tmp_path / "plot.png")
    (total,) = json.loads(agent.cli("jobs", "--finished", "--totals=user", "--format=json").stdout)
    assert (total["energy_joules"], total["gpu_idle_seconds"] > 0) == (7200, True)


def test_mig_has_memory_and_nothing_is_taken_for_zero(sandbox, start, nvidia):
    agent = start(nvidia.config())
    _, pid = holding(sandbox, agent, "1", "MIG-ee")
    holding(sandbox, agent, "2", "GPU-aa")
    nvidia.set(4, memory=GIB, processes=[(pid, GIB, 0)])
    agent.job("2", gpu_utilization=0)
    seen = agent.job("1", gpu_memory_bytes=GIB)
    assert seen["gpu_utilization"] is seen["gpu_energy_joules"] is seen["gpu_idle_seconds"] is None
    assert [gpu["uuid"] for gpu in seen["gpu_devices"]] == ["MIG-ee"]
    done = agent.cli("doctor", env=nvidia.environment, status=None)
    assert "GPU-cc: divided, as by MIG" in done.stdout
    assert 'gpu_order = ["GPU-aa", "GPU-bb", "MIG-dd", "MIG-ee"]' in done.stdout


@pytest.mark.parametrize(("fault", "logged"), [(LOST, "GPU 0: GPU is lost"), (HANGS, "no answer")])
def test_sampling_and_scrapes_go_on_through(sandbox, start, nvidia, fault, logged):
    agent = start(nvidia.config("timeout = 2"))
    (job, _), _ = holding(sandbox, agent, "1", "GPU-aa"), holding(sandbox, agent, "2", "GPU-bb")
    nvidia.set(0, busy=50)
    agent.job("1", gpu_usage=0.5)
    nvidia.set(0, fault=fault)
    job.burn(0.05)
    agent.job("1", cput=job.cput)
    wait_for(lambda: logged in agent.log)
    agent.job("1", gpu_usage=None)
    assert agent.metrics().value("device_source_up", source="nvidia") == 0
    if fault == LOST:
        nvidia.set(1, busy=30)
        agent.job("2", gpu_usage=0.3)
    nvidia.set(0, fault=0)
    agent.job("1", gpu_usage=0.5)
    wait_for(lambda: agent.metrics().value("device_source_up", source="nvidia"))
    (child,) = children_of(agent.process.pid)
    agent.reload(nvidia.config("gpus = false"))
    wait_for(lambda: not Path(f"/proc/{child}").exists())


def test_an_idle_job_is_warned_and_then_killed(sandbox, start, nvidia):
    rule = 'mode = "on"\ngpuidle = true\ngpuidle_warn_after = 1\ngpuidle_kill_after = 0.5'
    nvidia.set(1, busy=1)
    agent = start(f"{nvidia.config()}[enforce]\n{rule}")
    holding(sandbox, agent, "busy", "GPU-bb")
    idle = sandbox.pbs_job("idle").sleep()
    agent.register("idle", "--gpus=GPU-aa")
    wait_for(lambda: idle.poll() is not None)
    agent.job(
        "idle", lambda job: [each["action"] for each in job["violations"]] == ["warn", "kill"]
    )
    assert agent.job("busy", state="running")["violations"] == []


def test_a_missing_library_is_named_with_its_cure(sandbox, agents, nvidia):
    if os.system("ldconfig -p | grep -q libnvidia-ml") == 0:
        pytest.skip("this machine has NVIDIA's own library")
    agent = agents(sandbox.root.path, nvidia.config()).start()
    wait_for(lambda: "NVML Shared Library Not Found" in agent.log)
    assert "Install the driver's libnvidia-ml.so.1" in agent.cli("doctor", status=None).stdout


def test_the_child_ends_quietly_if_the_agent_stops_during_a_poll():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-P", PROGRAM, "60"], **pipes) as child:
        child.stdout.close()
        child.stdin.write(b"\n")
        child.stdin.close()
        assert child.stderr.read() == b""


def test_rapl_is_shared_out_and_read_no_finer_than_is_safe(sandbox, serve, tmp_path):
    rapl_zone(tmp_path, 0, "package-0", 60_000, wraps_at=65_000)
    job = sandbox.pbs_job("1")
    job.sleep()
    agent = serve(f'[devices]\nsysfs = "{tmp_path}"\ninterval = 0.1')
    wait_for(lambda: agent.metrics().value("device_source_up", source="rapl"))
    rapl_zone(tmp_path, 0, "package-0", 35_000, wraps_at=65_000)
    job.burn(0.2)
    seen = agent.job("1", lambda job: job["energy_joules"])
    assert seen["walltime"] > 4
    metrics = agent.metrics()
    assert metrics.value("node_energy_joules_total", part="host") == 40_000
    rest = metrics.value("unattributed_energy_joules_total", part="host")
    assert seen["energy_joules"] + rest == pytest.approx(40_000, abs=1)


def test_a_node_with_no_device_pays_nothing(sandbox, agents, tmp_path):
    sandbox.pbs_job("1").sleep()
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    agent = agents(sandbox.root.path, f'[devices]\nsysfs = "{tmp_path}"', env=environment).start()
    agent.job("1")
    assert not any(
        word in agent.get("/metrics") for word in ("energy", "gpuidle", "_gpu_u", "device")
    )
    assert "cputally.daemon.devices.service" in agent.log
    for module in "pynvml", "devices.readers", "devices.accounts", "model.gpu_shares":
        assert module not in agent.log
    assert children_of(agent.process.pid) == []
