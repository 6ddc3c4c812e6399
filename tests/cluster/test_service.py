"""The running service: its lists, its metrics, and crashes of it and of its database."""

import random
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.cluster import HOUR, Cluster, run, running
from tests.support.cluster_service import ServerThread, ServiceProcess, with_tokens
from tests.support.postgres import Postgres
from tests.support.tls import Site
from tests.support.wait import wait_for

OFTEN = "--interval", "0.1"


def test_the_list_of_nodes_is_followed_and_the_metrics_tell_of_each(on_sqlite, nodes, tmp_path):
    one, two, listed = nodes("n1"), nodes("n2"), tmp_path / "nodes"
    one.add(run(1))
    two.add(run(2, host="n2"))
    listed.write_text(one.url)
    with ServiceProcess(on_sqlite, "--nodes", listed, *OFTEN) as service:
        wait_for(lambda: on_sqlite.jobids() == ["1"])
        listed.write_text(f"{one.url}\nn[2-1]\n{two.url}\n")
        wait_for(lambda: on_sqlite.jobids() == ["1", "2"])
        assert "nodes: line 2: '2-1' is not a range" in service.log
        listed.unlink()
        wait_for(lambda: "The old list of nodes holds" in service.log)
        two.stop()
        wait_for(lambda: service.metrics().value("collect_node_up", node=two.url) == 0)
        wait_for(lambda: service.metrics().value("collect_node_up", node=one.url) == 1)
        two.start(two.port)
        wait_for(lambda: f"{two.url} answers again" in service.log)
        assert "reload refused" in service.reload("no_such_key = 1")
        assert service.metrics().value("collect_config_last_reload_successful") == 0
        assert [service.request(f"/-/{name}").status for name in ("healthy", "ready")] == [200, 200]


def test_the_service_speaks_tls(on_sqlite, tmp_path):
    site = Site(tmp_path / "site").directory
    tls = f'tls_cert = "{site}/node.crt"\ntls_key = "{site}/node.key"'
    on_sqlite.configure(with_tokens(tmp_path, "ann") + tls)
    on_sqlite.store(run(1))
    with ServerThread(on_sqlite) as service:
        assert "is not trusted" in service.cli("ann", "job", 1, status=1).stderr
        assert "completed" in service.cli("ann", "job", 1, "--server-ca", site / "ca.crt").stdout


@contextmanager
def under_load(every_node):
    """Each job is on every node: first running, and then finished. Gives the count so far."""
    done, count = threading.Event(), [0]

    def add_jobs():
        start = time.time() - 2 * HOUR
        while not done.wait(0.2):
            jobids = range(count[0], count[0] + 10)
            for make, hours in (running, 1), (run, 2):
                for node in every_node:
                    node.add(*(make(n, start, hours, host=node.host) for n in jobids))
            count[0] = jobids.stop

    thread = threading.Thread(target=add_jobs)
    thread.start()
    try:
        yield count
    finally:
        done.set()
        thread.join()


def check_each_job_is_there_once(cluster, every_node, count):
    cluster.collect(*every_node)
    assert cluster.jobids() == sorted(map(str, range(count))) != []
    for flags in ["--by", "host"], ["--by", "host,user"]:  # from the totals, and from the runs
        report = cluster.json("usage", *flags)
        assert [(row["jobs"], row["cput"]) for row in report["rows"]] == [
            (count, count * 4 * HOUR)
        ] * len(every_node)
        assert (report["total"]["cput"], report["gaps"]) == (count * 4 * HOUR * len(every_node), [])


def collectors_of(cluster, every_node, number):
    flags = [f"--node={node.url}" for node in every_node]
    return [ServiceProcess(cluster, *flags, *OFTEN, name=f"collector{n}") for n in range(number)]


def wait_until_storing(*collectors):
    def stored():
        return sum(each.metrics().value("collect_runs_stored_total") for each in collectors)

    before = stored()
    wait_for(lambda: stored() > before)


@pytest.mark.slow
def test_two_collectors_on_one_database_do_no_harm(cluster, nodes):
    every_node = nodes("n1"), nodes("n2")
    with ExitStack() as stack:
        both = list(map(stack.enter_context, collectors_of(cluster, every_node, 2)))
        with under_load(every_node) as count:
            for _ in range(4):
                wait_until_storing(*both)
        assert all(each.metrics().value("collect_polls_total", result="ok") for each in both)
    check_each_job_is_there_once(cluster, every_node, *count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kills", "restarts"), [(1, 1), pytest.param(200, 20, marks=pytest.mark.soak)]
)
def test_crashes_of_the_collector_and_its_database_lose_and_double_nothing(
    postgres, nodes, tmp_path, kills, restarts
):
    every_node, chance = (nodes("n1"), nodes("n2")), random.Random(1)
    events = ["kill"] * kills + ["restart"] * restarts
    chance.shuffle(events)
    with Postgres() as database:  # its own, which syncs and which no other test is using
        cluster = Cluster(database.new_database(), tmp_path)
        (collector,) = collectors_of(cluster, every_node, 1)
        with collector, under_load(every_node) as count:
            for event in events:
                wait_until_storing(collector)
                time.sleep(chance.uniform(0, 0.3))
                if event == "kill":
                    collector.kill()
                    collector.start()
                    continue
                database.crash()
                wait_for(lambda: collector.metrics().value("collect_database_up") == 0)
                assert collector.request("/-/ready").status == 503
                database.start()
            wait_until_storing(collector)
        check_each_job_is_there_once(cluster, every_node, *count)
        print(
            f"{kills} kills and {restarts} restarts: {count[0] * len(every_node)} runs, each once"
        )
