"""The agent's listening sockets."""

import logging
import socket
from contextlib import suppress

from cputally.config.fields import Address
from cputally.config.schema import Config, Exporter
from cputally.daemon.exporter.routes import Routes, is_costly
from cputally.daemon.exporter.source import Source
from cputally.daemon.runtime.lock import StateLock
from cputally.host.local_socket import SOCKET_NAME
from cputally.http.access_control import AccessControl
from cputally.http.server import Server, listen_locally, listen_on
from cputally.http.webconfig import WebConfig, load_web_config
from cputally.util.errors import CputallyError, reason_of

log = logging.getLogger(__name__)

SOCKET_MODES = {"all": 0o666, "owner": 0o600}


class Listeners:
    def __init__(self, source: Source, descriptors: int, lock: StateLock) -> None:
        settings = source.config.exporter
        self._descriptors = descriptors
        self._state_dir = source.config.state_dir
        self._settings = settings
        self._access = AccessControl(_read_web_config(settings))
        self._server = Server(Routes(source).answer, is_costly, self._access, 0, 0)
        self._listener = listen_on(settings.listen)
        self._lock = lock
        self._socket_path = self._state_dir / SOCKET_NAME
        self._local: socket.socket | None = None
        self._local_inode = 0
        self._local_problem = ""  # the last that was logged
        self._started = False
        self._apply_settings()

    @property
    def url(self) -> str:
        scheme = "https" if self._access.config.tls else "http"
        return f"{scheme}://{Address(*self._listener.getsockname()[:2])}"

    def start(self) -> None:
        self._server.serve(self._listener)
        self._started = True
        self.keep_local_socket()

    def keep_local_socket(self) -> None:
        """Makes the socket in state_dir, if it is not there. Call it every second or so."""
        if not self._started or self._has_local_socket():
            return
        if self._local:
            log.warning("%s was deleted or replaced; making it again", self._socket_path)
            self._server.stop_serving(self._local)
            self._local = None
        try:
            self._lock.acquire()
            self._local = listen_locally(
                self._state_dir, SOCKET_MODES[self._settings.socket_access]
            )
            self._server.serve(self._local)
            self._local_inode, self._local_problem = self._socket_path.lstat().st_ino, ""
        except (OSError, CputallyError) as error:
            if (problem := reason_of(error)) != self._local_problem:
                log.warning("no local socket in %s: %s", self._state_dir, problem)
                self._local_problem = problem

    def _has_local_socket(self) -> bool:
        with suppress(OSError):
            return bool(self._local) and self._socket_path.lstat().st_ino == self._local_inode
        return False

    def configure(self, config: Config, descriptors: int) -> None:
        """Raises CputallyError, and then nothing has changed."""
        old, new, old_url = self._settings, config.exporter, self.url
        web_config = _read_web_config(new)
        listener = self._listen_instead(new.listen) if new.listen != old.listen else None
        self._settings, self._access.config, self._descriptors = new, web_config, descriptors
        self._apply_settings()
        if listener:
            self._listener = listener
            self._server.serve(listener)
        if self.url != old_url:
            log.info("listening on %s/metrics", self.url)
        if self._local and new.socket_access != old.socket_access:
            with suppress(FileNotFoundError):
                self._socket_path.chmod(SOCKET_MODES[new.socket_access])
            self._server.drop_local_clients()

    def _listen_instead(self, address: Address) -> socket.socket:
        """The new listener, not yet served. If this raises, the old address is still served."""
        current = Address(*self._listener.getsockname()[:2])
        if address.port != current.port:
            listener = listen_on(address)
            self._server.stop_serving(self._listener)
            return listener
        # As from 127.0.0.1 to 0.0.0.0: the old listener is in the way of the new.
        self._server.stop_serving(self._listener)
        try:
            return listen_on(address)
        except CputallyError:
            self._listener = listen_on(self._settings.listen._replace(port=current.port))
            self._server.serve(self._listener)
            raise

    def _apply_settings(self) -> None:
        self._server.max_connections = min(self._settings.max_connections, self._descriptors)
        self._server.timeout = self._settings.request_timeout
        self._access.collectors = self._settings.collectors

    def stop(self) -> None:
        self._server.stop_serving(self._listener)
        if self._local:
            self._server.stop_serving(self._local)
        if self._has_local_socket():
            self._socket_path.unlink()


def _read_web_config(settings: Exporter) -> WebConfig:
    return load_web_config(settings.web_config) if settings.web_config else WebConfig()
