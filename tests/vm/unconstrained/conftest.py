"""Slurm with ConstrainCores=no, on 2 NUMA nodes of 2 cores of 2 threads. One agent serves all."""

import pytest

from tests.support.slurm import Slurm, node_agent, prolog_settings


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    agent = node_agent(tmp_path_factory.mktemp("agent"))
    slurm = Slurm(*prolog_settings(), constrain_cores=False)
    yield slurm, agent.start()
    agent.close()
    assert "Traceback" not in agent.log
