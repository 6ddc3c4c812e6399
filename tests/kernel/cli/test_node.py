import json
import os

import pytest

from cputally.cli.main import main
from tests.support.wait import wait_for

CPUS = os.sysconf("SC_NPROCESSORS_ONLN")
CONFIG = """[sampling]
slow_interval = "300ms"
[exporter]
compat = "jobstats"
[node.resources]
ngpus = 4
scratch = "{}"
"""


def test_the_node_follows_a_job_from_start_to_end(sandbox, serve, tmp_path):
    agent = serve(CONFIG.format(tmp_path))
    cgroup, task = sandbox.slurm_job(7)
    task.sleep()
    agent.register(7, "--ncpus", CPUS, "--walltime", "1h", "--mem", "1mb", "--gpus", "0,GPU-a1")
    job = agent.job(7, ncpus=CPUS)

    metrics = agent.metrics()
    for name, value in (
        ("ncpus", CPUS),
        ("ncpus_assigned", CPUS),
        ("memory_assigned_bytes", 1 << 20),
    ):
        assert sum(sample.value for sample in metrics.select(f"node_{name}")) == value
    assert metrics.value("node_job_exclusive") == 1
    assert metrics.value("node_assigned_idle_cpus") == 0
    assert metrics.value("node_resource_assigned", resource="ngpus") == 2
    assert metrics.value("job_gpu_info", jobid="7", gpu="0") == 1
    assert metrics.value("job_gpu_info", jobid="7", UUID="GPU-a1") == 1
    assert metrics.value("cgroup_cpus", jobid="7", step="", task="") == CPUS
    assert metrics.value("cgroup_cpu_total_seconds") == metrics.value("job_cpu_seconds_total")
    assert wait_for(lambda: agent.metrics().value("node_resource_available", resource="scratch"))

    request = "--fit", "select=1:ncpus=1:scratch=1k", "--format", "json"
    answer = json.loads(agent.cli("node", *request).stdout)
    assert (answer["verdict"], answer["waits_for"]) == ("waits", ["7"])
    assert 3600 - agent.job(7)["walltime"] <= answer["start_in_seconds"] <= 3600 - job["walltime"]

    cgroup.remove()
    record = agent.job(7, state="finished")
    metrics = agent.metrics()
    assert metrics.value("job_end_time_seconds") == pytest.approx(record["end"], abs=1e-3)
    assert not metrics.select("job_gpu_info")
    node = json.loads(agent.get("/api/v1/node"))
    assert (node["state"], node["jobs"], node["ncpus_assigned"]) == ("free", [], 0)


def test_cpu_outside_jobs_leaves_out_jobs_and_only_jobs(sandbox, serve):
    """Other work on this machine is outside too, so the test is of the part that is not."""
    agent = serve('[sampling]\nslow_interval = "300ms"\n[discovery]\npresets = ["services"]')

    def used_by_jobs():
        node = json.loads(agent.get("/api/v1/node"))
        used = sum(vnode["used_cpus"] or 0 for vnode in node["vnodes"])
        return used - node["outside_jobs_cpus"] if used > 0.5 else None

    job = sandbox.pbs_job("1.server")
    job.spin(CPUS)
    wait_for(lambda: (used_by_jobs() or 0) > 0.1)
    job.remove()
    sandbox.make("system.slice/backup.service").spin(CPUS)
    agent.job("backup", when=lambda service: service["cput"] > 0.1)
    wait_for(lambda: used_by_jobs() == 0)
    assert not agent.metrics().select("cgroup_cpus")


def test_without_an_agent_the_hardware_is_shown_and_jobs_are_unknown(tmp_path, capsys):
    config = tmp_path / "config.toml"
    config.write_text(CONFIG.format(tmp_path))
    command = ["node", "--config", str(config), "--state-dir", str(tmp_path)]
    assert main(command) == 0
    assert "jobs are unknown" in capsys.readouterr().out
    assert main([*command, "--format", "json"]) == 0
    node = json.loads(capsys.readouterr().out)
    assert (node["threads"], node["jobs"], node["ncpus_assigned"]) == (CPUS, None, None)
    assert node["resources"][1]["available"] > 0
