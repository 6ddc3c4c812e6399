"""Asks an agent's HTTP API, over its local socket or at a URL."""

import http.client
import json
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from cputally.host.local_socket import SOCKET_NAME, short_path
from cputally.model.job import JOB_LIST, Job
from cputally.model.profile import Trace
from cputally.model.records import MAX_PAGE, RecordFilter, RecordPage
from cputally.util.errors import CputallyError, UsageError
from cputally.web.credentials import Credentials

TIMEOUT = 30.0
NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # OpenSSL's words for it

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
        self,
        name: str,
        connect: Callable[[], http.client.HTTPConnection],
        prefix: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._connect = connect
        self._prefix = prefix
        self._headers = headers or {}

    @classmethod
    def local(cls, state_dir: Path) -> "AgentClient":
        return cls(str(state_dir / SOCKET_NAME), lambda: LocalConnection(state_dir))

    @classmethod
    def at(cls, url: str, access: Credentials | None = None) -> "AgentClient":
        access = access or Credentials()
        if "@" in url:
            raise UsageError(
                "--agent: others could see a password in the URL; use --agent-user and "
                "--agent-password-file"
            )
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = parts.hostname, parts.port
            if parts.scheme not in ("http", "https") or not host or not parts.path.isascii():
                raise ValueError
            host.encode("idna")
        except ValueError:
            raise UsageError(f"--agent: {url!r} is not a URL like http://node1:19306") from None
        kind: Callable[..., http.client.HTTPConnection] = http.client.HTTPConnection
        if parts.scheme == "https":
            kind = partial(http.client.HTTPSConnection, context=access.tls_context())
        elif access.ca or access.cert or access.key:
            raise UsageError(f"--agent: certificates need https://, and {url!r} is plain HTTP")
        prefix = parts.path.rstrip("/").removesuffix("/metrics")
        return cls(url, lambda: kind(host, port, timeout=TIMEOUT), prefix, access.headers())

    def get(self, path: str, parse: Callable[[bytes], Answer], **query: object) -> Answer:
        target = f"{self._prefix}{path}?{urlencode(query)}".removesuffix("?")
        try:
            with closing(self._connect()) as connection:
                connection.request("GET", target, headers=self._headers)
                response = connection.getresponse()
                body = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(self._explain(error)) from error
        if response.status == 401:
            raise CputallyError(
                f"the agent at {self.name} wants a user and a password that it knows; give them "
                "with --agent-user and --agent-password-file"
            )
        try:
            if response.status == 200:
                return parse(body)
            kind = NotFound if response.status == 404 else CputallyError
            raise kind(f"the agent at {self.name} says: {json.loads(body)['error']}")
        except (ValueError, KeyError, TypeError) as error:
            raise CputallyError(
                f"{self.name} does not answer as a cputally agent does (HTTP {response.status})"
            ) from error

    def _explain(self, error: Exception) -> str:
        reason = getattr(error, "strerror", None) or str(error)
        hung_up = isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError)
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the certificate of {self.name} is not trusted: {error.verify_message}. Give its "
                "CA with --agent-ca, and use a host name that the certificate has"
            )
        if isinstance(error, ssl.SSLError) and error.reason in NOT_TLS:
            return f"{self.name} does not speak TLS; use http://"
        if hung_up and self.name.lower().startswith("https://"):
            return (
                f"{self.name} broke off TLS: {getattr(error, 'reason', None) or reason}. If it "
                "wants a client certificate, give one that it allows with --agent-cert and "
                "--agent-key"
            )
        if isinstance(error, PermissionError) and self.name.endswith(SOCKET_NAME):
            return (
                f'{self.name} is closed to this user, as by exporter.socket_access = "owner". '
                "Run this as root, or name an agent with --agent URL"
            )
        return (
            f"no agent answers at {self.name}: {reason}. Start one with `cputally serve`, "
            "or name another with --agent URL"
        )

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
