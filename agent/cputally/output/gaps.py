"""The period that a report of the cluster covers, and what it lacks, in words."""

from collections.abc import Iterator, Sequence

from cputally.model.table import Json
from cputally.model.units import ISO_DATE
from cputally.util.text import printable

MOST_GAPS_SHOWN = 20
COMPLETE = "Complete: every source has been read, and nothing is known to be missing."


def span_in_words(part: Json) -> str:
    """Return the dates of anything with `since` and `until`, or nothing if both are open."""
    words = ("since" if not part["until"] else "from", part["since"]), ("until", part["until"])
    return " ".join(f"{word} {ISO_DATE.show(moment)}" for word, moment in words if moment)


def period_in_words(report: Json) -> str:
    return f"{span_in_words(report) or 'of all time'} ({report['time_zone']})"


def gap_lines(gaps: Sequence[Json]) -> Iterator[str]:
    for gap in gaps[:MOST_GAPS_SHOWN]:
        host, span = f"{gap['host']}: " if gap["host"] else "", span_in_words(gap)
        yield printable(f"{host}{gap['text']} ({span})" if span else f"{host}{gap['text']}")
    if (rest := len(gaps) - MOST_GAPS_SHOWN) > 0:
        yield f"and {rest} more, which --format json lists"


def completeness_in_words(gaps: Sequence[Json]) -> str:
    return "\n  - ".join(["Incomplete:", *gap_lines(gaps)]) if gaps else COMPLETE
