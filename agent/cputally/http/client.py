"""The HTTP client that commands use, for agents, Prometheus and the cluster service.

It follows no redirect and uses no proxy, so a password or a token goes only to the server named.
"""

import http.client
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
from cputally.util.errors import CputallyError
from cputally.util.units import format_size


class Unreachable(CputallyError):
    """No answer came. Its cause is the error that the connection met."""


class SecretInUrl(ValueError):
    pass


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
                # The local socket may refuse, with its reason, before the request is sent.
                with suppress(BrokenPipeError) if self.is_local else nullcontext():
                    connection.request(method, target, content, self.headers)
                response = connection.getresponse()
                body = response.read(self.max_bytes + 1)
                if len(body) > self.max_bytes:
                    raise CputallyError(f"{self.name} sent more than {format_size(self.max_bytes)}")
                if response.length:
                    raise http.client.IncompleteRead(body, response.length)
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(self.explain(error)) from error
        return Reply(response.status, body, response.getheader("Location"))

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
