"""Whatever a node sends beside its good records, they arrive, and every report still answers."""

import json
import time

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.cluster import GIB, HOUR, Cluster, run
from tests.support.cluster_service import ServerThread, with_tokens
from tests.support.made_up_node import MadeUpNode

VERDICT = {"rule": "cpuburst", "action": "kill", "message": "", "arithmetic": ""}
VERDICT |= {"measured": 9, "limit": 4, "elapsed_seconds": 60}
RICH = {"violations": [VERDICT], "gpus": ["0"], "mem_request_bytes": GIB, "array_id": "7_1"}
RICH |= {"memory_peak_bytes": GIB, "energy_joules": 5, "gpu_measured_seconds": HOUR}
FIELDS = list(run(0).model_dump())
NUMBERS = [0, -1, 1e-320, 3e8, 1e12, 2**31, 2**63, 10**30, 1e308, float("inf"), float("nan")]
TEXTS = ["", "\0", "\ud800", "x" * 800, "[1-99999999999]", "(n1:ngpus=99999999999999999999)", "1_2"]
TEXTS += ["running", "9" * 30, "9" * 30 + "_1", "0-4000000000"]
ODD = st.sampled_from([None, True, [], {}, [[]], [None], ["x"], *NUMBERS, *NUMBERS, *TEXTS])
VERDICTS = st.builds(lambda name, odd: [VERDICT | {name: odd}], st.sampled_from(list(VERDICT)), ODD)
CHANGES = st.dictionaries(st.sampled_from([*FIELDS, "later"]), ODD, min_size=1, max_size=2)
CHANGES |= st.fixed_dictionaries({"violations": VERDICTS})
PROFILES = st.sampled_from([(200, "{}"), (200, "["), (500, ""), (404, ""), (302, "")]) | st.builds(
    lambda started, points: (200, json.dumps({"started": started, "tick": 0, "points": points})),
    ODD,
    st.sampled_from(["", "A" * 128, "_" * 128, "f" * 128, "AAAA"]),
)
ASKED = ["api/v1/jobs", "api/v1/runs", "api/v1/usage?by=host,user", "api/v1/reconcile", "waste"]
ASKED += [f"api/v1/bill?month={time.strftime('%Y-%m')}", "?whose=all", "verdicts", "accounts"]


@pytest.mark.parametrize(
    "change",
    [{"later": json.loads("[" * 220 + "]" * 220)}, {"violations": [VERDICT | {"limit": 1e999}]}],
)
def test_a_record_that_would_not_read_back_is_a_gap(on_sqlite, nodes, change):
    node, record = nodes(), run(1, time.time() - 2 * HOUR).model_dump(mode="json") | change
    page = {"records": [record], "next": "abc-1", "more": False, "reset": False}
    node.replies["/api/v1/records"] = lambda: (200, json.dumps(page))
    on_sqlite.collect(node)
    assert ("n1", "bad_record") in on_sqlite.gaps()
    assert on_sqlite.total()["jobs"] == 0


@pytest.mark.slow
@settings(max_examples=6, phases=[Phase.generate])
@given(st.lists(CHANGES, min_size=60, max_size=60), PROFILES)
def test_good_records_arrive_and_every_report_answers(new_url, tmp_path_factory, changes, profile):
    directory, start = tmp_path_factory.mktemp("mutated"), time.time() - 2 * HOUR
    cluster, node = Cluster(new_url(), directory), MadeUpNode(directory, "n1")
    cluster.configure(with_tokens(directory, "ada") + 'admins = ["ada"]')
    records = [run("good", start, user="good").model_dump(mode="json")]
    for number, change in enumerate(changes):
        records.insert(number % 2, run(number, start, **RICH).model_dump(mode="json") | change)
    page = {"records": records, "next": "abc-61", "more": False, "reset": False}
    node.replies["/api/v1/records"] = lambda: (200, json.dumps(page))
    node.replies["/api/v1/jobs"] = lambda: (200, json.dumps(records[:5]))
    node.replies["/api/v1/profile"] = lambda: profile
    try:
        cluster.collect(node)
    finally:
        node.stop()
    assert cluster.total("--user=good")["cput"] == 2 * HOUR
    assert ("n1", "unreachable") not in cluster.gaps()
    cluster.cli("jobs", "--finished", "--database", cluster.url)
    with ServerThread(cluster) as service:
        for path in ASKED:
            assert service.request(f"/{path}", "ada").status == 200, path
        for number, change in enumerate(changes):
            assert service.request(f"/job?jobid={number}", "ada").status in (200, 303, 404), change
