"""Keeps users' text as text."""

import os

MAX_LENGTH = 256


def decode(raw: bytes | str) -> str:
    """Valid Unicode from a file name, an argument or a variable, with bad bytes as `\\xff`."""
    return os.fsencode(raw).decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """Escapes what a terminal or a log would act on: controls, line breaks, bidi overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_cell(text: str) -> str:
    """Printable, and never a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
