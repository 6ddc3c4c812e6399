"""Reading and writing small files safely."""

import os
import sys
import tempfile
from pathlib import Path

from cputally.util.errors import UsageError
from cputally.util.units import format_size


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    """A text file that a person supplied, with its line ends made `\\n`. `-` is standard input."""
    is_stdin = str(path) == "-"
    try:
        source = sys.stdin.fileno() if is_stdin else path
        with open(source, encoding="utf-8-sig", errors=errors, closefd=not is_stdin) as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from error
    if len(text) > limit:
        raise UsageError(f"{path}: larger than the limit of {format_size(limit)}")
    if "\0" in text:
        raise UsageError(f"{path}: holds NUL bytes, so it is UTF-16 or binary; save it as UTF-8")
    return text


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Readers see the old file or the whole new one."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
