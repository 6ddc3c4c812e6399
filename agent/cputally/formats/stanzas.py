"""The text that pbsnodes and `qstat -f` print: a heading, then `key = value` lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_ATTRIBUTE = re.compile(r"\s*([A-Za-z_][\w.-]*)\s+=(?:\s+|$)")


class Stanza(NamedTuple):
    heading: str
    line: int
    values: dict[str, str]


def read_stanzas(text: str) -> Iterator[Stanza]:
    """A long value may wrap anywhere. Stray lines between stanzas, like a prompt, are skipped."""
    heading, began = "", 0
    pieces: dict[str, list[str]] = {}
    key = ""
    wrapped: list[str] = []  # lines that go on from the last value, unless the last is a heading
    after_blank = True
    candidate: tuple[str, int, bool] | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if not line or line.isspace():
            after_blank = True
        elif not (match := _ATTRIBUTE.match(line)):
            candidate = line.strip(), number, after_blank
            if not after_blank:
                wrapped.append(line.lstrip())
        else:
            if candidate and (candidate[2] or match[1] in pieces):
                if heading:
                    pieces[key] += wrapped if candidate[2] else wrapped[:-1]
                    yield _stanza(heading, began, pieces)
                heading, began, pieces = candidate[0], candidate[1], {}
            elif not heading:
                raise ValueError(f"line {number}: {match[1]} comes before any name")
            elif wrapped:
                pieces[key] += wrapped
            key = match[1]
            pieces[key] = [line[match.end() :]]
            wrapped, after_blank, candidate = [], False, None
    if heading:
        pieces[key] += wrapped
        yield _stanza(heading, began, pieces)


def _stanza(heading: str, line: int, pieces: dict[str, list[str]]) -> Stanza:
    return Stanza(heading, line, {key: "".join(parts).strip() for key, parts in pieces.items()})
