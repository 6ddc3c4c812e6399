"""Turns what an agent says into runs, a new state of its node, and gaps."""

import json
import logging
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from cputally.cluster.accounting.calendar import DAY, MINUTE, SECOND, Calendar, microseconds
from cputally.cluster.accounting.coverage import Gap, Node, Reason
from cputally.cluster.accounting.record import Record, digest_of, storable
from cputally.cluster.collect.agent_reader import RawPage
from cputally.model.agent_status import AgentStatus
from cputally.model.run import Run
from cputally.util.units import format_span

log = logging.getLogger(__name__)

CLOCK_TOLERANCE = 5 * MINUTE
RESTART_TOLERANCE = 2 * SECOND
LONG_AGO = 30 * DAY
MAX_RECORD_BYTES = 256 << 10


def offset_of(status: AgentStatus, now: int) -> int:
    """Return how far the node's date is ahead, or 0 if it is right."""
    offset = microseconds(status.now) - now
    return offset if abs(offset) > CLOCK_TOLERANCE else 0


def mark_of(record: Any) -> str:
    known = record if isinstance(record, dict) else {}
    return ascii((known.get("key"), known.get("end")))[:1000]


def _may_not_read_back(data: bytes) -> bool:
    """NaN is written as null, and pydantic writes deeper nesting than the 200 levels it reads."""
    return b"null" in data or data.count(b"[") + data.count(b"{") > 100


@dataclass
class Observer:
    """One poll of one node. `node` and `gaps` are what is to be stored with the next page."""

    node: Node
    status: AgentStatus
    now: int
    calendar: Calendar
    gaps: list[Gap] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._offset = offset_of(self.status, self.now)
        self._is_first_page = True
        self._is_rereading = False

    def _gap(self, reason: Reason, since: int | None, amount: int = 0, detail: str = "") -> None:
        """Add a gap that goes on from poll to poll. Those of one day are merged."""
        bucket = self.calendar.day_of(self.now)
        self.gaps.append(Gap(self.node.id, reason, bucket, since, self.now, amount, detail or None))

    def _date(self, seconds: float | None) -> int | None:
        return None if seconds is None else min(microseconds(seconds) - self._offset, self.now)

    def _note_status(self, is_new_ledger: bool) -> None:
        node, status = self.node, self.status
        started, before = self._date(status.started), node.contacted
        since = before or self._date(status.booted) or started or self.now
        # A step of the node's date moves `started` too, but not to after the last contact.
        has_restarted = bool(
            started
            and node.started
            and before
            and abs(started - node.started) > 100_000
            and started > before - RESTART_TOLERANCE
        )
        if has_restarted and started:
            self.gaps.append(Gap(node.id, "agent_down", started, before, max(started, since + 1)))
        counted = microseconds(status.unattributed)
        is_new_boot = node.boot_id not in (None, status.boot_id)
        is_reset = is_new_ledger or is_new_boot or (has_restarted and counted < node.unattributed)
        if (more := counted - (0 if is_reset else node.unattributed)) > 0:
            self._gap("unattributed", since, more)
        if (more := status.dropped_records - (0 if has_restarted else node.dropped_records)) > 0:
            self._gap("dropped", since, more)
        if status.untracked:
            self._gap("untracked", since)
        if self._offset:
            way = "ahead" if self._offset > 0 else "behind"
            span = format_span(abs(self._offset) / SECOND)
            self._gap("wrong_date", since, detail=f"its date is {span} {way}")
        self.node = node._replace(
            host=storable(status.host[:170]),
            version=storable(status.version),
            contacted=self.now,
            boot_id=storable(status.boot_id),
            started=started,
            unattributed=counted,
            dropped_records=status.dropped_records,
        )

    def _overlap(self) -> int:
        """A poll's first page starts one record early, to see that the ledger is the same one."""
        return int(self._is_first_page and self.node.last_record is not None)

    def cursor(self) -> str:
        node = self.node
        if node.ledger is None or (self._is_rereading and not node.sequence):
            return ""
        cursor = f"{node.ledger}-{node.sequence - self._overlap()}"
        return f"{cursor}-{node.amendment}" if node.amendment else cursor

    def take_page(self, page: RawPage) -> list[Any]:
        """Moves the cursor, and returns the records that are new.

        Sets `page.more` if the ledger was replaced or restored, and must be read from its start.
        """
        ledger, *numbers = page.next.split("-")
        sequence, amendment = int(numbers[0]), int(numbers[1]) if numbers[1:] else 0
        node, records, overlap = self.node, page.records, 0 if page.reset else self._overlap()
        is_new_ledger = node.ledger not in (None, ledger)
        if self._is_first_page:
            self._note_status(is_new_ledger)
        pruned = page.pruned
        self._is_first_page = False
        is_restored = page.reset and not is_new_ledger
        if overlap and sequence < node.sequence:
            is_restored = not page.more  # or else amended records have filled the page
        elif overlap:
            others = [record for record in records if mark_of(record) != node.last_record]
            if len(others) == len(records):
                is_restored, pruned = not pruned, pruned - 1
            if amendment == node.amendment:  # or else that very record may have been amended
                records = others
        if is_restored or is_new_ledger:
            reason: Reason = "restored" if is_restored else "wiped"
            self.gaps.append(Gap(node.id, reason, self.now, node.read_until, self.now))
            self._is_rereading = is_restored
            self.node = self.node._replace(sequence=0, amendment=0, last_record=None)
            if not page.reset:
                page.more = True
                return []
        if pruned > 0 and not self._is_rereading:
            until = min(self._first_end(records), self.now)
            since = node.read_until and min(node.read_until, until - 1)
            self.gaps.append(Gap(node.id, "pruned", self.now + sequence, since, until, pruned))
        node = self.node._replace(ledger=ledger, amendment=amendment)
        if sequence > node.sequence:
            last = mark_of(page.records[-1]) if page.records else None
            node = node._replace(sequence=sequence, last_record=last)
        self.node = node
        return records

    def _first_end(self, records: list[Any]) -> int:
        """Return when the oldest new record ended. Amended ones, which are older, are skipped."""
        ends = (each.get("end") for each in records if isinstance(each, dict))
        dated = (end for end in ends if isinstance(end, int | float) and 0 < end < 1e11)
        after = (microseconds(end) - self._offset for end in dated)
        return next((end for end in after if end > (self.node.read_until or 0)), self.now)

    def arrival(self, raw: Any) -> Record | None:
        """Return a record as it is to be stored. One that is not valid is kept in a gap."""
        try:
            record = Record.of_run(Run.model_validate(raw), self.node.cluster, self.node.id)
            if len(record.data) > MAX_RECORD_BYTES:
                raise ValueError(f"it is larger than {MAX_RECORD_BYTES} bytes")
            if _may_not_read_back(record.data):
                Run.model_validate_json(record.data)
        except (ValueError, OverflowError, PydanticSerializationError) as error:
            if isinstance(error, ValidationError):
                problem = error.errors()[0]
                why = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            else:
                why = str(error)
            kept, key = json.dumps(raw).encode()[:MAX_RECORD_BYTES], mark_of(raw)
            since, detail = self.node.read_until, f"{key[:200]}: {why[:200]!a}"
            log.warning("%s: a record is not valid: %s", self.node.url, detail)
            bucket = digest_of(key.encode())
            self.gaps.append(
                Gap(self.node.id, "bad_record", bucket, since, self.now, 0, detail, kept)
            )
            return None
        return record.shifted_by(self._shift(record))

    def _shift(self, record: Record) -> int:
        """Return what to add to a run's dates, if its node's date was wrong when it began."""
        start, end = record.span
        latest = self.now + CLOCK_TOLERANCE
        fitting = [shift for shift in (0, -self._offset) if end + shift <= latest]
        shift = max(fitting, default=self.now - end)
        if record.content.state != "finished" and self.now - (end + shift) > DAY:
            shift = self.now - end
        read_until = self.node.read_until
        if shift not in (0, -self._offset):
            why = "it dated jobs wrongly, and they were moved to when they were read"
            self._gap("wrong_date", min(start + shift, self.now), detail=why)
        elif read_until and end + shift < read_until - LONG_AGO and not self._is_rereading:
            why = f"a new record is dated {self.calendar.show(end + shift)}, and counts there"
            self._gap("wrong_date", read_until, detail=why)
        return shift
