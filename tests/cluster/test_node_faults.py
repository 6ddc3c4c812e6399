"""Whatever befalls a node is handled or is a named gap, and never a silent error."""

import json
import threading
import time

import pytest

from cputally.cluster.collect import agent_reader
from cputally.cluster.store.database import DatabaseFault
from cputally.cluster.store.ingest import ingest
from cputally.model.outcome import Ending
from tests.support.cluster import HOUR, at, run, running
from tests.support.cluster_service import ServiceProcess
from tests.support.wait import wait_for

pytestmark = pytest.mark.slow

YEAR = 365 * 86400
VERDICT = {"rule": "cpuburst", "action": "warn", "message": "", "arithmetic": ""}
VERDICT |= {"measured": 9, "limit": 4, "elapsed_seconds": 60}


def just_now(jobid, host="n1", ahead=0, **fields):
    return run(jobid, time.time() + ahead - HOUR, host=host, **fields)


def test_every_page_is_read_once_with_its_profiles(cluster, nodes, monkeypatch):
    monkeypatch.setattr(agent_reader, "PAGE", 3)
    one, two = nodes("n1"), nodes("n2")
    one.add(*map(just_now, range(8)))
    two.add(just_now(8, "n2", from_a_newer_agent={"watts": 7}))
    for _ in range(2):
        cluster.collect(one, two)
        assert cluster.jobids() == list("012345678")
    report = cluster.json("usage")
    assert (report["total"]["cput"], report["complete"], report["gaps"]) == (18 * HOUR, True, [])
    assert cluster.json("job", 8)["runs"][0]["from_a_newer_agent"] == {"watts": 7}
    assert cluster.json("profile", 7)[-1]["cput_seconds"] == 2 * HOUR


def test_a_running_job_counts_so_far_and_then_once(cluster, nodes):
    node, start = nodes(), time.time() - 2 * HOUR
    node.add(running(1, start, hours=1))
    cluster.collect(node)
    assert (cluster.json("job", 1)["state"], cluster.total()["cput"]) == ("running", 2 * HOUR)
    node.add(run(1, start, hours=2))
    cluster.collect(node)
    assert (cluster.total()["jobs"], cluster.total()["cput"]) == (1, 4 * HOUR)
    assert cluster.json("job", 1)["outcome"] == "completed"


def test_an_outcome_that_comes_late_reaches_the_cluster(cluster, nodes):
    node, job = nodes(), just_now(1, reported_outcome=None)
    node.add(job, just_now(2))
    cluster.collect(node)
    node.amend(Ending(jobid="1", at=job.end, outcome="timeout"))
    cluster.collect(node)
    assert cluster.json("job", 1)["outcome"] == "timeout"
    assert (cluster.total()["jobs"], cluster.gaps()) == (2, [])


def test_a_node_that_is_down_is_a_gap_until_it_is_back_or_retired(cluster, nodes):
    up, down = nodes("n1"), nodes("n2")
    up.status["started"] = at("2025-01-01")
    up.add(just_now(1))
    down.add(running(2, time.time() - HOUR, host="n2"))
    cluster.collect(up, down)
    down.stop()
    down.add(just_now(3, "n2"))
    cluster.collect(up, down)
    assert (cluster.jobids(), cluster.gaps()) == (["1"], [("n2", "unreachable")])
    assert cluster.gaps("--month", "2025-11") == []  # that had all been read
    assert "n2: it cannot be read: connection refused" in cluster.cli("usage").stdout
    down.start(down.port)
    cluster.collect(up, down)
    assert (cluster.jobids(), cluster.gaps()) == (["1", "3"], [])
    down.stop()
    cluster.collect(up, down)
    assert "Retired" in cluster.cli("collect", "--retire", "n2").stdout
    assert cluster.gaps() == [(None, "lower_bounds"), ("n2", "retired")]
    assert cluster.json("job", 2)["exact"] is False


def test_a_wiped_ledger_keeps_what_was_read(cluster, nodes):
    node = nodes()
    node.status["started"] = at("2025-01-01")
    node.add(just_now(1), running(2, time.time() - HOUR))
    cluster.collect(node)
    node.wipe()
    node.add(just_now(3))
    cluster.collect(node)
    assert cluster.jobids() == ["1", "2", "3"]
    assert cluster.gaps() == [(None, "lower_bounds"), ("n1", "wiped")]
    assert cluster.gaps("--month", "2025-11") == []


def test_only_records_that_were_pruned_unread_are_a_gap(cluster, nodes):
    node = nodes()
    node.add(just_now(1), just_now(2))
    cluster.collect(node)
    node.prune(2)
    node.add(just_now(3))
    cluster.collect(node)
    assert cluster.gaps() == []
    node.add(*map(just_now, (4, 5, 6)))
    node.prune(3)
    cluster.collect(node)
    (gap,) = cluster.json("usage")["gaps"]
    assert (gap["host"], gap["reason"], gap["records"]) == ("n1", "pruned", 2)
    assert cluster.jobids() == ["1", "2", "3", "6"]


@pytest.mark.parametrize("since_then", [0, 1, 2, 4])
def test_a_node_restored_from_an_image_is_read_again(cluster, nodes, since_then):
    """Its ledger may have grown to the collector's cursor, or past it, with other records."""
    node = nodes()
    node.add(just_now(1))
    image = node.image()
    node.add(just_now(2), just_now(3))
    cluster.collect(node)
    node.restore(image)
    node.add(*map(just_now, range(4, 4 + since_then)))
    for _ in range(2):
        cluster.collect(node)
        assert cluster.jobids() == [str(n) for n in range(1, 4 + since_then)]
        assert cluster.gaps() == [("n1", "restored")]


def test_nodes_made_from_one_image_share_its_records_once(cluster, nodes):
    one, two = nodes("n1"), nodes("n2")
    one.add(just_now(1))
    two.restore(one.image())
    one.add(just_now(2))
    two.add(just_now(3, "n2"))
    cluster.collect(one, two)
    assert (cluster.jobids(), cluster.gaps()) == (["1", "2", "3"], [])


def test_a_renamed_node_doubles_nothing_and_leaves_no_gap(cluster, nodes):
    node, start = nodes(), time.time() - 2 * HOUR
    node.add(just_now(1), just_now(2), running(3, start))
    cluster.collect(node)
    node.prune(1)
    node.stop()
    node.host = "gpu1"
    node.start()
    node.add(run(3, start, hours=2), just_now(4, "gpu1"))
    cluster.collect(node)
    assert (cluster.jobids(), cluster.gaps()) == (["1", "2", "3", "4"], [])
    assert cluster.total()["cput"] == 10 * HOUR


def test_a_node_that_is_listed_twice_counts_once(cluster, nodes):
    node = nodes()
    node.add(just_now(1))
    node.status["unattributed"] = 100
    cluster.collect(node, node.url.replace("127.0.0.1", "localhost"))
    report = cluster.json("usage")
    assert report["total"]["jobs"] == 1
    assert [(gap["reason"], gap["cput"]) for gap in report["gaps"]] == [("unattributed", 100)]


@pytest.mark.parametrize("ahead", [YEAR, -YEAR])
def test_jobs_of_a_node_with_a_wrong_date_count_when_they_ran(cluster, nodes, ahead):
    right, wrong = nodes("n1"), nodes("n2")
    wrong.clock_ahead = ahead
    wrong.status["started"] += ahead
    cluster.collect(right, wrong)
    wrong.add(just_now(1, "n2", ahead))
    cluster.collect(right, wrong)
    assert cluster.total("--since", "2h")["cput"] == 2 * HOUR
    assert cluster.json("job", 1)["end"] == pytest.approx(time.time(), abs=600)
    assert cluster.gaps() == [("n2", "wrong_date")]


def test_a_collector_with_a_wrong_date_moves_nobodys_jobs(cluster, nodes):
    every = nodes("n1"), nodes("n2")
    for node in every:
        node.clock_ahead = YEAR
        node.add(just_now(node.host, node.host, YEAR))
    cluster.collect(*every)
    assert cluster.jobids() == []
    assert "disagree with the collector's date" in cluster.cli("usage").stdout


def test_an_agents_own_troubles_are_gaps(cluster, nodes):
    node = nodes()
    node.add(just_now(1))
    cluster.collect(node)
    node.status |= {"started": time.time(), "untracked": 1, "dropped_records": 2}
    node.status["unattributed"] = 90
    for _ in range(2):
        cluster.collect(node)
    gaps = {gap["reason"]: gap for gap in cluster.json("usage")["gaps"]}
    assert set(gaps) == {"agent_down", "untracked", "dropped", "unattributed"}
    assert (gaps["dropped"]["records"], gaps["unattributed"]["cput"]) == (2, 90)
    (host,) = cluster.json("reconcile")["hosts"]
    assert (host["cput"], host["kernel_cput"]) == (2 * HOUR, 2 * HOUR + 90)


def page_of(*records, more=False):
    page = {"records": records, "next": f"abc-{len(records)}", "more": more, "reset": False}
    return lambda: (200, json.dumps(page))


def test_a_bad_record_costs_only_itself(cluster, nodes):
    node, good = nodes(), just_now(1, name="a\0b", user="c\0d").model_dump(mode="json")
    bad = {"cput": -1}, {"cput": 1e300}, {"end": 1e18}, {"account": "x" * 9000}, {"state": 7}
    bad += {"cput": float("nan")}, {"user": "\ud800"}, {"start": None, "end": None}
    bad += {"walltime": 3e8}, {"cput": 1e12}, {"end": good["start"] - HOUR}, {"ncpus": 1e12}
    bad += ({"violations": [VERDICT | {"measured": float("nan")}]},)
    bad += ({"later": json.loads("[" * 250 + "]" * 250)},)
    records = [good | {"key": f"bad{n}"} | change for n, change in enumerate(bad)]
    node.replies["/api/v1/records"] = page_of(*records, 17, good)
    cluster.collect(node)
    assert (cluster.jobids(), cluster.gaps()) == (["1"], [("n1", "bad_record")])
    assert f"({len(bad) + 1} times)" in cluster.cli("usage").stdout


@pytest.mark.parametrize("value", [b"[" * 5000 + b"]" * 5000, b"9" * 5000, b'"\xff"'], ids=len)
def test_a_value_that_no_parser_takes_costs_only_its_record(on_sqlite, nodes, value):
    node, (one, two) = nodes(), (just_now(n, name='"]}').model_dump(mode="json") for n in (1, 2))
    _, page = page_of(one | {"cput": "HERE"}, two)()
    node.replies["/api/v1/records"] = lambda: (200, page.encode().replace(b'"HERE"', value))
    on_sqlite.collect(node)
    assert (on_sqlite.jobids(), on_sqlite.gaps()) == (["2"], [("n1", "bad_record")])


def test_a_cursor_that_goes_backwards_is_soon_given_up(on_sqlite, nodes):
    node, numbers = nodes(), iter(range(1000, 0, -1))
    page = {"records": [just_now(1).model_dump(mode="json")], "more": True, "reset": False}
    node.replies["/api/v1/records"] = lambda: (
        200,
        json.dumps(page | {"next": f"abc-{next(numbers)}"}),
    )
    on_sqlite.collect(node)
    assert next(numbers) > 990
    assert (on_sqlite.jobids(), on_sqlite.gaps()) == (["1"], [("n1", "unreachable")])


def test_profiles_that_time_out_hold_up_no_record(on_sqlite, nodes, monkeypatch):
    node, asked = nodes(), []

    async def too_slow(self, key):
        asked.append(key)
        raise agent_reader.TooSlow("it did not answer in time")

    monkeypatch.setattr(agent_reader.AgentReader, "trace", too_slow)
    node.add(*map(just_now, range(9)))
    on_sqlite.collect(node)
    assert (len(on_sqlite.jobids()), len(asked), on_sqlite.gaps()) == (9, 2, [])


def test_a_profile_that_fails_holds_up_no_record_and_comes_later(on_sqlite, nodes):
    node = nodes()
    node.add(just_now(1), just_now(2))
    node.replies["/api/v1/profile"] = lambda: (500, "")
    on_sqlite.configure('interval = "0.2s"')
    with ServiceProcess(on_sqlite, "--node", node.url):
        wait_for(lambda: on_sqlite.jobids() == ["1", "2"])
        node.replies.clear()
        profile = "profile", 2, "--database", on_sqlite.url
        wait_for(lambda: on_sqlite.cli(*profile, status=None).stdout.count("\n") == 4)
    assert on_sqlite.total()["cput"] == 4 * HOUR


def test_a_fault_of_the_database_is_not_quoted_in_a_gap(on_sqlite, nodes, monkeypatch):
    def refuse(connection, arrivals, gone):
        if arrivals:
            raise DatabaseFault("the database postgresql://hush")
        return ingest(connection, arrivals, gone)

    node = nodes()
    node.add(just_now(1))
    monkeypatch.setattr("cputally.cluster.store.nodes.ingest", refuse)
    on_sqlite.collect(node)
    (gap,) = on_sqlite.json("usage")["gaps"]
    assert "hush" not in gap["text"]
    assert "the service's log says why" in gap["text"]


def test_a_bad_reply_is_named_and_the_other_nodes_are_read(on_sqlite, nodes, monkeypatch):
    monkeypatch.setattr(agent_reader, "TIMEOUT", 5)
    monkeypatch.setattr(agent_reader, "MAX_REPLY_BYTES", 1 << 20)
    over = threading.Event()
    faults = {
        "is not JSON": ("records", lambda: (200, "<html>")),
        "is not valid": ("records", lambda: (200, "[]")),
        "is not a list": ("jobs", lambda: (200, "{}")),
        "gave more than 1": ("jobs", lambda: (200, " " * (2 << 20))),
        "gave HTTP 500: \\x1b[2J": ("records", lambda: (500, "\x1b[2J")),
        "gave HTTP 302": ("status", lambda: (302, "")),
        "refuses the password": ("status", lambda: (401, "")),
        "does not answer as a cputally agent": ("status", lambda: (200, '{"up": 1}')),
        "cursor does not move": ("records", page_of(more=True)),
        "did not answer in time": ("jobs", lambda: over.wait() and (200, "[]")),
    }
    good, bad = nodes(), {words: nodes(f"bad{n}") for n, words in enumerate(faults)}
    good.add(just_now(1))
    for words, (route, reply) in faults.items():
        bad[words].replies[f"/api/v1/{route}"] = reply
    try:
        on_sqlite.collect(good, *bad.values())
    finally:
        over.set()
    assert on_sqlite.jobids() == ["1"]
    said = {gap["node"]: gap["text"] for gap in on_sqlite.json("usage")["gaps"]}
    assert len(said) == len(bad)
    for words, node in bad.items():
        assert words in said[node.url]


def test_an_agent_that_is_too_old_is_a_gap_and_loses_nothing(cluster, nodes):
    node = nodes()
    node.add(run(1))
    node.replies["/api/v1/status"] = lambda: (404, "{}")
    cluster.collect(node)
    (gap,) = cluster.json("usage")["gaps"]
    assert "upgrade it" in gap["text"]
    node.replies.clear()
    cluster.collect(node)
    assert cluster.jobids() == ["1"]
