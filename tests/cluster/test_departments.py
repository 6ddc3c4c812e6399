"""Accounts add up by their tree, as it was when each month was closed."""

import json
from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.cluster import HOUR, Cluster, run
from tests.support.cluster_service import ServerThread, with_tokens
from tests.support.made_up_slurm import MadeUpSlurm

TREE = 'departments = {faculty = ["science", "art"], science = ["physics", "biology"]}\n'
MOVED = 'departments = {faculty = ["science", "art"], science = ["biology"], other = ["physics"]}\n'


def hours(cluster, *flags):
    rows = cluster.json("usage", "--by=department", *flags)["rows"]
    return {row["department"]: row["allocated_cpu_seconds"] / HOUR for row in rows}


def fill(cluster):
    accounts = "physics", "biology", "art", "alone"
    for month in "11", "12":
        start = f"2025-{month}-10T12:00"
        cluster.store(
            *(run(f"{month}{n}", start, ncpus=2**n, account=a) for n, a in enumerate(accounts))
        )


def test_usage_and_statements_add_up_by_department_and_a_move_changes_no_closed_month(cluster):
    cluster.configure(TREE)
    fill(cluster)
    assert hours(cluster) == {"faculty": 14, None: 16}
    assert hours(cluster, "--department=faculty") == {"science": 6, "faculty": 8}
    assert hours(cluster, "--since=2025-11-10T12:30", "--department=science") == {"science": 4.5}
    closed = cluster.json("bill", "2025-11", "--close", "--force")
    totals = [(each["department"], each["within"], each["total"]) for each in closed["departments"]]
    assert totals == [("faculty", None, "0.70"), ("science", "faculty", "0.30")]
    assert "science     faculty   0.30" in cluster.cli("bill", "2025-11").stdout
    cluster.configure(MOVED)
    assert cluster.json("bill", "2025-11") == closed
    assert hours(cluster, "--month=2025-11") == {"faculty": 7, None: 8}
    assert hours(cluster) == {"faculty": 13, "other": 1, None: 16}
    assert cluster.total("--department=science")["jobs"] == 3


def test_the_tree_comes_from_sacctmgr_and_a_manager_sees_all_beneath(on_sqlite, monkeypatch):
    slurm, cluster = MadeUpSlurm(on_sqlite.directory, monkeypatch), on_sqlite
    parents = {"root": "", "science": "root", "physics": "science", "biology": "science"}
    slurm.lists("association", *((*each, "") for each in parents.items()), ("physics", "", "new"))
    users = with_tokens(cluster.directory, "meg", "new")
    cluster.configure(users + 'scheduler = "slurm"\nhistory = "1d"\nmanagers = {science = ["meg"]}')
    fill(cluster)
    cluster.collect()
    cluster.cli(
        "grant", "--account=science", "--amount=9", "--since=2025-01-01", "--until=2100-01-01"
    )
    with ServerThread(cluster) as service:
        seen = json.loads(service.cli("meg", "jobs", "--finished", "--format=json").stdout)
        assert Counter(job["account"] for job in seen) == {"physics": 2, "biology": 2}
        (row,) = json.loads(service.cli("new", "balance", "--format=json").stdout)["rows"]
        assert (row["account"], row["remaining"]) == ("science", "8.40")
        assert service.cli("new", "jobs", "--finished", "--format=json").stdout == "[]\n"


NAMES = list("abcdef")


@pytest.mark.slow
@settings(max_examples=15, phases=[Phase.generate])
@given(
    st.dictionaries(st.sampled_from(NAMES), st.sampled_from(NAMES)),
    st.lists(
        st.tuples(st.sampled_from(NAMES), st.integers(0, 1000), st.integers(1, 90)), max_size=9
    ),
)
def test_departments_add_up_to_their_accounts(new_url, tmp_path_factory, parents, jobs):
    cluster = Cluster(new_url(), tmp_path_factory.mktemp("tree"))
    parents = {account: parent for account, parent in parents.items() if parent > account}
    beneath = {name: [each for each in parents if parents[each] == name] for name in NAMES}
    cluster.configure(
        "[cluster.departments]\n" + "".join(f"{n} = {o}\n" for n, o in beneath.items())
    )
    start = run(0).start
    cluster.store(*(run(n, start + at * HOUR, h, account=a) for n, (a, at, h) in enumerate(jobs)))
    period = "--since=2025-11-12T09:00", "--until=2025-12-20T15:00"
    by_account = {row["account"]: row for row in cluster.json("usage", *period)["rows"]}

    def sum_of(name, figure):
        own = by_account[name][figure] if name in by_account else 0
        return own + sum(sum_of(each, figure) for each in beneath[name])

    report = cluster.json("usage", "--by=department", *period)
    for figure in "jobs", "allocated_cpu_seconds":
        assert sum(row[figure] for row in report["rows"]) == report["total"][figure]
        for row in filter(lambda row: row["department"], report["rows"]):
            assert row[figure] == sum_of(row["department"], figure)
    for name in filter(beneath.get, NAMES):
        assert cluster.total(f"--department={name}", *period)["jobs"] == sum_of(name, "jobs")
