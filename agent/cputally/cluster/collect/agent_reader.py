"""Asks one agent, with a limit on each reply's time and size."""

import asyncio
import json
import re
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from pydantic import BaseModel, Field
from pydantic_core import from_json

from cputally.cluster.collect.proven_connection import NodeFault, ProvenConnector, Trust
from cputally.model.agent_status import AgentStatus
from cputally.model.profile import POINT, Trace
from cputally.util.errors import reason_of
from cputally.util.units import format_size

TIMEOUT = 30.0
CONNECT_TIMEOUT = 5.0
MAX_REPLY_BYTES = 64 << 20
PAGE = 250
DEEPEST = 300  # levels of JSON. Python reads that many, and a record that has them is not valid
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)


class TooLarge(NodeFault):
    pass


class NoAnswer(NodeFault):
    pass


class TooSlow(NoAnswer):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes


class RawPage(BaseModel):
    """A RecordPage whose records are yet to be checked, so that a bad one costs only itself."""

    records: list[Any]
    next: str = Field(pattern=r"^[0-9A-Za-z]{0,64}-[0-9]{1,18}(-[0-9]{1,18})?$")
    more: bool
    reset: bool
    pruned: int = Field(default=0, ge=0, lt=1 << 60)


class AgentReader:
    """Asks one agent. Every failure is a NodeFault."""

    def __init__(self, url: str, trust: Trust) -> None:
        self._url = url
        self._connector = ProvenConnector(trust)
        # No compression: it costs the node CPU time, and a reply could unpack to any size.
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            headers={**trust.headers, "Accept-Encoding": "identity"},
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT, sock_connect=CONNECT_TIMEOUT),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def _get(self, path: str, *allowed: int, **query: str | int) -> Reply:
        try:
            reply = await self._exchange(path, query)
        except TimeoutError:
            raise TooSlow("it did not answer in time") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            is_there = isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientResponseError)
            raise (NodeFault if is_there else NoAnswer)(_reason(error)) from error
        if reply.status in (200, *allowed):
            return reply
        if reply.status == 401:
            raise NodeFault("it refuses the password; see cluster.agent_user")
        said = reply.body[:250].decode(errors="replace").strip()
        raise NodeFault(f"{path} gave HTTP {reply.status}: {said}")

    async def _exchange(self, path: str, query: Mapping[str, str | int]) -> Reply:
        body = bytearray()
        # No redirect is followed and no proxy is used, so the password goes nowhere else.
        async with self._session.get(self._url + path, params=query, allow_redirects=False) as got:
            async for chunk in got.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise TooLarge(f"{path} gave more than {format_size(MAX_REPLY_BYTES)}")
        reply = Reply(got.status, bytes(body))
        if reply.status in (200, 404):  # the others are not believed, only quoted
            self._connector.check_reply(reply.status, got.headers, reply.body)
        return reply

    async def status(self) -> AgentStatus:
        reply = await self._get("/api/v1/status", 404)
        if reply.status == 404:
            raise NodeFault(
                "its agent is too old, or it is no cputally agent; upgrade it, and its records "
                "are then read"
            )
        try:
            return AgentStatus.model_validate_json(reply.body)
        except ValueError as error:
            raise NodeFault("it does not answer as a cputally agent does") from error

    async def jobs(self) -> list[Any]:
        found = await _read_json((await self._get("/api/v1/jobs")).body)
        if not isinstance(found, list):
            raise NodeFault("its list of jobs is not a list")
        return found

    async def records(self, after: str) -> RawPage:
        reply = await self._get("/api/v1/records", after=after, limit=PAGE)
        try:
            return RawPage.model_validate(await _read_json(reply.body))
        except ValueError as error:
            raise NodeFault("its page of records is not valid") from error

    async def trace(self, key: str) -> Trace | None:
        """Return a run's profile, or None if it has none that can be used."""
        try:
            reply = await self._get("/api/v1/profile", 404, key=key)
            trace = Trace.model_validate_json(reply.body)
        except (TooLarge, ValueError):
            return None
        is_sound = abs(trace.started) < 1e11 and 0 <= trace.tick < 100
        is_cut = len(trace.points) % POINT.size or len(trace.figure_points) % POINT.size
        return trace if is_sound and not is_cut else None


async def _read_json(body: bytes) -> Any:
    try:
        return from_json(body)
    except ValueError:
        return await asyncio.to_thread(_read_damaged_json, body)


def _read_damaged_json(body: bytes) -> Any:
    """Read a reply so that no value in one record makes the others unreadable."""
    text = _without_the_deepest(body.decode(errors="surrogateescape"))
    try:
        return json.loads(text, parse_int=lambda n: int(n) if len(n) < 100 else float(n))
    except (ValueError, RecursionError) as error:
        raise NodeFault("its reply is not JSON") from error


def _without_the_deepest(text: str) -> str:
    """Empty every list and object that lies too deep."""
    kept, depth, resume_at = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == DEEPEST:
                kept.append(text[resume_at : token.end()])
        elif token[0] in "]}":
            if depth == DEEPEST:
                resume_at = token.start()
            depth -= 1
    return "".join([*kept, text[resume_at:]])


def _reason(error: BaseException) -> str:
    """Return the words of the innermost error, which says most."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}; see cluster.agent_ca"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return reason_of(error) or "it closed the connection"
