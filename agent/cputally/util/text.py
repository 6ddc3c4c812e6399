"""Helpers for text, most of which keep what users wrote from acting as anything else."""

import os
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

Value = TypeVar("Value")
MOST_NAMED = 5

# Control characters, and those that change the direction of text.
_TERMINAL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_QUOTING = re.compile(r" {0,3}(?:> ?)++")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[mK]")


def as_printed(line: str) -> str:
    """A pasted line without mail's quoting or a terminal's colours, and with plain spaces."""
    if "\x1b" in line:
        line = _COLOUR.sub("", line, count=100_000)
    if quoting := _QUOTING.match(line):
        line = line[quoting.end() :]
    return line.rstrip("\n").replace("\xa0", " ").removeprefix("\ufeff")


def shown(value: Value | None, show: Callable[[Value], str]) -> str | None:
    return None if value is None else show(value)


def some_of(names: Sequence[str], most: int = MOST_NAMED, separator: str = ", ") -> str:
    rest = len(names) - most
    return separator.join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def decode(raw: bytes | str) -> str:
    """Valid Unicode from a file name, an argument or a variable, with bad bytes as `\\xff`."""
    return os.fsencode(raw).decode("utf-8", "backslashreplace")


def text_of_json(value: object) -> str:
    """Return a JSON value as text, with commas between a list's items.

    JSON can spell half a surrogate pair, which no output could encode, so that becomes `?`.
    """
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Escapes what a terminal or a log would act on: controls, line breaks, bidi overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def label_value(text: str) -> str:
    """Escapes what a terminal would act on. Tabs and newlines are harmless in a label."""
    return text if text.isprintable() else _TERMINAL_CODES.sub(lambda c: printable(c[0]), text)


def spreadsheet_cell(text: str) -> str:
    """Printable, and never a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def without_password(url: str) -> str:
    return re.sub(r"(?<=password=)[^&]*", "***", re.sub(r"(://[^:/@]*):.*@", r"\1:***@", url))
