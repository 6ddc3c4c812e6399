"""Tells how far a long piece of work has come."""

import time
from collections.abc import Callable

EVERY = 5.0  # seconds


def progress_teller(say: Callable[[str], None], work: str) -> Callable[[int, int], None]:
    """Return a function that takes how much is done, of how much, and now and then says so."""
    due = time.monotonic() + EVERY

    def tell(done: int, whole: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + EVERY
            say(f"{work}: {done:,} of {whole:,}" if whole else f"{work}: {done:,}")

    return tell
