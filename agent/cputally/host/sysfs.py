"""Reads the one-value files of sysfs."""

from pathlib import Path


def read_word(file: Path) -> str | None:
    """The first word, or None if the file is absent, empty or refuses."""
    try:
        return file.read_text("ascii").split()[0]
    except (OSError, ValueError, IndexError):
        return None


def read_number(file: Path, divisor: float = 1) -> float | None:
    word = read_word(file)
    return int(word) / divisor if word and word.isdecimal() else None
