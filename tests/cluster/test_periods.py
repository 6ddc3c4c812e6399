"""A period holds what happened in it, and adjoining periods add up to the whole."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from decimal import Decimal
from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

from cputally.cluster.accounting.calendar import Period, microseconds
from cputally.cluster.accounting.measures import FIGURES, GROUPINGS, MEASURES
from cputally.cluster.accounting.record import Record
from cputally.cluster.reports import bill, browse
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Context, Viewer
from cputally.cluster.reports.listed import BrowseQuestion
from cputally.cluster.reports.question import Question
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import ingest
from cputally.config.schema import Config
from cputally.model.attempt import Attempt
from cputally.model.records import RecordFilter
from cputally.sources.cluster import ClusterRecords
from tests.support.cluster import GIB, HOUR, ZONE, arrival, at, run, running

# Summer time ends on 26 October 2025, and begins on 29 March 2026.
LANDMARKS = [at(f"{day}T00:00") for day in ("2025-10-26", "2025-11-01", "2026-03-29", "2026-04-01")]
MONTHS = ["2025-10", "2025-11", "2025-12", "2026-01", "2026-02", "2026-03", "2026-04"]
RATES = """currency = "EUR"
[[rates]]
cpu_hour = 0.0137
memory_gib_hour = 0.0041
combine = "{}"
[[rates]]
queue = "gpu"
since = 2025-10-27
cpu_hour = 0.333
"""

moments = st.builds(
    lambda landmark, offset: landmark + offset / 1e6,
    st.sampled_from(LANDMARKS),
    st.integers(-3 * 86400 * 10**6, 3 * 86400 * 10**6) | st.sampled_from([0, 86400 * 10**6]),
)
runs = st.builds(
    run,
    st.integers(1, 4),
    moments,
    st.floats(0, 200).map(lambda hours: round(hours * HOUR, 6) / HOUR),
    st.sampled_from([0.5, 1, 3, 128]),
    st.floats(0, 1.2),
    host=st.sampled_from(["n1", "n2"]),
    user=st.sampled_from(["ann", "bob"]),
    account=st.sampled_from(["physics", "biology", None]),
    queue=st.sampled_from(["main", "gpu"]),
    mem_request_bytes=st.sampled_from([None, 3 * GIB + 1, 900 * GIB]),
    memory_peak_bytes=st.sampled_from([None, GIB + 7]),
    reported_outcome=st.sampled_from([None, "completed", "requeued"]),
)
shares = st.none() | st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any)
arrivals = st.lists(
    st.builds(arrival, runs, shares), min_size=1, max_size=7, unique_by=lambda each: each.key
)
few = settings(max_examples=25)


@pytest.fixture(scope="module")
def empty(new_url):
    """Gives a context on a database that forgets what was written in it."""
    with db.Database.open(new_url(), ZONE, create=True) as database:

        @contextmanager
        def context():
            with database.writing() as connection:
                now = microseconds(at("2026-12-01"))
                yield Context(connection, database.calendar, Config(), Viewer("root", True), now)
                connection.rollback()

        yield context


def copies(records):
    """Storing a record gives it its job's id."""
    return list(map(replace, records))


def amounts(context, period, by):
    found = Counter()
    for group, part in context.sums(period, Question()).amounts(by):
        found.update({(group, name): amount for name, amount in part.items()})
    return found


@few
@given(arrivals, st.lists(moments, max_size=4), st.sampled_from([["account", "user"], ["host"]]))
def test_any_partition_adds_up_to_the_whole_to_the_microsecond(empty, given_runs, cuts, by):
    with empty() as context:
        ingest(context.connection, copies(given_runs))
        everything = context.calendar.all_time
        whole, parts = amounts(context, everything, by), Counter()
        for period in pairwise(sorted([*everything, *map(microseconds, cuts)])):
            part = amounts(context, Period(*period), by)
            assert all(n >= 0 for (_, name), n in part.items() if name != "idle_cpu_seconds")
            parts.update(part)
        assert parts == whole
        cput = sum(n for (_, name), n in whole.items() if name == "cput")
        assert cput == sum(round(each.content.cput * 10**6) for each in given_runs)


@st.composite
def listed_jobs(draw):
    """Runs, some of them tasks, and some with a scheduler's record that has narrower dates."""
    records = []
    for number, each in enumerate(draw(st.lists(runs, min_size=1, max_size=6)), 1):
        jobid, task = draw(st.sampled_from([(each.jobid, None), (f"1{number}", f"10_{number}")]))
        start = each.start - draw(st.sampled_from([0, 0.5]))
        changes = {"key": f"{number}", "jobid": jobid, "array_id": task}
        changes |= {"start": start, "end": start + each.walltime + draw(st.sampled_from([0, 1]))}
        records.append(arrival(each.model_copy(update=changes)))
        if draw(st.booleans()):
            dates = {"start": each.start, "end": each.end - 0.001, "walltime": each.walltime}
            told = Attempt(task or jobid, jobid, "slurm", "finished", user=each.user, **dates)
            records.append(Record.of_attempt(told, ""))
    return records


NIGHT = run(1, LANDMARKS[1] - HOUR - 0.5, 1.001)
ENDS_BEFORE_ITS_RUN = Attempt("1", "1", "slurm", "finished", start=NIGHT.start, end=LANDMARKS[1])


@settings(max_examples=40)
@given(
    listed_jobs(),
    st.sampled_from(LANDMARKS),
    st.integers(1, 4),
    st.sampled_from([{}, {"user": "ann"}, {"host": "n1"}, {"outcome": "completed"}]),
    st.sampled_from(["end", "cput", "efficiency"]),
)
@example([arrival(NIGHT), Record.of_attempt(ENDS_BEFORE_ITS_RUN, "")], LANDMARKS[1], 1, {}, "end")
def test_a_lists_pages_are_in_order_and_add_up_to_its_total(
    empty, records, until, days, filters, sort
):
    with empty() as context, patch.object(browse, "PAGE", 2):
        ingest(context.connection, copies(records))
        last = context.calendar.day_of(microseconds(until))
        dates = {"since": f"{date.fromordinal(last - days)}", "until": f"{date.fromordinal(last)}"}
        asked = BrowseQuestion(**dates, **filters, sort=sort)
        first = browse.browse(context, asked)
        pages = (asked.model_copy(update={"page": n + 1}) for n in range(first.about["pages"] + 1))
        *full, beyond = (browse.browse(context, page).rows for page in pages)
        assert all(full) and not beyond
        rows = [row for page in full for row in page]
        _, usage = context.sums(context.period(asked), asked).with_total([])
        for name in "cput", "allocated_cpu_seconds", "jobs":
            expected = approx(FIGURES[name].value(usage))
            assert (sum(row[name] for row in rows), first.total[name]) == (expected, expected)
        keys = [row[sort] for row in rows if row[sort] is not None]
        assert keys == approx(sorted(keys, reverse=sort != "efficiency"))


def test_a_period_of_no_length_has_no_job(empty):
    with empty() as context:
        ingest(context.connection, [arrival(run(1, at("2025-11-03T10:00"), 2, 1, 1))])
        sums = context.sums(Period(*[microseconds(at("2025-11-03T11:00"))] * 2), Question())
        assert list(sums.amounts(["account"])) == list(sums.amounts(["job_id"])) == []


@pytest.mark.slow
@few
@given(
    arrivals,
    st.tuples(moments, moments),
    st.lists(st.sampled_from(GROUPINGS), min_size=1, max_size=2, unique=True),
    st.randoms(),
)
def test_totals_equal_the_jobs_in_whatever_order_they_came(empty, given_runs, ends, by, chance):
    answers = []
    for batches in [given_runs], [[each] for each in chance.sample(given_runs, len(given_runs))]:
        with empty() as context:
            for batch in *batches, batches[0]:
                ingest(context.connection, copies(batch))
            cut = Period(*sorted(map(microseconds, ends)))
            for period in cut, context.calendar.month(date(2025, 11, 1).toordinal()):
                sums = context.sums(period, Question())
                quick, total = sums.with_total(by)
                of_each_job = list(sums.amounts([*by, "job_id"]))
                slow = {group[:-1]: Counter() for group, _ in of_each_job}
                for group, part in of_each_job:
                    slow[group[:-1]].update(part)
                for group in {group for group, _ in of_each_job}:
                    slow[group[:-1]]["jobs"] += 1
                names = "jobs", *MEASURES
                assert {g: [own[n] for n in names] for g, own in quick.items()} == {
                    g: [own[n] for n in names] for g, own in slow.items()
                }
                assert total["jobs"] == len({group[-1] for group, _ in of_each_job})
                answers.append(quick)
    assert answers[:2] == answers[2:]


@pytest.mark.slow
@few
@given(arrivals, st.integers(0, 7), st.integers(1, 6), st.sampled_from(["sum", "max"]))
def test_a_closed_month_never_changes_and_what_is_late_is_billed_to_the_cent(
    empty, given_runs, on_time, closed_early, combine
):
    def ask(report, month):
        return report(
            context, bill.CloseQuestion(month=month, force=True, rates=RATES.format(combine))
        ).as_json()

    def charged(bills):
        owed = Counter()
        for account in (account for each in bills for account in each["accounts"]):
            owed[account["account"]] += Decimal(account["total"])
            cost = Decimal(account["cost"])
            for part in "lines", "users", "days":
                assert sum(Decimal(each["cost"]) for each in account[part]) == cost
        assert sum(owed.values()) == sum(Decimal(each["total"]) for each in bills)
        return owed

    with empty() as context:
        ingest(context.connection, copies(given_runs))
        due = charged([ask(bill.bill, month) for month in MONTHS])
    with empty() as context:
        ingest(context.connection, copies(given_runs)[:on_time])
        closed = [ask(bill.close, month) for month in MONTHS[:closed_early]]
        ingest(context.connection, copies(given_runs)[on_time:])
        closed += [ask(bill.close, month) for month in MONTHS[closed_early:]]
        assert [ask(bill.bill, month) for month in MONTHS] == closed
        assert charged(closed) == due
        assert ask(bill.bill, "2026-05")["accounts"] == []


def test_use_is_split_by_the_profile_and_allocation_by_overlap(cluster):
    cluster.store(run(1, "2025-10-31T22:00", hours=4, ncpus=10, load=0.25), shares=(9, 0, 1, 0))
    for flags, cput, held in (
        (["--month", "2025-10"], 9, 20),
        (["--month", "2025-11"], 1, 20),
        (["--since", "2025-10-31T22:30", "--until", "2025-11-01T00:30:00"], 5, 20),
        (["--since", "2025-11-01T01:00"], 0, 10),
    ):
        total = cluster.total(*flags)
        assert (total["jobs"], total["cput"]) == (1, cput * HOUR)
        assert total["allocated_cpu_seconds"] == held * HOUR
        assert total["idle_cpu_seconds"] == (held - cput) * HOUR
    assert cluster.total()["jobs"] == 1


def test_days_and_months_are_the_sites_own(cluster):
    cluster.store(run(1, "2025-09-20", hours=200 * 24, ncpus=1))
    for flags, hours in (
        (["--month", "2025-10"], 31 * 24 + 1),
        (["--month", "2026-03"], 31 * 24 - 1),
        (["--since", "2025-10-26", "--until", "2025-10-27"], 25),
    ):
        assert cluster.total(*flags)["allocated_cpu_seconds"] == hours * HOUR


def test_a_later_suspension_does_not_change_days_that_were_seen(cluster):
    cluster.store(running(1, "2025-10-31T20:00", hours=6))
    before = cluster.total("--month", "2025-10")
    cluster.store(
        run(1, "2025-10-31T20:00", hours=7, suspended=9 * HOUR, end=at("2025-11-01T12:00"))
    )
    assert cluster.total("--month", "2025-10") == before
    assert cluster.total("--month", "2025-11")["allocated_cpu_seconds"] == 3 * 4 * HOUR


def test_a_run_that_ends_at_a_bound_is_in_the_period_that_begins_there(cluster):
    # At these dates, floats are 2**-22 s apart: about four to a microsecond.
    jobs = [run(n, at("2025-11-10T12:00") + n * (1 + 2**-22)) for n in range(1, 33)]
    cluster.store(*jobs)
    with cluster.open() as database:
        reports = Reports(database, Config(), Viewer("root", is_admin=True))

        def found(records, **bound):
            return [each.key for each in records.finished(RecordFilter(**bound))]

        keys = [job.key for job in jobs]
        for place, job in enumerate(jobs):
            assert found(ClusterRecords(reports), since=job.end) == keys[place:]
            assert found(ClusterRecords(reports), until=job.end) == keys[:place]
            assert found(ClusterRecords(reports, since=f"@{job.end}")) == keys[place:]
