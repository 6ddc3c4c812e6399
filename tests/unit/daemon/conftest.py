import pytest

from tests.simulation.node import Node


@pytest.fixture
def node(tmp_path):
    """A simulated node, whose agent is not yet started."""
    made = Node(tmp_path)
    yield made
    assert made.errors.counts["internal"] == 0
