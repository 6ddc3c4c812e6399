"""Each suite with a Slurm has a `cluster` of its own: that Slurm, and the agent beside it."""

import pytest


@pytest.fixture
def slurm(cluster):
    yield cluster[0]
    cluster[0].clear()


@pytest.fixture
def agent(cluster):
    return cluster[1]
