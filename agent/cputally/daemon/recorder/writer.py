"""The ledger's thread: commits batches, keeps them while the disk fails, and prunes.

It owns the queue and the only connection that writes. The main thread submits batches, and never
waits for the disk. What to write is decided in recorder, and the SQL is in store.
"""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Generator
from pathlib import Path

from cputally.config.schema import Ledger
from cputally.daemon.recorder.pruner import Pruner
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.store import Batch, Entry, Store, set_aside
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.lock import StateLock
from cputally.daemon.runtime.logs import RECORDS
from cputally.model.run import Run
from cputally.sources import ledger_schema as schema
from cputally.util.errors import CputallyError

log = logging.getLogger(__name__)
record_log = logging.getLogger(RECORDS)

MAX_WAITING_RECORDS = 10_000
MAX_WAITING_PROFILE_BYTES = 8 << 20
RETRY_AFTER = 2.0
CHECK_FILES_EVERY = 2.0
PRUNE_BY_AGE_EVERY = 600.0


def log_record(record: bytes) -> None:
    record_log.info("%s", Run.model_validate_json(record).model_dump_json(ensure_ascii=True))


class LedgerWriter:
    def __init__(
        self,
        state_dir: Path,
        settings: Ledger,
        lock: StateLock,
        spool: Spool,
        errors: ErrorCounter,
        on_new_file: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.healthy = True
        self.size = 0
        self.dropped = 0
        self._path = state_dir / schema.FILE_NAME
        self._state_lock = lock
        self._spool = spool
        self._errors = errors
        self._on_new_file = on_new_file
        self._store: Store | None = None
        self._changed = threading.Condition()
        self._incoming: list[Batch] = []
        self._incoming_entries = 0
        self._backlog = Batch()  # what is yet to be committed; only the thread changes it
        self._waiting_records = 0
        self._stopping = False
        self._suspect = False
        self.pruner = Pruner()
        self._pruning: Generator[None, None, None] | None = None  # the steps that are left
        self._pruned_at = 0.0
        self._pruned_for: Ledger | None = None
        self._submitted = self._taken = self._committed = 0  # counts of batches
        self._thread = threading.Thread(target=self._work, name="ledger", daemon=True)
        self.opened = threading.Event()  # set after the first try, whatever came of it

    @property
    def waiting(self) -> int:
        return self._waiting_records + self._incoming_entries

    @property
    def has_committed_all(self) -> bool:
        return self._committed == self._submitted

    def start(self) -> Batch:
        """Returns what the last agent left unsaved, which is newer than the ledger."""
        unsaved = self._spool.load()
        self._backlog.extend(unsaved)
        self._waiting_records = len(unsaved.entries)
        self._thread.start()
        return unsaved

    def submit(self, batch: Batch) -> None:
        finals = len(batch.finals)
        with self._changed:
            if len(self._incoming) > 16:  # the thread hangs on the disk
                self.healthy = False
                self._incoming_entries -= self._merge(self._incoming[-1], batch, log_dropped=True)
            else:
                self._incoming.append(batch)
            self._incoming_entries += finals
            self._submitted += 1
            if finals and (not self.healthy or len(self._incoming) > 2):
                self._spool_what_waits()
            self._changed.notify()

    def check_again(self) -> None:
        """A reader met damage."""
        with self._changed:
            self._suspect = True
            self._changed.notify()

    def stop(self, timeout: float) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(timeout)
        if self.waiting:
            self._spool_what_waits()
            log.warning("%d records did not reach the ledger, and wait in run_dir", self.waiting)

    def _spool_what_waits(self) -> None:
        """Save the final records outside the ledger, so that they outlive a crash."""
        with self._changed:
            unsaved = Batch()
            for batch in (self._backlog, *self._incoming):
                unsaved.extend(batch)
            try:
                self._spool.save(unsaved)
            except OSError as error:
                self._errors.report("ledger", f"nor can records wait in run_dir: {error.strerror}")

    def _work(self) -> None:
        stopping = False
        while True:
            try:
                self._commit_and_log()
            except Exception as error:  # the thread must outlive any fault, and try again
                self.healthy = False
                self._close_store()
                self._errors.report_bug("the ledger's thread", error)
            self.opened.set()
            if stopping:
                break
            with self._changed:
                if self.healthy:
                    self._changed.wait_for(self._has_work, CHECK_FILES_EVERY)
                else:
                    self._changed.wait_for(lambda: self._stopping, RETRY_AFTER)
                stopping = self._stopping
        self._close_store()

    def _commit_and_log(self) -> None:
        unlogged = self._take_incoming()
        try:
            self._commit()
        finally:
            if unlogged and self._waiting_records:
                self._spool_what_waits()
            # After the commit, so that a logged record is one that a crash cannot change.
            for entry in unlogged if self.settings.log_records else ():
                log_record(entry.record)

    def _has_work(self) -> bool:
        return bool(self._incoming or self._pruning) or self._stopping or self._suspect

    def _take_incoming(self) -> list[Entry]:
        with self._changed:
            batches, self._incoming, self._taken = self._incoming, [], self._submitted
            self._waiting_records += self._incoming_entries
            self._incoming_entries = 0
            for batch in batches:
                self._waiting_records -= self._merge(self._backlog, batch, log_dropped=False)
        return [entry for batch in batches for entry in batch.finals]

    def _merge(self, backlog: Batch, batch: Batch, log_dropped: bool) -> int:
        """Returns how many records were dropped. A working ledger never needs to drop any."""
        backlog.extend(batch)
        if self.healthy:
            return 0
        if sum(len(points) + 200 for _, points in backlog.profiles) > MAX_WAITING_PROFILE_BYTES:
            del backlog.profiles[: len(backlog.profiles) // 2 + 1]
        excess = backlog.finals[MAX_WAITING_RECORDS:]
        for entry in excess:
            del backlog.entries[entry.key]
            if log_dropped and self.settings.log_records:
                log_record(entry.record)
        if excess:
            self.dropped += len(excess)
            self._errors.report("ledger", "the ledger's queue is full; new records are only logged")
        return len(excess)

    def _commit(self) -> None:
        try:
            if self._store and self._store.log_was_removed:
                self._recover_from_lost_log(self._store)
                return
            try:
                self._write()
            except (sqlite3.Error, schema.LedgerError) as error:
                if not schema.is_damage(error):
                    raise
                aside = set_aside(self._path)
                self._close_store()
                self._errors.report("ledger", f"the ledger is damaged ({error}); kept as {aside}")
                self._write()
        except (sqlite3.Error, OSError, CputallyError) as error:
            self.healthy = False
            self._close_store()
            self._errors.report(
                "ledger", f"cannot write the ledger {self._path}: {error}; records wait in run_dir"
            )
        else:
            if not self.healthy:
                log.info("the ledger is being written again")
            self.healthy = True

    def _recover_from_lost_log(self, store: Store) -> None:
        """The next try opens the ledger again, once the main thread has closed its reader."""
        self.healthy = False
        self._errors.report(
            "ledger", f"{self._path}-wal or -shm was deleted; saving its commits. Never delete them"
        )
        if store.rescue_log():
            self._close_store()
            self._on_new_file()

    def _write(self) -> None:
        if self._suspect or (self._store and self._store.was_removed):
            self._suspect = False
            self._close_store()
        if not self._store:
            self._state_lock.acquire()
            is_new = not self._path.exists()
            # Retries skip the check, which reads the whole file.
            self._store = Store(self._path, check=self.healthy)
            self.size = self._store.size()
            if is_new:
                self._on_new_file()
        if self._backlog != Batch() or not self.healthy:
            self._store.write(self._backlog)
            self.size = self._store.size()
            with self._changed:
                self._backlog, self._waiting_records = Batch(), 0
                if not self._incoming_entries:  # or else some of those may be in the spool
                    self._spool.clear()
        self._committed = self._taken
        self._prune_a_little(self._store)

    def _prune_a_little(self, store: Store) -> None:
        settings, now = self.settings, time.monotonic()
        period = min(PRUNE_BY_AGE_EVERY, settings.max_age or PRUNE_BY_AGE_EVERY)
        # Even a ledger that is too large waits a little, since its open runs cannot be pruned.
        is_too_large = 0 < settings.max_size < self.size
        is_due = now - self._pruned_at >= (
            min(period, CHECK_FILES_EVERY) if is_too_large else period
        )
        if settings is not self._pruned_for or (is_due and not self._pruning):
            self._stop_pruning()
            self._pruning = self.pruner.steps(store, settings)
            self._pruned_at, self._pruned_for = now, settings
        if self._pruning:
            if next(self._pruning, "done"):
                self._pruning = None
            self.size = store.size()

    def _stop_pruning(self) -> None:
        if self._pruning:
            self._pruning.close()
            self._pruning = None

    def _close_store(self) -> None:
        self._stop_pruning()
        if self._store:
            self._store.close()
            self._store = None
