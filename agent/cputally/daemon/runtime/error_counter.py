"""Faults that the agent lives with: each is counted, and logged now and then."""

import logging
import time

log = logging.getLogger(__name__)

KINDS = (
    "read",
    "watch",
    "overflow",
    "job_limit",
    "registration",
    "enforcement",
    "verdict_command",
    "ledger",
    "reload",
)
QUIET_FOR = 300.0
MESSAGES_PER_PERIOD = 10


class ErrorCounter:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(KINDS, 0)
        self._logged: dict[str, tuple[float, set[str]]] = {}

    def report(self, kind: str, message: str) -> None:
        self.counts[kind] += 1
        now = time.monotonic()
        if kind not in self._logged or now - self._logged[kind][0] > QUIET_FOR:
            self._logged[kind] = now, set()
        said = self._logged[kind][1]
        if message not in said and len(said) < MESSAGES_PER_PERIOD:
            said.add(message)
            log.warning("%s", message)
