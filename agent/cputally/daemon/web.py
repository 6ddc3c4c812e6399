"""The agent's listening sockets."""

import logging
import socket

from cputally.config.fields import Address
from cputally.config.schema import Config
from cputally.exporter.routes import Routes
from cputally.exporter.server import Server, listen_locally, listen_on
from cputally.exporter.source import Source
from cputally.host.local_socket import SOCKET_NAME

log = logging.getLogger(__name__)


class Web:
    def __init__(self, source: Source, descriptors: int) -> None:
        settings = source.config.exporter
        self._descriptors = descriptors
        self._state_dir = source.config.state_dir
        self._server = Server(Routes(source), 0, 0)
        self._wanted = settings.listen
        self._listener = listen_on(settings.listen)
        self._local: socket.socket | None = None
        self.configure(source.config)

    @property
    def url(self) -> str:
        return f"http://{Address(*self._listener.getsockname()[:2])}"

    def start(self, locally: bool) -> None:
        self._server.serve(self._listener)
        if not locally:
            return
        try:
            self._local = listen_locally(self._state_dir)
            self._server.serve(self._local)
        except OSError as error:
            log.warning("no local socket in %s: %s", self._state_dir, error.strerror)

    def configure(self, config: Config) -> None:
        """Raises CputallyError, and then nothing has changed."""
        settings = config.exporter
        if settings.listen != self._wanted:
            old, self._listener = self._listener, listen_on(settings.listen)
            self._wanted = settings.listen
            self._server.serve(self._listener)
            self._server.stop_serving(old)
            log.info("listening on %s/metrics", self.url)
        self._server.max_connections = min(settings.max_connections, self._descriptors)
        self._server.timeout = settings.request_timeout

    def stop(self) -> None:
        self._server.stop_serving(self._listener)
        if self._local:
            self._server.stop_serving(self._local)
            (self._state_dir / SOCKET_NAME).unlink(missing_ok=True)
