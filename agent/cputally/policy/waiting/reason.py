"""What one of a scheduler's reasons means."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

Clears = Literal["by_itself", "by_you", "by_admin"]


class Reason(NamedTuple):
    clears: Clears | None  # None: it depends on what the text does not say
    meaning: str
    cure: str = ""  # ID stands for the job's id


def look_up(table: Mapping[str, Reason], text: str) -> Reason | None:
    """Return the first entry whose pattern is found in the text, with its groups filled in."""
    for pattern, reason in table.items():
        if found := re.search(pattern, text, re.IGNORECASE):
            return reason._replace(meaning=reason.meaning.format(*found.groups("")))
    return None
