"""What each parser gives, and the values that the formats share."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from cputally.model.attempt import Breach
from cputally.model.outcome import Outcome

MAX_TEXT = 256
_WHOLE = re.compile(r"-?\d{1,15}", re.ASCII)


@dataclass(slots=True)
class Clue:
    """What one piece of text says of one job. Clues are put together in `merge`."""

    jobid: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # by the names of Attempt, or merge's own
    breaches: list[Breach] = field(default_factory=list)
    # Tells this start of a requeued job from the others. A clue without one is about the last.
    run: object = None
    # Tells apart jobs with the same id: their cluster, or the row of an id that was cut short.
    scope: str = ""
    is_row: bool = False  # it is sacct's row of a job, or of a step that follows that

    def set(self, **fields: Any) -> "Clue":
        """Leaves out what is unknown."""
        known = self.fields
        for name, value in fields.items():
            if value is not None:
                known[name] = value
        return self


class BadLine(ValueError):
    """A line of a known format that cannot be read. The reader adds where it is."""


def deletion_in(text: str) -> Outcome:
    """PBS's scheduler deletes a running job only to preempt it."""
    return "preempted" if "Scheduler@" in text else "cancelled"


def whole_number(text: str | None) -> int | None:
    return int(text) if text and _WHOLE.fullmatch(text) else None


def text_value(text: str | None) -> str | None:
    return text[:MAX_TEXT] if text else None


def local_date(text: str | None, form: str = "") -> float | None:
    """Return epoch seconds, as they are or from a local date. With no `form`, that is ISO's."""
    if not text or (epoch := whole_number(text)) is not None:
        return epoch if text and epoch and 0 < epoch < 1 << 36 else None
    with suppress(ValueError, OverflowError):
        if form:
            return time.mktime(time.strptime(text, form))
        if len(text) in (len("2026-11-01T08:00"), len("2026-11-01T08:00:00")):
            return datetime.fromisoformat(text).timestamp()
    return None
