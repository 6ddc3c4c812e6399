"""Accepts connections, and bounds their number and their time. Each has a thread of its own."""

import os
import select
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cputally.config.fields import Address
from cputally.host.local_socket import SOCKET_NAME, short_path
from cputally.util.errors import CputallyError
from cputally.web.access_control import AccessControl, Peer
from cputally.web.handler import Handler, ask_for_https
from cputally.web.messages import Application

BACKLOG = 1024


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

    def set_busy(self, busy: bool) -> None:
        self.idle_since = None if busy else time.monotonic()


class Server:
    def __init__(
        self, answer: Application, access: AccessControl, max_connections: int, timeout: float
    ) -> None:
        self.max_connections = max_connections
        self.timeout = timeout
        self._answer = answer
        self._access = access
        self._lock = threading.Lock()
        self._connections: set[Connection] = set()

    def serve(self, listener: socket.socket) -> None:
        """Until `stop_serving` is called on the listener."""
        threading.Thread(target=self._accept, args=(listener,), name="http", daemon=True).start()

    def stop_serving(self, listener: socket.socket) -> None:
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)

    def drop_local_clients(self) -> None:
        with self._lock:
            for connection in list(self._connections):
                if connection.client.family == socket.AF_UNIX:
                    self._drop(connection)

    def _accept(self, listener: socket.socket) -> None:
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        listener.setblocking(False)
        with listener:
            while True:
                events = poller.poll(self.timeout * 250 if self._connections else None)
                if events and events[0][1] & select.POLLHUP:
                    return
                self._drop_overdue()
                try:
                    self._admit(*listener.accept())
                except (BlockingIOError, ConnectionError):
                    pass
                except (OSError, RuntimeError):  # out of descriptors or threads
                    self._drop_idlest()
                    time.sleep(0.05)

    def _admit(self, client: socket.socket, address: tuple[str, int] | str) -> None:
        if len(self._connections) >= self.max_connections and not self._drop_idlest():
            client.close()
            return
        peer = self._access.peer(address[0] if isinstance(address, tuple) else None)
        if peer.tls:
            try:
                # The handshake waits on the client, so it is left to the client's own thread.
                client = peer.tls.context.wrap_socket(
                    client, server_side=True, do_handshake_on_connect=False
                )
            except OSError:  # the client has gone already
                client.close()
                return
        connection = Connection(client, peer, time.monotonic())
        with self._lock:
            self._connections.add(connection)
        threading.Thread(target=self._talk, args=(connection,), name="client", daemon=True).start()

    def _talk(self, connection: Connection) -> None:
        client, peer = connection.client, connection.peer
        try:
            client.setblocking(True)
            if client.family != socket.AF_UNIX:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if isinstance(client, ssl.SSLSocket):
                client.do_handshake()
                if not (peer.tls and peer.tls.allows(client)):
                    return
            Handler(client, self._answer, peer, connection.set_busy)
        except ssl.SSLError as error:
            if error.reason == "HTTP_REQUEST":
                ask_for_https(client)
        except OSError:
            pass
        finally:
            with self._lock:
                self._connections.discard(connection)
                client.close()

    def _drop_overdue(self) -> None:
        """A deadline, and not a socket timeout, which a client could renew byte by byte."""
        oldest = time.monotonic() - self.timeout
        with self._lock:
            for connection in list(self._connections):
                if (connection.idle_since or oldest) < oldest:
                    self._drop(connection)

    def _drop_idlest(self) -> bool:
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
