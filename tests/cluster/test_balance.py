"""Grants, and what is left of them."""

import socket
import time
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from cputally.cli import balance as command
from cputally.cluster.accounting.grants import Balance, Grant
from tests.support.agent import cputally
from tests.support.cluster import HOUR, RATES, ZONE, run, running

DAY = 24 * HOUR


def grant(cluster, amount, since="2025-01-01", until="2100-01-01", account="physics", **options):
    flags = f"--account={account}", f"--amount={amount}", "--since", since, "--until", until
    return cluster.cli("grant", *flags, **options)


def figures(cluster, *names):
    (row,) = cluster.json("balance", "--account=physics")["rows"]
    return [
        row[name] for name in names or ("granted", "spent", "remaining", "expired", "overdraft")
    ]


def test_it_counts_closed_bills_open_months_late_jobs_credits_and_running_jobs(cluster):
    cluster.store(run(1, ncpus=100), run(2, "2025-12-10", ncpus=50), run(3, "2024-06-01", ncpus=7))
    cluster.store(run(4, account="biology"))
    grant(cluster, 100)
    assert figures(cluster) == ["100.00", "15.00", "85.00", "0.00", "0.00"]
    cluster.cli("bill", "2025-11", "--close", "--force")
    cluster.rates_file.write_text(RATES.replace("0.10", "0.20"))
    assert figures(cluster, "spent") == ["20.00"]
    cluster.store(run(5, ncpus=10), running(6, time.time() - 2 * HOUR, ncpus=10))
    assert figures(cluster, "spent") == ["23.00"]
    cluster.cli("bill", "2025-12", "--close", "--force")
    cluster.cli("credit", "--job=1", "--reason=lost")
    cluster.cli("credit", "--account=physics", "--amount=0.5", "--reason=a course")
    assert figures(cluster, "spent", "remaining") == ["12.50", "87.50"]
    cluster.cli("database", "rebuild")
    assert figures(cluster, "spent", "remaining") == ["12.50", "87.50"]


def test_the_grant_that_expires_soonest_is_spent_first_also_by_a_job_that_comes_late(cluster):
    cluster.store(run(1, ncpus=40), run(2, "2025-11-20", ncpus=10))
    grant(cluster, 100)
    grant(cluster, 10, until="2025-11-15")
    grant(cluster, 7, since="2099-01-01")
    assert figures(cluster) == ["110.00", "5.00", "99.00", "6.00", "0.00"]
    cluster.cli("bill", "2025-11", "--close", "--force")
    cluster.store(run(3, ncpus=50))
    assert figures(cluster) == ["110.00", "10.00", "99.00", "1.00", "0.00"]
    cluster.cli("bill", "2025-12", "--close", "--force")
    assert figures(cluster, "remaining", "expired", "upcoming") == ["99.00", "1.00", "7.00"]


def test_it_says_when_it_will_run_out_at_the_present_rate(on_sqlite):
    today = datetime.now(ZoneInfo(ZONE)).date()
    days = (str(today - timedelta(n)) for n in range(1, 41))
    on_sqlite.store(*(run(n, f"{day}T12:00", ncpus=300) for n, day in enumerate(days)))
    grant(on_sqlite, 40 * 30 + 300)  # of the last 30 days, today has cost nothing yet
    assert figures(on_sqlite, "daily_cost", "runs_out") == ["29.00", str(today + timedelta(11))]
    grant(on_sqlite, 5, account="unused")
    assert on_sqlite.json("balance", "--account=unused")["rows"][0]["runs_out"] is None


def test_a_wrong_grant_is_refused_or_put_right_by_another_entry(on_sqlite):
    on_sqlite.store(run(1))
    assert "check its spelling" in grant(on_sqlite, 5, account="fysics").stdout
    grant(on_sqlite, -5, account="fysics")
    assert on_sqlite.json("balance")["rows"] == []
    for amount, since in (-5, "2025-01-01"), (0, "2025-01-01"), (5, "2100-01-01"), (5, "soon"):
        grant(on_sqlite, amount, since, status=2)
    for amount in "nan", "1e99", "1,5":
        assert "amount" in grant(on_sqlite, amount, status=2).stderr


def test_a_check_fails_only_for_an_account_whose_grants_or_departments_are_spent(on_sqlite):
    on_sqlite.configure('departments = {science = ["physics", "biology"]}')
    on_sqlite.store(run(1, ncpus=100), run(2, account="art"))

    def check(*flags):
        done = on_sqlite.cli("balance", "--check", *flags, status=None)
        return done.returncode, done.stdout.split()

    assert check("--account=physics") == check("--account=unknown") == (0, [])
    grant(on_sqlite, 10)
    grant(on_sqlite, 50, until="2025-12-01", account="art")
    assert check("--account=physics") == check() == (1, ["physics"])
    assert check("--account=biology") == check("--account=art") == (0, [])
    grant(on_sqlite, 1)
    grant(on_sqlite, 9, account="science")
    assert check("--account=biology") == (1, ["biology"])
    assert check() == (1, ["science", "biology", "physics"])
    on_sqlite.rates_file.write_text("a typo")
    assert check() == (0, [])


def test_a_check_lets_the_job_in_if_the_service_is_down_or_hangs(monkeypatch):
    monkeypatch.setattr(command, "CHECK_WITHIN", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        asked = "balance", "--check", "--account=a", f"--server=127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer came in time" in cputally(*asked).stderr
    assert "the balance is not known" in cputally(*asked).stderr


FIRST = date(2026, 1, 1).toordinal()
AMOUNTS = st.integers(1, 5000).map(lambda cents: Decimal(cents) / 100)
GRANTS = st.builds(
    lambda start, days, amount: Grant(FIRST + start + days, FIRST + start, amount),
    st.integers(0, 40),
    st.integers(1, 40),
    AMOUNTS,
)


@given(
    st.lists(GRANTS, min_size=1, max_size=5),
    st.lists(st.integers(-300, 900).map(lambda cents: Decimal(cents) / 100), max_size=60),
    AMOUNTS,
)
def test_granted_is_spent_and_remaining_and_expired_less_the_overdraft(grants, costs, rate):
    state, day = Balance(grants), FIRST - 1
    for day, cost in enumerate(costs, FIRST):
        state.spend(day, cost)
        assert state.granted == sum(each.amount for each in grants if each.since <= day)
        assert state.spent == sum(costs[: day - FIRST + 1])
        assert state.granted == state.spent + state.remaining + state.expired - state.overdraft
        assert min(state.remaining, state.overdraft) == 0 <= state.expired
    if state.remaining:
        foretold = state.runs_out(day, rate)
        while not state.overdraft:
            state.spend(day := day + 1, rate)
        assert foretold == day
