"""Counts the faults that the agent survives, and logs each at a limited rate. For any thread."""

import logging
import threading
import time

log = logging.getLogger(__name__)

KINDS = (
    "read",
    "watch",
    "overflow",
    "job_limit",
    "registration",
    "prolog",
    "epilog",
    "enforcement",
    "verdict_command",
    "ledger",
    "reload",
    "internal",
)
QUIET_FOR = 300.0
MESSAGES_PER_PERIOD = 10


class ErrorCounter:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(KINDS, 0)
        self._logged: dict[str, tuple[float, set[str]]] = {}
        self._lock = threading.Lock()

    def report(self, kind: str, message: str) -> None:
        if self._count(kind, message):
            log.warning("%s", message)

    def report_bug(self, place: str, error: BaseException) -> None:
        """An exception that nothing was written to expect."""
        if self._count("internal", f"{place}: {type(error).__name__}"):
            log.error("internal error in %s; please report it", place, exc_info=error)

    def _count(self, kind: str, message: str) -> bool:
        """Returns whether the message should be logged."""
        now = time.monotonic()
        with self._lock:
            self.counts[kind] += 1
            if kind not in self._logged or now - self._logged[kind][0] > QUIET_FOR:
                self._logged[kind] = now, set()
            _, said = self._logged[kind]
            if message in said or len(said) >= MESSAGES_PER_PERIOD:
                return False
            said.add(message)
            return True
