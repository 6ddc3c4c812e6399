"""Rates, the proof that a close needs, and putting a bill right."""

import itertools
import time
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cputally.cluster.accounting.calendar import Period, microseconds
from cputally.cluster.accounting.record import Record
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Viewer
from cputally.cluster.store import imports
from cputally.cluster.store.database import Database
from cputally.cluster.store.ingest import ingest
from cputally.config.schema import Config
from cputally.model.attempt import Attempt
from cputally.util.errors import CputallyError
from tests.support.cluster import HOUR, RATES, ZONE, arrival, at, run, sacct


def totals(cluster, month="2025-11"):
    return {each["account"]: each["total"] for each in cluster.json("bill", month)["accounts"]}


def with_rates(cluster, *rates, top=""):
    cluster.rates_file.write_text(top + RATES + "".join(f"[[rates]]\n{each}\n" for each in rates))


def test_the_most_specific_rate_wins_and_a_tie_is_an_error(cluster):
    cluster.tell(sacct(run(1, account="a"), run(2, account="b"), QOS="high"))
    cluster.tell(sacct(run(3, account="c"), Reservation="course"))
    cluster.tell(sacct(run(4, account="d"), AllocTRES="billing=25,cpu=4,node=1"))
    cluster.tell(sacct(run(5, account="e"), State="NODE_FAIL"))
    rates = 'qos = "high"\ncpu_hour = 1', 'reservation = "course"', 'account = "b"\ncpu_hour = 2'
    with_rates(cluster, *rates)
    assert "two rates tie" in cluster.cli("bill", "2025-11", status=2).stderr
    more = 'account = "b"\nqos = "high"\ncpu_hour = 3', 'account = "d"\nbilling_hour = 0.2'
    with_rates(cluster, *rates, *more, top='free_outcomes = ["node_failure"]\n')
    assert totals(cluster) == {"a": "4.00", "b": "12.00", "c": "0.00", "d": "5.00"}
    printed = cluster.cli("bill", "2025-11").stdout
    assert "Rate for qos high, account b: cpu_hour 3" in printed and "outcome is free" in printed


def test_each_type_of_gpu_is_named_and_a_share_is_never_a_whole_one(cluster):
    held = {
        "whole": "gres/gpu:a100=1,gres/gpu=1",
        "mig": "gres/gpu:1g.10gb=1,gres/gpu=1",
        "shard": "gres/shard=2",
        "mixed": "gres/gpu:a100=2,gres/gpu:1g.10gb=1,gres/gpu=3",
    }
    for number, (account, gpus) in enumerate(held.items()):
        cluster.tell(sacct(run(number, hours=10, account=account), AllocTRES=f"cpu=2,{gpus}"))
    cluster.rates_file.write_text(rates := 'currency = "EUR"\n[[rates]]\ngpu_hour = 10\n')
    bill = cluster.json("bill", "2025-11")
    assert "gpu_type 'shard'" in bill["gaps"][0]["text"]
    assert totals(cluster) == {
        "mig": "100.00",
        "mixed": "300.00",
        "shard": "0.00",
        "whole": "100.00",
    }
    for gpu_type, price in ("1g.10gb", 2), ("shard", 1):
        rates += f'[[rates]]\ngpu_type = "{gpu_type}"\ngpu_hour = {price}\n'
    cluster.rates_file.write_text(rates)
    assert totals(cluster) == {
        "mig": "20.00",
        "mixed": "220.00",
        "shard": "20.00",
        "whole": "100.00",
    }
    usage = cluster.json("usage", "--by=gpu_type")
    hours = {
        r["gpu_type"]: (r["gpu_seconds"] + r["gpu_share_seconds"]) / HOUR for r in usage["rows"]
    }
    assert (hours, usage["total"]["jobs"]) == ({"a100": 30, "1g.10gb": 20, "shard": 20}, 4)


def test_each_attempt_pays_in_its_own_account_and_queue(cluster):
    first = run(7, hours=0.1, ncpus=10, account="old", queue="cheap", reported_outcome="preempted")
    cluster.store(first, run(7, "2025-11-11", hours=10, ncpus=10, account="new", run=2))
    lines = cluster.json("bill", "2025-11")["rows"]
    assert [(each["account"], each["queue"], each["cost"]) for each in lines] == [
        ("new", "main", "10.00"),
        ("old", "cheap", "0.10"),
    ]


def test_complete_needs_proof_and_only_of_what_is_priced(cluster, nodes):
    def reasons(month):
        return [gap["reason"] for gap in cluster.json("bill", month)["gaps"]]

    node, other = nodes(), nodes("n2")
    node.add(run(1, "2025-10-20"), run(2, exact=False))
    cluster.collect(node)
    assert (reasons("2025-11"), cluster.gaps("--month=2025-11")) == ([], [(None, "lower_bounds")])
    assert reasons("2025-10") == reasons("2020-01") == ["before_records"]
    assert reasons(time.strftime("%Y-%m")) == reasons("2199-01") == ["not_ended"]
    other.stop()
    cluster.collect(node, other)
    cluster.cli("collect", "--retire", other.url.rpartition("/")[2])
    assert reasons("2025-11") == ["retired"]
    assert (
        "retired before it was read" in cluster.cli("bill", "2025-11", "--close", status=1).stderr
    )
    cluster.tell(sacct(run(2)), "--month=2025-11")  # the scheduler now says what all jobs held
    assert reasons("2025-11") == []
    assert "retired" in dict(cluster.gaps("--month=2025-11")).values()
    forced = cluster.json("bill", "2025-10", "--close", "--force")
    assert (forced["forced"], forced["complete"]) == (True, False)
    assert "despite its gaps" in cluster.cli("bill", "2025-10").stdout


def test_a_job_is_refunded_once_and_an_amount_is_credited_with_who_and_why(cluster):
    def credit(*flags, **options):
        return cluster.cli("credit", *flags, "--reason=the disks\x1b were down", **options)

    cluster.store(run(1, "2025-10-31T22:00", hours=4), run(2))
    closed = cluster.json("bill", "2025-10", "--close", "--force")
    cluster.rates_file.write_text(RATES.replace("0.10", "1"))
    assert "2025-11: -8.80 EUR" in credit("--job=1").stdout
    assert "refunded already" in credit("--job=1", "--month=2025-12", status=1).stderr
    assert "is closed" in credit("--job=2", "--month=2025-10", status=1).stderr
    assert "no job has run" in credit("--account=fysics", "--amount=1", status=1).stderr
    assert "2 decimals" in credit("--account=physics", "--amount=0.001", status=2).stderr
    credit("--account=physics", "--amount=5")
    credit("--account=physics", "--amount=-2")
    assert totals(cluster) == {"physics": "0.20"}
    printed = cluster.cli("bill", "2025-11", "--close", "--force").stdout
    assert "refund of job 1, by " in printed and "the disks\\x1b were down" in printed
    assert (totals(cluster), cluster.json("bill", "2025-10")) == ({"physics": "0.20"}, closed)
    assert totals(cluster, "2025-12") == {}


def test_new_rates_for_a_closed_month_are_an_entry_and_price_what_comes_later(cluster):
    cluster.store(run(1))
    closed = cluster.json("bill", "2025-11", "--close", "--force")
    cluster.rates_file.write_text(RATES.replace("0.10", "0.25"))
    rerate = "--rates", cluster.rates_file, "--rerate", "--reason=a typo"
    assert "2025-12: 0.60 EUR" in cluster.cli("bill", "2025-11", *rerate).stdout
    assert "already has" in cluster.cli("bill", "2025-11", *rerate, status=1).stderr
    assert "is open" in cluster.cli("bill", "2025-12", *rerate, status=2).stderr
    cluster.store(run(2))
    assert (totals(cluster, "2025-12"), cluster.json("bill", "2025-11")) == (
        {"physics": "1.60"},
        closed,
    )


MONTHS = ["2025-10", "2025-11", "2025-12", "2026-01", "2026-02"]
attempts = st.fixed_dictionaries(
    {
        "hours": st.integers(1, 24 * 20),
        "wait": st.integers(1, 24 * 10),
        "ncpus": st.sampled_from([2, 6]),
        "account": st.sampled_from(["physics", "biology"]),
        "hosts": st.sampled_from([(), ("n1",), ("n1", "n2")]),
    }
)


def rates_text(price):
    return f'currency = "EUR"\n[[rates]]\ncpu_hour = {price}\n'


def sources_of(jobs):
    """Return each attempt's record, and what nodes saw: less time, and under another account."""
    records, runs = [], []
    for jobid, tries in enumerate(jobs):
        end = at("2025-10-05")
        for each in tries:
            start = end + each["wait"] * HOUR
            end = start + each["hours"] * HOUR
            outcome = "completed" if each is tries[-1] else "requeued"
            known = {"ncpus": each["ncpus"], "account": each["account"], "walltime": end - start}
            known |= {"start": start, "end": end, "user": "ann", "queue": "main", "host_count": 2}
            records.append(Attempt(str(jobid), None, "slurm", "finished", outcome, **known))
            seen = {"ncpus": 1, "account": "other", "reported_outcome": outcome}
            runs += (
                run(jobid, start, each["hours"] // 2 or 1, host=h, **seen) for h in each["hosts"]
            )
    return records, runs


def cpu_hours_in(database, record, month):
    since, until = database.calendar.period(month, None, None, 0)
    overlap = min(microseconds(record.end), until) - max(microseconds(record.start), since)
    return record.ncpus * max(overlap, 0) // (HOUR * 10**6)


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(attempts, min_size=1, max_size=2), min_size=1, max_size=3), st.randoms())
def test_in_any_order_each_attempt_is_paid_for_once_less_the_credits(new_url, jobs, chance):
    records, runs = sources_of(jobs)
    prices, credited, closed = dict.fromkeys(MONTHS, 1), Counter(), {}
    steps = [("store", Record.of_attempt(each, "")) for each in records * 2]
    steps += [("store", arrival(each)) for each in runs]
    steps += [(kind, month) for kind in ("close", "rerate") for month in MONTHS[:3]]
    steps += [("credit", {"job": str(jobid)}) for jobid in range(len(jobs))] * 2
    steps += [("credit", {"account": "physics", "amount": "7.50"})]
    with Database.open(new_url(), ZONE, create=True) as database:
        reports = Reports(database, Config(), Viewer("root", is_admin=True))

        def ask(name, price=1, **asked):
            return reports.ask(name, {"rates": rates_text(price), **asked})

        refunded = []
        for kind, what in chance.sample(steps, len(steps)):
            if kind == "store":
                with database.writing() as connection:
                    ingest(connection, [what])
            elif kind == "close":
                closed[what] = ask("close", month=what, force=True)
            elif kind == "rerate" and what in closed:
                ask("rerate", 3, month=what, reason="wrong")
                prices[what] = 3
            elif kind == "credit":
                try:
                    lines = ask("credit", reason="sorry", **what)["rows"]
                except CputallyError:
                    continue
                refunded.append(what.get("job"))
                for line in lines:
                    credited[line["account"]] += Decimal(line["cost"])
        assert len(set(refunded)) == len(refunded)
        due, paid = credited.copy(), Counter()
        for record, month in itertools.product(records, MONTHS):
            due[record.account] += cpu_hours_in(database, record, month) * prices[month]
        for month in *MONTHS, time.strftime("%Y-%m"):
            bill = ask("bill", month=month)
            assert bill == closed.get(month, bill)
            paid.update({each["account"]: Decimal(each["total"]) for each in bill["accounts"]})
        assert paid == due


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(attempts, min_size=1, max_size=2), min_size=1, max_size=3), st.randoms())
def test_a_bill_that_says_complete_is_not_changed_by_what_is_read_later(new_url, jobs, chance):
    records, runs = sources_of(jobs)
    edges = [at("2025-10-01") + days * 86400 for days in range(0, 160, 22)]
    steps = [*itertools.pairwise(edges), *runs]
    with Database.open(new_url(), ZONE, create=True) as database:
        reports, promised = Reports(database, Config(), Viewer("root", is_admin=True)), {}
        for step in chance.sample(steps, len(steps)):
            with database.writing() as connection:
                if isinstance(step, tuple):
                    found = [r for r in records if r.start < step[1] and r.end > step[0]]
                    ingest(connection, [Record.of_attempt(each, "") for each in found])
                    imports.add(connection, "", Period(*map(microseconds, step)))
                else:
                    ingest(connection, [arrival(step)])
            for month in MONTHS[:3]:
                bill = reports.ask("bill", {"month": month, "rates": rates_text(1)})
                owed = {each["account"]: each["total"] for each in bill["accounts"]}
                assert owed == promised.get(month, owed)
                if bill["complete"]:
                    promised[month] = owed
        assert "2025-12" in promised
