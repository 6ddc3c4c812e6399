"""Slurm with ConstrainCores=no, on 2 NUMA nodes of 2 cores of 2 threads. One agent serves all."""

import sys
from pathlib import Path

import pytest

from tests.support.slurm import Slurm, node_agent
from tests.support.wait import PATIENCE

PROLOG = Path(__file__).parents[3] / "packaging/slurm/prolog"


def install_prolog():
    """As a site does whose cputally is not in /usr/bin."""
    wrapper = Path("/usr/local/sbin/cputally-prolog")
    program = Path(sys.executable).with_name("cputally")
    wrapper.write_text(
        f"#!/bin/sh\nCPUTALLY='{program}' CPUTALLY_TIMEOUT={PATIENCE} exec '{PROLOG}'\n"
    )
    wrapper.chmod(0o755)
    return f"Prolog={wrapper}", "PrologFlags=Contain", f"BatchStartTimeout={PATIENCE}"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    agent = node_agent(tmp_path_factory.mktemp("agent"))
    slurm = Slurm(*install_prolog(), constrain_cores=False)
    yield slurm, agent.start()
    agent.close()
    assert "Traceback" not in agent.log
