"""The agent's dealings with its ledger, none of which may stop it."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from cputally.config.schema import Config
from cputally.daemon.exporter.source import LedgerStatus
from cputally.daemon.recorder.lock import StateLock
from cputally.daemon.recorder.recorder import Recorder
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.writer import LedgerWriter, log_record
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import Loop
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.job import Job
from cputally.model.run import Checkpoint
from cputally.model.unattributed import UnattributedCpu
from cputally.records.ledger import BOOKS, LedgerReader
from cputally.records.ledger_schema import Damaged, LedgerError
from cputally.util.errors import CputallyError

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")
WAIT_TO_OPEN = 3.0
WAIT_TO_CLOSE = 10.0


class LedgerOff(Observer):
    """With the ledger off, the log still gets every record."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def open(self, boot_id: str) -> tuple[UnattributedCpu, list[Checkpoint], list[Job]]:
        """The books, the open runs and the lingering records that an earlier agent left."""
        return UnattributedCpu(boot_id), [], []

    def observer(self, tracker: Tracker, books: UnattributedCpu) -> Observer:
        return self

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        if self.config.ledger.log_records:
            log_record(job.compact())

    def configure(self, config: Config) -> None:
        self.config = config

    def highest_run(self, scheduler: str, jobid: str) -> int:
        return 0

    def read(self, question: Callable[[LedgerReader], Answer]) -> Answer:
        raise CputallyError("the ledger is turned off (ledger.enabled)")

    def status(self) -> LedgerStatus | None:
        return None

    def close(self) -> None:
        pass


class LedgerService(LedgerOff):
    def __init__(self, config: Config, loop: Loop, lock: StateLock, troubles: ErrorCounter) -> None:
        super().__init__(config)
        spool = Spool(config.run_dir, config.state_dir)
        self._writer = LedgerWriter(
            config.state_dir,
            config.ledger,
            lock,
            spool,
            troubles,
            lambda: loop.post(self._on_new_file),
        )
        self._reader: LedgerReader | None = None  # the main thread's
        self._recorder: Recorder | None = None

    def open(self, boot_id: str) -> tuple[UnattributedCpu, list[Checkpoint], list[Job]]:
        unsaved = self._writer.start()
        self._writer.opened.wait(WAIT_TO_OPEN)
        exporter = self.config.exporter
        try:
            with LedgerReader(self.config.state_dir) as reader:
                books = BOOKS.validate_json(unsaved.books) if unsaved.books else reader.books()
                return (
                    books if books and books.boot_id == boot_id else UnattributedCpu(boot_id),
                    [c for c in reader.checkpoints() if c.run.key not in unsaved.entries],
                    reader.latest_records(time.time() - exporter.linger, exporter.max_lingering),
                )
        except LedgerError as error:
            log.warning("starting without saved state: %s", error)
            return super().open(boot_id)

    def observer(self, tracker: Tracker, books: UnattributedCpu) -> Observer:
        self._recorder = Recorder(tracker, self._writer, books)
        return self._recorder

    def configure(self, config: Config) -> None:
        super().configure(config)
        self._writer.settings = config.ledger

    def highest_run(self, scheduler: str, jobid: str) -> int:
        try:
            self._reader = self._reader or LedgerReader(self.config.state_dir, timeout=0.05)
            return self._reader.highest_run(scheduler, jobid)
        except LedgerError as error:
            self._close_reader()
            self._met(error)
            return 0

    def read(self, question: Callable[[LedgerReader], Answer]) -> Answer:
        """For any thread."""
        try:
            with LedgerReader(self.config.state_dir) as reader:
                return question(reader)
        except LedgerError as error:
            self._met(error)
            raise

    def status(self) -> LedgerStatus:
        writer = self._writer
        return LedgerStatus(writer.healthy, writer.size, writer.waiting, writer.dropped)

    def close(self) -> None:
        if self._recorder:
            self._recorder.checkpoint_all()
        self._close_reader()
        self._writer.stop(WAIT_TO_CLOSE)

    def _met(self, error: LedgerError) -> None:
        if isinstance(error, Damaged):
            self._writer.check_again()

    def _on_new_file(self) -> None:
        self._close_reader()
        if self._recorder:
            self._recorder.checkpoint_all()

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None
