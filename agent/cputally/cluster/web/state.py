"""What every route needs of the running service."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from starlette.requests import Request

from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Forbidden
from cputally.cluster.store.database import Database, DatabaseDown, DatabaseFault, TookTooLong
from cputally.cluster.web.identity import Gate, Identity, Unidentified
from cputally.config.schema import Config
from cputally.util.errors import CputallyError, NotFound, UsageError

log = logging.getLogger(__name__)

QUERY_TIME_LIMIT = 120.0
AT_ONCE, AT_ONCE_FOR_A_USER = 8, 2
MAX_BODY_BYTES = 2 << 20
Result = TypeVar("Result")


class TooLarge(UsageError):
    def __init__(self) -> None:
        super().__init__(f"that is more than the limit of {MAX_BODY_BYTES >> 20} MiB")


STATUSES: dict[type[Exception], int] = {
    TooLarge: 413,
    UsageError: 400,
    Unidentified: 401,
    Forbidden: 403,
    NotFound: 404,
    TookTooLong: 504,
    DatabaseDown: 503,
    DatabaseFault: 500,
    CputallyError: 409,
}


def status_of(error: CputallyError) -> int:
    return next(status for kind, status in STATUSES.items() if isinstance(error, kind))


def message_of(error: CputallyError) -> str:
    """Return what a user is told. Where the database is, and what ails it, goes to the log."""
    if not isinstance(error, DatabaseFault):
        return str(error)
    log.error("%s", error)
    if isinstance(error, DatabaseDown):
        return "the service's database is down; try again soon"
    return "the service's database could not answer; its log says why"


class Turns:
    """Runs work in threads, so that one user's slow questions cannot keep the others waiting."""

    def __init__(self) -> None:
        self._everybody = CapacityLimiter(AT_ONCE)
        self._users: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, user: str, work: Callable[[], Result]) -> Result:
        async with self._users.setdefault(user, asyncio.Semaphore(AT_ONCE_FOR_A_USER)):
            return await to_thread.run_sync(work, limiter=self._everybody)


@dataclass
class ServerState:
    database: Database
    config: Config
    gate: Gate
    render_metrics: Callable[[str], tuple[str, bytes]]  # for an Accept header
    is_demo: bool = False  # every page says that its jobs are made up, and links work again
    turns: Turns = field(default_factory=Turns)

    def reports(self, identity: Identity) -> Reports:
        return Reports(self.database, self.config, self.gate.admit(identity), QUERY_TIME_LIMIT)


async def read_body(request: Request, most: int = MAX_BODY_BYTES) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise TooLarge
    return bytes(body)
