"""Errors whose message is all that the user needs to see."""

import sys

PACKAGED_AT = "/usr/lib/cputally"


class CputallyError(Exception):
    exit_status = 1


class UsageError(CputallyError):
    """Bad usage, bad config or bad input."""

    exit_status = 2


class NotFound(CputallyError):
    pass


def reason_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error)


def missing_extra(feature: str, library: str, extra: str) -> CputallyError:
    cure = f"in cputally's source folder, run {sys.executable} -m pip install '.[{extra}]'"
    if sys.prefix == PACKAGED_AT:
        cure = f"install the package cputally-{extra}"
    return CputallyError(f"{feature} needs {library}: {cure}")
