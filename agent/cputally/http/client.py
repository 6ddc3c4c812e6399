"""The HTTP client that commands use, for agents, Prometheus and the cluster service.

It follows no redirect and uses no proxy, so a password or a token goes only to the server named,
and never in the clear.
"""

import errno
import http.client
import os
import re
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from cputally.host.local_socket import short_path
from cputally.host.socket_owner import Endpoint, uid_behind
from cputally.host.user_names import FIRST_PERSONAL_UID, user_name
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import format_size


class Unreachable(CputallyError):
    """No answer came. Its cause is the error that the connection met."""


class SecretInUrl(ValueError):
    pass


class InTheClear(CputallyError):
    pass


def has_hung_up(error: Exception) -> bool:
    """Tell whether the server ended the connection, which shows differently at each step."""
    return isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError) or (
        isinstance(error, OSError) and error.errno == errno.ENOTCONN
    )


def check_plain_connection(connection: socket.socket) -> None:
    """Raise InTheClear unless a password or a token is safe on this connection, with no TLS."""
    if not Endpoint.of(connection.getpeername()).address.is_loopback:
        raise InTheClear(
            "a password or a token would cross the network in the clear. Give the server a "
            "certificate, and use https://"
        )
    uid = uid_behind(connection)
    if uid is not None and uid >= FIRST_PERSONAL_UID and uid != os.geteuid():
        raise InTheClear(f"{user_name(uid)} holds that port, and would get the password or token")


class Url(NamedTuple):
    secure: bool
    host: str
    port: int | None
    path: str  # with no slash at its end

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Raises ValueError. The scheme may be left out."""
        parts = urlsplit(text if "://" in text else f"http://{text}")
        if "@" in parts.netloc:
            raise SecretInUrl
        host = parts.hostname or ""
        host.encode("idna")
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
            raise ValueError
        return cls(parts.scheme == "https", host, parts.port, parts.path.rstrip("/"))


class Reply(NamedTuple):
    status: int
    body: bytes
    location: str | None


@dataclass(frozen=True)
class HttpClient:
    name: str  # of the server, for messages
    server: Url | Path | str  # or the state_dir that holds an agent's socket, or an abstract one
    explain: Callable[[Exception], str]  # words a failed connection, with the flag that cures it
    timeout: float
    max_bytes: int
    tls: ssl.SSLContext | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # Gives further headers, which depend on the connection and on the request's target.
    prove: Callable[[socket.socket, str], Mapping[str, str]] = lambda connection, target: {}

    @property
    def is_local(self) -> bool:
        return not isinstance(self.server, Url)

    def get(self, path: str, query: Mapping[str, object]) -> Reply:
        return self.request("GET", path, urlencode(query))

    def request(self, method: str, path: str, query: str, content: bytes | None = None) -> Reply:
        prefix = self.server.path if isinstance(self.server, Url) else ""
        target = f"{quote(prefix, '/%', errors='replace')}{path}?{query}".removesuffix("?")
        try:
            with closing(self._connection()) as connection:
                connection.connect()
                self._guard_secret(connection.sock)
                headers = {**self.headers, **self.prove(connection.sock, target)}
                # The local socket may refuse, with its reason, before the request is sent.
                with suppress(BrokenPipeError) if self.is_local else nullcontext():
                    connection.request(method, target, content, headers)
                response = connection.getresponse()
                body = response.read(self.max_bytes + 1)
                if len(body) > self.max_bytes:
                    raise CputallyError(f"{self.name} sent more than {format_size(self.max_bytes)}")
                if response.length:
                    raise http.client.IncompleteRead(body, response.length)
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(self.explain(error)) from error
        return Reply(response.status, body, response.getheader("Location"))

    def _guard_secret(self, connection: socket.socket) -> None:
        has_secret = self.headers.get("Authorization", "").startswith(("Basic ", "Bearer "))
        if has_secret and isinstance(self.server, Url) and not self.server.secure:
            try:
                check_plain_connection(connection)
            except InTheClear as error:
                raise UsageError(f"{self.name}: {error}") from None

    def _connection(self) -> http.client.HTTPConnection:
        if not isinstance(self.server, Url):
            return _LocalConnection(self.server, self.timeout)
        host, port = self.server.host, self.server.port
        if self.server.secure:
            return http.client.HTTPSConnection(host, port, timeout=self.timeout, context=self.tls)
        return http.client.HTTPConnection(host, port, timeout=self.timeout)


class _LocalConnection(http.client.HTTPConnection):
    def __init__(self, place: Path | str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._place = place

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        place = self._place
        with short_path(place) if isinstance(place, Path) else nullcontext(place) as path:
            self.sock.connect(path)
