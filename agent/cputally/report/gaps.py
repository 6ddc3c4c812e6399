"""The period that a report of the cluster covers, and what it lacks, in words."""

from collections.abc import Iterator
from typing import Any

from cputally.report import output
from cputally.util.text import printable

Json = dict[str, Any]
MOST_GAPS_SHOWN = 20


def short_time(iso: str) -> str:
    return iso[:19].replace("T", " ").removesuffix(" 00:00:00")


def span_in_words(part: Json) -> str:
    """Of anything with `since` and `until`. It is empty if both are open."""
    words = ("since" if not part["until"] else "from", part["since"]), ("until", part["until"])
    return " ".join(f"{word} {short_time(moment)}" for word, moment in words if moment)


def period_in_words(report: Json) -> str:
    return f"{span_in_words(report) or 'of all time'} ({report['time_zone']})"


def gap_lines(report: Json) -> Iterator[str]:
    for gap in report["gaps"][:MOST_GAPS_SHOWN]:
        host, span = f"{gap['host']}: " if gap["host"] else "", span_in_words(gap)
        yield printable(f"{host}{gap['text']}" + f" ({span})" * bool(span))
    if (rest := len(report["gaps"]) - MOST_GAPS_SHOWN) > 0:
        yield f"and {rest} more, which --format json lists"


def write_gaps(report: Json, form: str) -> None:
    """In CSV they go to stderr, since they are no rows."""
    if form == "csv":
        for line in gap_lines(report):
            output.note(f"incomplete: {line}")
    elif report["complete"]:
        print("\nComplete: every node has been read, and nothing is known to be missing.")
    else:
        print("\nIncomplete:", *gap_lines(report), sep="\n  - ")
