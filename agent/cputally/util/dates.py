"""Moments as people write them."""

import re
from datetime import UTC, datetime, tzinfo

from cputally.util.units import parse_duration


def parse_moment(text: str, now: float, zone: tzinfo | None = None) -> datetime:
    """A month, a date, a time, an age or epoch seconds. With no zone, it is the local one."""
    try:
        is_month = re.fullmatch(r"\d{4}-\d\d", text)
        moment = datetime.fromisoformat(f"{text}-01" if is_month else text)
        return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    except ValueError:
        if text[-1:] in ("s", "m", "h", "d"):
            return datetime.fromtimestamp(now - parse_duration(text), UTC)
        if text.removeprefix("@").replace(".", "", 1).isdecimal():
            return datetime.fromtimestamp(min(float(text.removeprefix("@")), 1e11), UTC)
    raise ValueError(
        f"{text[:80]!r} is not a time; write 2026-03, 2026-03-01, 2026-03-01T08:00, or an age: 7d"
    )
