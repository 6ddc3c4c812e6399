"""A job that gives one of its two nodes back, against real Slurm's accounting."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.agent import cputally
from tests.support.paths import REPOSITORY
from tests.support.slurm import Slurm, node_agent, output_of
from tests.support.wait import wait_for


@pytest.fixture(scope="module")
def cluster():
    """The second node's slurmd runs in this guest too. It starts no step, and only answers."""
    agent = node_agent(Path("/etc/cputally"))
    slurm = Slurm(
        "NodeName=spare CPUs=2 RealMemory=1000 NodeAddr=127.0.0.1 Port=7001",
        "DebugFlags=NO_CONF_HASH",
        mariadb_dir=REPOSITORY / "build/mariadb-resize",
    )
    own = Path("/etc/slurm/slurm.conf").read_text().replace("/slurmd", "/spare")
    own = own.replace("/cgroup\n", "/linux\n").replace("proctrack/linux", "proctrack/pgid")
    Path("/var/spool/spare").mkdir()
    (config := Path("/etc/slurm/spare.conf")).write_text(f"{own}TaskPlugin=task/none\n")
    subprocess.run(["slurmd", "-N", "spare", "-f", config], check=True)
    output_of("scontrol", "update", "PartitionName=batch", "Nodes=guest,spare")
    wait_for(lambda: output_of("sinfo", "-h", "-o", "%T") == "idle")
    yield slurm, agent.start()
    agent.close()
    assert "Traceback" not in agent.log


def test_each_size_is_held_as_sacct_says_and_cput_is_counted_once(slurm, agent, tmp_path):
    def by_sacct():
        asked = "-aDXnP", "-j", jobid, "-S", "now-1days", "-o", "State,ElapsedRaw,AllocCPUS"
        return [line.split("|") for line in output_of("sacct", *asked).splitlines()]

    jobid = slurm.submit("while :; do :; done", "--nodes=2", "--mem=256M")
    before = agent.job(jobid, when=lambda run: run["cput"] > 3)["cput"]
    output_of("scontrol", "update", f"job={jobid}", "NodeList=guest")
    agent.job(jobid, when=lambda run: run["cput"] > before + 3)
    output_of("scancel", jobid)
    record = agent.record(jobid)
    wait_for(lambda: by_sacct()[-1][0].startswith("CANCELLED"))
    sizes = [(int(cpus), int(elapsed)) for _, elapsed, cpus in by_sacct()]
    assert [cpus for cpus, elapsed in sizes if elapsed] == [2, 1]

    database = f"--database=sqlite:///{tmp_path}/cluster.sqlite"
    (config := tmp_path / "config.toml").write_text('[cluster]\nhistory = "1d"\n')
    flags = "--once", "--scheduler=slurm", "--node", agent.url, "--config", config
    cputally("collect", database, *flags)
    total = json.loads(cputally("usage", database, "--format=json").stdout)["total"]
    cpu_seconds = sum(cpus * elapsed for cpus, elapsed in sizes)
    assert (total["jobs"], total["allocated_cpu_seconds"]) == (1, cpu_seconds)
    assert (total["memory_gib_seconds"], total["cput"]) == (cpu_seconds / 4, record["cput"])
