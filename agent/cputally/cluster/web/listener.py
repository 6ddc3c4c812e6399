"""Serves the application on a port, and on a local socket whose users the kernel names."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from cputally.config.cluster import Cluster
from cputally.config.fields import Address
from cputally.host.local_socket import service_socket
from cputally.host.socket_owner import uid_behind
from cputally.util.errors import CputallyError, UsageError

MAX_CONNECTIONS = 1000
LONGEST_CONNECTION = 900  # seconds, so that one that never sends a request does not stay for ever


class _Protocol(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(LONGEST_CONNECTION, self.shutdown)
        connection = transport.get_extra_info("socket")
        self.app_state = {"local_uid": uid_behind(connection)}  # each request's `state`
        if connection.family == socket.AF_UNIX:
            self.client = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The service handles them."""
        yield


class Listener:
    def __init__(self, config: Cluster) -> None:
        """Binds at once, so that a port in use is reported before any work is done."""
        host, port = config.listen
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._port = socket.create_server((host, port), family=family)
            self._port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            port = self._port.getsockname()[1]
            self._local = socket.create_server(service_socket(host, port), family=socket.AF_UNIX)
        except OSError as error:
            raise CputallyError(
                f"cannot listen on {config.listen}: {error.strerror}; choose another with --listen"
            ) from error
        self._config = config
        self._servers: list[_Server] = []
        shown = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        self.url = f"http{'s' * bool(config.tls_cert)}://{Address(shown, port)}"
        on_this_host = f"http://{Address(host, port).from_this_host()}"
        self.url_for_browsers = self.url if config.tls_cert else on_this_host

    def start(self, application: ASGIApp) -> "asyncio.Future[list[None]]":
        for cert, key in (self._config.tls_cert, self._config.tls_key), (None, None):
            settings = uvicorn.Config(
                application,
                http=_Protocol,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",  # clients must not be able to fill the log
                access_log=False,
                proxy_headers=False,
                server_header=False,
                limit_concurrency=MAX_CONNECTIONS,
                timeout_graceful_shutdown=2,
                ssl_certfile=cert,
                ssl_keyfile=key,
            )
            try:
                settings.load()
            except OSError as error:
                reason = error.strerror or error
                raise UsageError(f"cluster.tls_cert: {cert} with its key: {reason}") from error
            self._servers.append(_Server(settings))
        sockets = zip(self._servers, (self._port, self._local), strict=True)
        return asyncio.gather(*(server.serve([each]) for server, each in sockets))

    def stop(self) -> None:
        for server in self._servers:
            server.should_exit = True
