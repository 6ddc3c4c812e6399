import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cputally.config.schema import Ledger
from cputally.daemon.recorder import store as store_module
from cputally.daemon.recorder import writer
from cputally.daemon.recorder.pruner import Pruner
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.store import Store
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.lock import StateLock
from cputally.model.records import FinishedQuery, RecordFilter, RecordQuery
from cputally.model.totals import totals_by
from cputally.sources import ledger_schema as schema
from cputally.sources.ledger import LedgerReader
from tests.support.records import batch_of, record, write_ledger
from tests.support.wait import wait_for


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / schema.FILE_NAME)) as made:
        yield made


def jobids(state_dir):
    with LedgerReader(state_dir) as reader:
        return [job.jobid for job in reader.page(RecordQuery(limit=1000)).records]


def test_a_final_record_is_never_written_over(store, tmp_path):
    store.write(batch_of([record(1, cput=5)]))
    store.write(batch_of([record(1, cput=1)]))
    store.write(batch_of([record(1, cput=2, final=False)]))
    with LedgerReader(tmp_path) as reader:
        assert [job.cput for job in reader.finished(RecordFilter())] == [5]
        assert reader.checkpoints() == []


def test_a_reopened_ledger_keeps_its_locks_so_an_admins_query_loses_no_record(tmp_path):
    path, after_crash = tmp_path / schema.FILE_NAME, tmp_path / "after-crash"
    write_ledger(tmp_path, [record(n) for n in range(3)])
    query = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute(sys.argv[2]); c.close()"
    )
    # As in the agent: its main thread keeps a reader open while the writer opens the file again.
    with LedgerReader(tmp_path), closing(Store(path)) as reopened:
        subprocess.run([sys.executable, "-c", query, path, "SELECT * FROM runs"], check=True)
        reopened.write(batch_of([record(n) for n in range(3, 10)]))
        after_crash.mkdir()
        for file in tmp_path.glob(f"{schema.FILE_NAME}*"):
            shutil.copy(file, after_crash)
    assert jobids(after_crash) == list("0123456789")


def prune(store, **settings):
    pruner = Pruner()
    for _ in pruner.steps(store, Ledger(**{"max_age": 0, "max_size": "0"} | settings)):
        pass
    return pruner


def test_records_age_by_uptime_and_never_by_a_date(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    path, clock = tmp_path / schema.FILE_NAME, {"uptime": 5000}

    def pruned_at(uptime, *records):
        clock["uptime"] = uptime
        with closing(Store(path, uptime=lambda: clock["uptime"])) as store:
            store.write(batch_of(records))
            return prune(store, max_age=3600).records["age"]

    assert (
        pruned_at(5000, record("1970"), record("2100", end=4e9), record("open", final=False)) == 0
    )
    assert pruned_at(8000, record("later")) == 0
    monkeypatch.setattr(store_module, "boot_id", lambda: "another host's, up for years")
    assert pruned_at(1e8) == 0
    assert pruned_at(1e8 + 601) == 2
    assert "dropped the 2 oldest records, for ledger.max_age" in caplog.text
    with LedgerReader(tmp_path) as reader:
        assert [job.jobid for job in reader.finished(RecordFilter())] == ["open", "later"]


def test_a_reader_by_cursor_is_told_how_many_records_it_missed(store, tmp_path):
    store.write(batch_of([record(n) for n in range(10)]))
    with LedgerReader(tmp_path) as reader:
        first = reader.page(RecordQuery(limit=3))
        store.drop_oldest_records(5)
        second = reader.page(RecordQuery(limit=3, after=first.next))
        third = reader.page(RecordQuery(after=second.next))
    assert [(len(p.records), p.pruned, p.reset) for p in (first, second, third)] == [
        (3, 0, False),
        (3, 2, False),
        (2, 0, False),
    ]


def test_retention_by_size_drops_profiles_before_records_and_frees_the_disk(store, tmp_path):
    store.write(batch_of([record(n, end=n) for n in range(900)], points=bytes(3200)))
    pruner = prune(store, max_size="1mb")
    assert (pruner.records["size"], pruner.profile_points > 0) == (0, True)
    with LedgerReader(tmp_path) as reader:
        assert (reader.trace("key-0"), bool(reader.trace("key-899"))) == (None, True)
    store.write(batch_of([record(n, end=n, name="n" * 250) for n in range(900, 9000)]))
    dropped = prune(store, max_size="1mb").records["size"]
    with LedgerReader(tmp_path) as reader:
        assert (reader.runs_of("0"), len(reader.runs_of("8999"))) == ([], 1)
        assert len(list(reader.finished(RecordFilter()))) == 9000 - dropped
    store.close()
    assert store.path.stat().st_size <= 1 << 20


def test_a_commit_waits_for_one_step_of_pruning_and_not_for_all(tmp_path, monkeypatch):
    write_ledger(tmp_path, [record(n, name="n" * 250) for n in range(6000)])
    config = Ledger(max_age=0, max_size="1mb", log_records=False)
    ledger = writer.LedgerWriter(
        tmp_path,
        config,
        StateLock(tmp_path),
        Spool(tmp_path, tmp_path),
        ErrorCounter(),
        lambda: None,
    )
    drop, was_stored = Store.drop_oldest_records, []

    def drop_while_a_job_ends(store, most):
        was_stored.append(store._value("SELECT count(*) FROM runs WHERE jobid = 'new'"))
        ledger.submit(batch_of([record("new")]))
        return drop(store, most)

    monkeypatch.setattr(Store, "drop_oldest_records", drop_while_a_job_ends)
    ledger.start()
    wait_for(lambda: 0 < ledger.size <= 1 << 20)
    ledger.stop(10)
    assert was_stored[:2] == [0, 1]


def test_the_lock_is_open_for_writing_as_nfs_needs(tmp_path):
    lock = StateLock(tmp_path)
    lock.acquire()
    assert fcntl.fcntl(lock._descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
    lock.release()


FIGURE = st.none() | st.integers(0, 400).map(lambda quarters: quarters / 4)
RUNS = st.fixed_dictionaries(
    {
        **dict.fromkeys(("cput", "walltime", "ncpus"), FIGURE),
        "account": st.sampled_from([None, "bio", "geo"]),
        "account_source": st.sampled_from([None, "registered", "environment"]),
        "exact": st.sampled_from([None, True, False]),
    }
)


@settings(max_examples=25)
@given(st.lists(RUNS, max_size=12))
def test_totals_in_sql_are_those_of_the_model(tmp_path_factory, runs):
    jobs, state = [record(n, **run) for n, run in enumerate(runs)], tmp_path_factory.mktemp("state")
    write_ledger(state, jobs)
    with LedgerReader(state) as reader:
        assert reader.totals(RecordFilter(), "account") == totals_by(jobs, "account")


def test_records_wait_in_a_bounded_queue(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING_RECORDS", 5)
    monkeypatch.setattr(writer, "RETRY_AFTER", 0.01)
    state = tmp_path / "state"
    state.touch()
    ledger = writer.LedgerWriter(
        state,
        Ledger(max_age=0),
        StateLock(state),
        Spool(tmp_path, state),
        ErrorCounter(),
        lambda: None,
    )
    ledger.start()
    ledger.opened.wait()
    for number in range(8):
        ledger.submit(batch_of([record(number)]))
    wait_for(lambda: (ledger.healthy, ledger.waiting, ledger.dropped) == (False, 5, 3))
    state.unlink()
    wait_for(lambda: ledger.healthy)
    ledger.stop(10)
    assert jobids(state) == list("01234")


def test_an_unexpected_error_is_reported_and_the_thread_goes_on(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "RETRY_AFTER", 0.01)
    errors = ErrorCounter()
    ledger = writer.LedgerWriter(
        tmp_path,
        Ledger(max_age=0),
        StateLock(tmp_path),
        Spool(tmp_path, tmp_path),
        errors,
        lambda: None,
    )
    ledger.start()
    with monkeypatch.context() as broken:
        broken.setattr(Store, "write", lambda *_: 1 / 0)
        ledger.submit(batch_of([record(1)]))
        wait_for(lambda: errors.counts["internal"])
        assert (ledger.healthy, ledger.waiting) == (False, 1)
    wait_for(lambda: ledger.healthy)
    ledger.stop(10)
    assert jobids(tmp_path) == ["1"]
    assert caplog.text.count("internal error in the ledger's thread") == 1


def test_pages_of_finished_runs_split_equal_ends_without_a_gap_or_a_double(store, tmp_path):
    store.write(batch_of([record(n, end=end) for n, end in enumerate([2.5, 1e-7, 2.5, 2.5, 0])]))
    with LedgerReader(tmp_path) as reader:
        pages = [reader.finished_page(FinishedQuery(limit=1, since=0))]
        while pages[-1].more:
            pages.append(
                reader.finished_page(FinishedQuery(limit=1, since=0, after=pages[-1].next))
            )
    assert [page.records[0].jobid for page in pages] == list("41023")


def test_migrations_apply_in_order_and_a_failed_one_changes_nothing(tmp_path, monkeypatch):
    write_ledger(tmp_path, [record(1)])
    path, first = tmp_path / schema.FILE_NAME, schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", (*first, "DELETE FROM runs; SELECT nonsense"))
    with pytest.raises(sqlite3.OperationalError):
        Store(path)
    monkeypatch.setattr(schema, "MIGRATIONS", (*first, "ALTER TABLE runs ADD COLUMN later"))
    Store(path).close()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT jobid, later FROM runs").fetchall() == [("1", None)]
        assert database.execute("PRAGMA user_version").fetchone() == (len(first) + 1,)
