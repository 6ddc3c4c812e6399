import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from cputally.config.schema import Ledger
from cputally.daemon.recorder import writer
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.store import Store
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.lock import StateLock
from cputally.model.records import FinishedQuery, RecordFilter, RecordQuery
from cputally.records import ledger_schema as schema
from cputally.records.ledger import LedgerReader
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


def test_retention_by_age_spares_open_runs_and_keeps_cursors_valid(store, tmp_path):
    now = time.time()
    store.write(batch_of([record("old"), record("open", final=False)]))
    with LedgerReader(tmp_path) as reader:
        cursor = reader.page(RecordQuery()).next
        store.prune(max_age=3600, max_size=0)
        store.write(batch_of([record("new", end=now)]))
        page = reader.page(RecordQuery(after=cursor))
        assert ([job.jobid for job in page.records], page.reset) == (["new"], False)
        assert [job.jobid for job in reader.finished(RecordFilter())] == ["open", "new"]


def test_retention_by_size_drops_profiles_before_records_and_frees_the_disk(store, tmp_path):
    store.write(batch_of([record(n, end=n) for n in range(900)], points=bytes(3200)))
    assert store.prune(0, 1 << 20) == 0
    with LedgerReader(tmp_path) as reader:
        assert (reader.trace("key-0"), bool(reader.trace("key-899"))) == (None, True)
    store.write(batch_of([record(n, end=n, name="n" * 250) for n in range(900, 9000)]))
    assert store.prune(0, 1 << 20) > 0
    with LedgerReader(tmp_path) as reader:
        assert (reader.runs_of("0"), len(reader.runs_of("8999"))) == ([], 1)
    store.close()
    assert store.path.stat().st_size <= 1 << 20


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
