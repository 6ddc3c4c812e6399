"""The ledger as the rest of the agent sees it. No fault of the ledger may stop the agent.

It owns the writer and the recorder. The main thread calls it, except for `read` and `status`.
"""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from cputally.config.schema import Config
from cputally.daemon.recorder.recorder import Recorder
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.writer import LedgerWriter, log_record
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.lock import StateLock
from cputally.daemon.runtime.loop import Loop
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.checkpoint import Checkpoint
from cputally.model.outcome import Ending
from cputally.model.run import Run
from cputally.model.unattributed import UnattributedCpu
from cputally.sources.ledger import LedgerReader
from cputally.sources.ledger_schema import Damaged, LedgerError
from cputally.util.errors import CputallyError

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")
WAIT_TO_OPEN = 3.0
WAIT_TO_CLOSE = 10.0


class LedgerStatus(NamedTuple):
    healthy: bool
    size: int
    waiting: int
    dropped: int
    pruned_records: dict[str, int]  # by reason
    pruned_profile_points: int


class SavedState(NamedTuple):
    """What an earlier agent left."""

    unattributed: UnattributedCpu
    checkpoints: list[Checkpoint]
    lingering: list[Run]


class LedgerOff(Observer):
    """With the ledger off, the log still gets every record."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def open(self, boot_id: str) -> SavedState:
        return SavedState(UnattributedCpu(boot_id), [], [])

    def observer(self, tracker: Tracker, unattributed: UnattributedCpu) -> Observer:
        return self

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if self.config.ledger.log_records:
            log_record(run.compact())

    def configure(self, config: Config) -> None:
        self.config = config

    def highest_run(self, scheduler: str, jobid: str) -> int:
        return 0

    def read(self, question: Callable[[LedgerReader], Answer]) -> Answer:
        raise CputallyError("the ledger is turned off (ledger.enabled)")

    def status(self) -> LedgerStatus | None:
        return None

    def amend(self, ending: Ending) -> None:
        """Adds it to the final record that it is meant for, if there is one."""

    def save_now(self) -> None:
        """Starts a commit of what has changed, without the usual short wait."""

    @property
    def has_saved_all(self) -> bool:
        return True

    def close(self) -> None:
        pass


class LedgerService(LedgerOff):
    def __init__(self, config: Config, loop: Loop, lock: StateLock, errors: ErrorCounter) -> None:
        super().__init__(config)
        spool = Spool(config.run_dir, config.state_dir)
        self._writer = LedgerWriter(
            config.state_dir,
            config.ledger,
            lock,
            spool,
            errors,
            lambda: loop.post(self._on_new_file),
        )
        self._reader: LedgerReader | None = None  # the main thread's
        self._recorder: Recorder | None = None

    def open(self, boot_id: str) -> SavedState:
        unsaved = self._writer.start()
        self._writer.opened.wait(WAIT_TO_OPEN)
        exporter = self.config.exporter
        try:
            with LedgerReader(self.config.state_dir) as reader:
                return SavedState(
                    _restore_unattributed(unsaved.unattributed or reader.unattributed(), boot_id),
                    [c for c in reader.checkpoints() if c.run.key not in unsaved.entries],
                    reader.latest_records(time.time() - exporter.linger, exporter.max_lingering),
                )
        except LedgerError as error:
            log.warning("starting without saved state: %s", error)
            return super().open(boot_id)

    def observer(self, tracker: Tracker, unattributed: UnattributedCpu) -> Observer:
        self._recorder = Recorder(tracker, self._writer, unattributed)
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
            self._check_if_damaged(error)
            return 0

    def read(self, question: Callable[[LedgerReader], Answer]) -> Answer:
        """For any thread."""
        try:
            with LedgerReader(self.config.state_dir) as reader:
                return question(reader)
        except LedgerError as error:
            self._check_if_damaged(error)
            raise

    def status(self) -> LedgerStatus:
        writer = self._writer
        return LedgerStatus(
            healthy=writer.healthy,
            size=writer.size,
            waiting=writer.waiting,
            dropped=writer.dropped,
            pruned_records=writer.pruner.records.copy(),
            pruned_profile_points=writer.pruner.profile_points,
        )

    def amend(self, ending: Ending) -> None:
        if self._recorder:
            self._recorder.amend(ending)

    def save_now(self) -> None:
        if self._recorder:
            self._recorder.flush()

    @property
    def has_saved_all(self) -> bool:
        return self._writer.has_committed_all

    def close(self) -> None:
        if self._recorder:
            self._recorder.checkpoint_all()
        self._close_reader()
        self._writer.stop(WAIT_TO_CLOSE)

    def _check_if_damaged(self, error: LedgerError) -> None:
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


def _restore_unattributed(stored: bytes | None, boot_id: str) -> UnattributedCpu:
    try:
        if stored and (saved := UnattributedCpu.load(stored)).boot_id == boot_id:
            return saved
    except ValueError as error:
        log.warning("unattributed CPU time starts again from 0: %s", error)
    return UnattributedCpu(boot_id)
