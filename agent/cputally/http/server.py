"""Serves HTTP with the standard library's socketserver: one thread for each connection.

What is written here is what socketserver lacks, and what the tests of slow clients need: a deadline
for a whole request, a limit on connections that evicts the longest idle, and a TLS handshake that
is off the accepting thread. HTTP itself is http.server's, in handler.
"""

import logging
import os
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from cputally.config.fields import Address
from cputally.host.local_socket import SOCKET_NAME, short_path
from cputally.http.access_control import AccessControl, Peer
from cputally.http.handler import Handler, ask_for_https, refuse_as_too_many
from cputally.http.local_users import LocalUser, LocalUsers, peer_uid
from cputally.http.messages import Application, Request, Response, error_response
from cputally.util.errors import CputallyError

log = logging.getLogger(__name__)

BACKLOG = 1024
COSTLY_ANSWERS_AT_ONCE = 2


def listen_on(address: Address) -> socket.socket:
    everywhere = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if everywhere or ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(
            address, family=family, backlog=BACKLOG, dualstack_ipv6=everywhere
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CputallyError(
            f"cannot listen on {address}: {reason}; choose another address with --listen or "
            "exporter.listen"
        ) from error


def listen_locally(state_dir: Path, mode: int) -> socket.socket:
    """The socket through which this host's commands find the agent. Hold the state lock."""
    (state_dir / SOCKET_NAME).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, short_path(state_dir) as path:
        listener.bind(path)
        os.chmod(path, mode)
        listener.listen(BACKLOG)
        return listener.dup()


@dataclass(slots=True, eq=False)
class Connection:
    client: socket.socket
    peer: Peer
    idle_since: float | None  # None while the agent, and not the client, is at work
    user: LocalUser | None = None  # if an ordinary user is on the local socket

    def set_busy(self, busy: bool) -> None:
        self.idle_since = None if busy else time.monotonic()


class Server:
    def __init__(
        self,
        answer: Application,
        is_costly: Callable[[Request], bool],
        access: AccessControl,
        max_connections: int,
        timeout: float,
    ) -> None:
        self.max_connections = max_connections
        self.timeout = timeout
        self._answer = answer
        self._is_costly = is_costly
        self._turns_on_the_port = threading.Semaphore(COSTLY_ANSWERS_AT_ONCE)
        self._access = access
        self._lock = threading.Lock()
        self._connections: set[Connection] = set()
        self._local_users = LocalUsers()
        self._acceptors: dict[socket.socket, _Acceptor] = {}

    def serve(self, listener: socket.socket) -> None:
        """Until `stop_serving` is called on the listener."""
        acceptor = self._acceptors[listener] = _Acceptor(self, listener)
        threading.Thread(target=acceptor.run, name="http", daemon=True).start()

    def stop_serving(self, listener: socket.socket) -> None:
        if acceptor := self._acceptors.pop(listener, None):
            acceptor.stopped = True
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)  # wakes the acceptor, and frees the port at once

    def drop_local_clients(self) -> None:
        with self._lock:
            for connection in list(self._connections):
                if connection.client.family == socket.AF_UNIX:
                    self._drop(connection)

    def admit(self, client: socket.socket, host: str | None) -> Connection:
        """Raises ConnectionError if there is no room, or the client has gone already."""
        user, uid = None, peer_uid(client)
        is_owner = uid in (0, os.geteuid())
        if uid is not None and not is_owner:
            with self._lock:
                user = self._local_users.admit(uid, self.max_connections)
            if not user:
                refuse_as_too_many(client)
                raise ConnectionRefusedError
        is_full = len(self._connections) >= self.max_connections and not self.drop_idlest()
        if is_full and not is_owner:
            with self._lock:
                if user:
                    self._local_users.release(user)
            client.close()
            raise ConnectionRefusedError
        peer = self._access.peer(host)
        if peer.tls:
            try:
                client = peer.tls.context.wrap_socket(
                    client, server_side=True, do_handshake_on_connect=False
                )
            except OSError as error:
                client.close()
                raise ConnectionAbortedError from error
        connection = Connection(client, peer, time.monotonic(), user)
        with self._lock:
            self._connections.add(connection)
        return connection

    def release(self, connection: Connection) -> None:
        with self._lock:
            self._connections.discard(connection)
            if connection.user:
                self._local_users.release(connection.user)
            connection.client.close()

    @property
    def check_period(self) -> float | None:
        """How often deadlines are checked. With no connections, nothing wakes up."""
        return min(self.timeout / 4, 1.0) if self._connections else None

    def talk(self, connection: Connection) -> None:
        client, peer = connection.client, connection.peer
        try:
            if client.family != socket.AF_UNIX:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if isinstance(client, ssl.SSLSocket):
                client.do_handshake()
                if not (peer.tls and peer.tls.allows(client)):
                    return
            answer = partial(self._answer_in_turn, connection)
            Handler(client, answer, peer, connection.set_busy)
        except ssl.SSLError as error:
            if error.reason == "HTTP_REQUEST":
                ask_for_https(client)
        except OSError:
            pass

    def _answer_in_turn(self, connection: Connection, request: Request) -> Response:
        """A costly answer takes many MiB to build, so only a few are built at once."""
        on_the_port = self._turns_on_the_port if connection.peer.host else None
        turns = connection.user.turns if connection.user else on_the_port
        if not turns or not self._is_costly(request):
            return self._answer(request)
        connection.set_busy(False)  # so that it can be dropped to make room for a scrape
        while not turns.acquire(timeout=0.1):
            if connection not in self._connections:
                return error_response(HTTPStatus.SERVICE_UNAVAILABLE, "the agent is too busy")
        try:
            connection.set_busy(True)
            return self._answer(request)
        finally:
            turns.release()

    def drop_overdue(self) -> None:
        """A socket timeout would not do: a client could renew it with every byte."""
        oldest = time.monotonic() - self.timeout
        with self._lock:
            for connection in list(self._connections):
                if (connection.idle_since or oldest) < oldest:
                    self._drop(connection)

    def drop_idlest(self) -> bool:
        with self._lock:
            idle = [(c.idle_since, id(c), c) for c in self._connections if c.idle_since]
            if idle:
                self._drop(min(idle)[2])
        return bool(idle)

    def _drop(self, connection: Connection) -> None:
        self._connections.discard(connection)
        with suppress(OSError):
            # SSLSocket's own shutdown would turn TLS off under the client's thread.
            socket.socket.shutdown(connection.client, socket.SHUT_RDWR)


class _Acceptor(socketserver.ThreadingMixIn, socketserver.BaseServer):
    """One listener. To socketserver, a "request" is a whole connection."""

    daemon_threads = True

    def __init__(self, server: Server, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), socketserver.BaseRequestHandler)
        self.socket = listener
        self.stopped = False
        self._server = server

    def run(self) -> None:
        # serve_forever would wake twice a second on an idle node, to see if it should stop.
        with self.socket:
            while not self.stopped:
                self.timeout = self._server.check_period
                self.handle_request()
                self._server.drop_overdue()

    def fileno(self) -> int:
        return self.socket.fileno()

    def get_request(self) -> tuple[Any, Any]:
        try:
            client, address = self.socket.accept()
        except OSError as error:
            if not (self.stopped or isinstance(error, ConnectionError)):  # out of descriptors
                self._make_room()
            raise
        host = address[0] if isinstance(address, tuple) else None
        return self._server.admit(client, host), address

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # no thread could be started
            self.shutdown_request(request)
            self._make_room()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._server.talk(request)

    def shutdown_request(self, request: Any) -> None:
        self._server.release(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("internal error in a connection; please report it")

    def _make_room(self) -> None:
        self._server.drop_idlest()
        time.sleep(0.05)
