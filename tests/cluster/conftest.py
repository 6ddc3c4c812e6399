import pytest

from tests.support.cluster import Cluster
from tests.support.made_up_node import MadeUpNode
from tests.support.postgres import Postgres, find_programs


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(
    scope="session", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
)
def new_url(request, tmp_path_factory):
    """Gives the URL of a new, empty database."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_schema
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/cluster.sqlite"


@pytest.fixture
def cluster(new_url, tmp_path):
    return Cluster(new_url(), tmp_path)


@pytest.fixture
def on_sqlite(tmp_path):
    """For what never reaches the database."""
    return Cluster(f"sqlite:///{tmp_path}/cluster.sqlite", tmp_path)


@pytest.fixture
def nodes(tmp_path):
    made = []

    def make(host="n1"):
        made.append(MadeUpNode(tmp_path, host))
        return made[-1]

    yield make
    for node in made:
        node.stop()
