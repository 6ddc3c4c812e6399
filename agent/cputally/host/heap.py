"""Keeps the C heap from holding on to what scrapes have freed."""

from cputally._linux import lib

LARGE = 1 << 20


def tune() -> None:
    # By default each thread has a heap of its own, and each keeps what one scrape left in it.
    lib.mallopt(lib.M_ARENA_MAX, 1)
    # Left alone, both of these grow with the largest block that was ever freed.
    lib.mallopt(lib.M_MMAP_THRESHOLD, LARGE)
    lib.mallopt(lib.M_TRIM_THRESHOLD, 2 * LARGE)


def trim_after(body: bytes) -> None:
    """Returns free heap to the system, which glibc does not while a block above it is in use."""
    if len(body) > LARGE:
        lib.malloc_trim(0)
