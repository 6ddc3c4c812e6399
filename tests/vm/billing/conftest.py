"""Slurm with slurmdbd, two threads in each core, a GPU, more memory allowed than asked for,
and two more nodes, of which one is drained and one is down."""

from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY
from tests.support.slurm import Slurm, node_agent, output_of, prolog_settings


@pytest.fixture(scope="session")
def cluster():
    agent = node_agent(Path("/etc/cputally"))
    slurm = Slurm(
        *prolog_settings(),
        "GresTypes=gpu",
        "NodeName=spare[1-2] CPUs=3 RealMemory=500 NodeAddr=127.0.0.1,127.0.0.1 Port=[7001-7002]",
        "AccountingStorageTRES=gres/gpu",
        mariadb_dir=REPOSITORY / "build/mariadb-billing",
        CGROUP_CONF="AllowedRAMSpace=150",
        NODE_CONF="Gres=gpu:1",
    )
    output_of("scontrol", "update", "NodeName=spare1", "State=DRAIN", "Reason=a test")
    output_of("scontrol", "update", "NodeName=spare2", "State=DOWN", "Reason=a test")
    output_of("sacctmgr", "-i", "add", "account", "science")
    output_of("sacctmgr", "-i", "add", "account", "physics,biology", "parent=science")
    output_of("sacctmgr", "-i", "add", "user", "alice", "account=physics,biology")
    yield slurm, agent.start()
    agent.close()
    assert "Traceback" not in agent.log
