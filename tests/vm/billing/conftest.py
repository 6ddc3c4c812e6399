"""Slurm with slurmdbd, two threads in each core, a GPU, and more memory allowed than asked for."""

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
        "AccountingStorageTRES=gres/gpu",
        mariadb_dir=REPOSITORY / "build/mariadb-billing",
        CGROUP_CONF="AllowedRAMSpace=150",
        NODE_CONF="Gres=gpu:1",
    )
    output_of("sacctmgr", "-i", "add", "account", "physics,biology")
    output_of("sacctmgr", "-i", "add", "user", "alice", "account=physics,biology")
    yield slurm, agent.start()
    agent.close()
    assert "Traceback" not in agent.log
