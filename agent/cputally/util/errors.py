"""Errors whose message is all that the user needs to see."""


class CputallyError(Exception):
    exit_status = 1


class UsageError(CputallyError):
    """Bad usage, bad config or bad input."""

    exit_status = 2
