"""Asks one agent, of any release, with a limit on each reply's time and size."""

import json
import ssl
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel, Field

from cputally.model.agent_status import AgentStatus
from cputally.model.profile import POINT, Trace
from cputally.util.errors import CputallyError, reason_of
from cputally.util.units import format_size

TIMEOUT = 30.0
CONNECT_TIMEOUT = 5.0
MAX_REPLY_BYTES = 64 << 20
PAGE = 250
_STATUS_SERIES = (
    "cputally_agent_info",
    "cputally_jobs_untracked",
    "cputally_ledger_",
    "cputally_unattributed_",
    "process_start_time_seconds",
)


class NodeFault(CputallyError):
    """Its message does not name the node."""


class TooLarge(NodeFault):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes
    date: str


class RawPage(BaseModel):
    """A RecordPage whose records are yet to be checked, so that a bad one costs only itself."""

    records: list[Any]
    next: str = Field(pattern=r"^[0-9A-Za-z]{0,64}-[0-9]{1,18}(-[0-9]{1,18})?$")
    more: bool
    reset: bool
    pruned: int | None = Field(default=None, ge=0, lt=1 << 60)


class AgentReader:
    """Every failure is a NodeFault."""

    def __init__(self, url: str, tls: ssl.SSLContext, headers: Mapping[str, str]) -> None:
        self._url = url
        # No compression: it costs the node CPU time, and a reply could unpack to any size.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={**headers, "Accept-Encoding": "identity"},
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
            raise NodeFault("it did not answer in time") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise NodeFault(_reason(error)) from error
        if reply.status in (200, *allowed):
            return reply
        if reply.status in (401, 403):
            raise NodeFault("it refuses the password; see cluster.agent_user")
        said = reply.body[:200].decode(errors="replace").strip()
        raise NodeFault(f"{path} gave HTTP {reply.status}: {said}")

    async def _exchange(self, path: str, query: Mapping[str, str | int]) -> Reply:
        body = bytearray()
        # No redirect is followed and no proxy is used, so the password goes nowhere else.
        async with self._session.get(self._url + path, params=query, allow_redirects=False) as got:
            async for chunk in got.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise TooLarge(f"{path} gave more than {format_size(MAX_REPLY_BYTES)}")
        return Reply(got.status, bytes(body), got.headers.get("Date", ""))

    async def status(self) -> AgentStatus:
        reply = await self._get("/api/v1/status", 404)
        try:
            if reply.status == 200:
                return AgentStatus.model_validate_json(reply.body)
            ready = await self._get("/-/ready", 503)
            return _status_in_metrics(await self._get("/metrics"), ready.status == 200)
        except (ValueError, KeyError, OverflowError) as error:
            raise NodeFault("it does not answer as a cputally agent does") from error

    async def jobs(self) -> list[Any]:
        found = _json((await self._get("/api/v1/jobs")).body)
        if not isinstance(found, list):
            raise NodeFault("its list of jobs is not a list")
        return found

    async def records(self, after: str) -> RawPage:
        reply = await self._get("/api/v1/records", after=after, limit=PAGE)
        try:
            return RawPage.model_validate(_json(reply.body))
        except ValueError as error:
            raise NodeFault("its page of records is not valid") from error

    async def trace(self, key: str) -> Trace | None:
        """A profile that cannot be used must not hold up its record."""
        try:
            reply = await self._get("/api/v1/profile", 404, key=key)
            trace = Trace.model_validate_json(reply.body)
        except (TooLarge, ValueError):
            return None
        is_sound = abs(trace.started) < 1e11 and 0 <= trace.tick < 100
        is_cut = len(trace.points) % POINT.size or len(trace.figure_points) % POINT.size
        return trace if is_sound and not is_cut else None


def _json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise NodeFault("its reply is not JSON") from error


def _reason(error: BaseException) -> str:
    """The innermost error says most."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}; see cluster.agent_ca"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return reason_of(error) or "it closed the connection"


def _status_in_metrics(reply: Reply, is_ready: bool) -> AgentStatus:
    """The first release has no route for its status."""
    lines = [line for line in reply.body.decode().split("\n") if line.startswith(_STATUS_SERIES)]
    values: dict[str, float] = {}
    labels: dict[str, str] = {}
    for family in text_string_to_metric_families("\n".join([*lines, ""])):
        for sample in family.samples:
            values[sample.name] = values.get(sample.name, 0) + sample.value
            labels |= sample.labels
    return AgentStatus(
        now=parsedate_to_datetime(reply.date).timestamp(),
        version=labels["version"],
        started=values.get("process_start_time_seconds"),
        ready=is_ready,
        ledger_up=bool(values.get("cputally_ledger_up")),
        untracked=int(values["cputally_jobs_untracked"]),
        dropped_records=int(values.get("cputally_ledger_dropped_records_total", 0)),
        unattributed=values.get("cputally_unattributed_cpu_seconds_total", 0),
    )
