"""Asks an agent's HTTP API, over its local socket or at a URL."""

import http.client
import json
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from cputally.errors import CputallyError, UsageError
from cputally.host.local_socket import SOCKET_NAME, short_path
from cputally.model.job import JOB_LIST, Job
from cputally.model.profile import Trace
from cputally.model.records import MAX_PAGE, RecordFilter, RecordPage

TIMEOUT = 30.0

Answer = TypeVar("Answer")


class Unreachable(CputallyError):
    pass


class NotFound(CputallyError):
    pass


class LocalConnection(http.client.HTTPConnection):
    def __init__(self, state_dir: Path) -> None:
        super().__init__("localhost", timeout=TIMEOUT)
        self._state_dir = state_dir

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT)
        with short_path(self._state_dir) as path:
            self.sock.connect(path)


class AgentClient:
    def __init__(
        self, name: str, connect: Callable[[], http.client.HTTPConnection], prefix: str = ""
    ) -> None:
        self.name = name
        self._connect = connect
        self._prefix = prefix

    @classmethod
    def local(cls, state_dir: Path) -> "AgentClient":
        return cls(str(state_dir / SOCKET_NAME), lambda: LocalConnection(state_dir))

    @classmethod
    def at(cls, url: str) -> "AgentClient":
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = parts.hostname, parts.port
            if parts.scheme not in ("http", "https") or not host:
                raise ValueError
        except ValueError:
            raise UsageError(f"--agent: {url!r} is not a URL like http://node1:19306") from None
        kind = (
            http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        )
        prefix = parts.path.rstrip("/").removesuffix("/metrics")
        return cls(url, lambda: kind(host, port, timeout=TIMEOUT), prefix)

    def get(self, path: str, parse: Callable[[bytes], Answer], **query: object) -> Answer:
        target = f"{self._prefix}{path}?{urlencode(query)}".removesuffix("?")
        try:
            with closing(self._connect()) as connection:
                connection.request("GET", target)
                response = connection.getresponse()
                body = response.read()
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise Unreachable(
                f"no agent answers at {self.name}: {reason}. Start one with `cputally serve`, "
                "or name another with --agent URL"
            ) from error
        try:
            if response.status == 200:
                return parse(body)
            kind = NotFound if response.status == 404 else CputallyError
            raise kind(f"the agent at {self.name} says: {json.loads(body)['error']}")
        except (ValueError, KeyError, TypeError) as error:
            raise CputallyError(
                f"{self.name} does not answer as a cputally agent does (HTTP {response.status})"
            ) from error

    def jobs(self) -> list[Job]:
        return self.get("/api/v1/jobs", JOB_LIST.validate_json)

    def finished(self, wanted: RecordFilter) -> Iterator[Job]:
        query = wanted.model_dump(exclude_none=True) | {"limit": MAX_PAGE}
        while True:
            page = self.get("/api/v1/records", RecordPage.model_validate_json, **query)
            yield from page.records
            if not page.more:
                return
            query["after"] = page.next

    def runs_of(self, jobid: str) -> list[Job]:
        return list(self.finished(RecordFilter(jobid=jobid)))

    def trace(self, key: str) -> Trace | None:
        try:
            return self.get("/api/v1/profile", Trace.model_validate_json, key=key)
        except NotFound:
            return None
