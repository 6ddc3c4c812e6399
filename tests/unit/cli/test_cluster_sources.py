import pytest

from cputally.cli.cluster_sources import configured_server
from cputally.config.schema import Config
from tests.support.agent import cputally


@pytest.mark.parametrize(
    ("listen", "host"), [(":9", "127.0.0.1"), ("[::]:9", "[::1]"), ("tally:9", "tally")]
)
def test_the_service_on_this_host_is_reached_where_it_listens(listen, host):
    assert configured_server(Config(cluster={"listen": listen})) == f"http://{host}:9"


def test_a_nodes_profile_cannot_be_chosen_by_cluster(tmp_path):
    done = cputally("profile", 1, "--cluster=other", "--state-dir", tmp_path, status=2)
    assert "--cluster needs --server or --database" in done.stderr
