"""Bounds what ordinary users can take through the local socket, so root and scrapes are served."""

import socket
import threading
from dataclasses import dataclass, field

from cputally.host.local_socket import peer_of

CONNECTIONS_PER_USER = 8
CONNECTIONS_OF_ALL_USERS = 64


@dataclass(eq=False)
class LocalUser:
    uid: int
    connections: int = 0
    turns: threading.Semaphore = field(default_factory=threading.Semaphore)  # one answer at a time


class LocalUsers:
    """The caller holds the server's lock."""

    def __init__(self) -> None:
        self._users: dict[int, LocalUser] = {}

    def admit(self, uid: int, max_connections: int) -> LocalUser | None:
        """None if this user, or all users together, have as many connections as they may."""
        user = self._users.get(uid) or LocalUser(uid)
        taken = sum(each.connections for each in self._users.values())
        most = min(CONNECTIONS_OF_ALL_USERS, max_connections // 2)
        if user.connections >= CONNECTIONS_PER_USER or taken >= most:
            return None
        user.connections += 1
        return self._users.setdefault(uid, user)

    def release(self, user: LocalUser) -> None:
        user.connections -= 1
        if not user.connections:
            del self._users[user.uid]


def peer_uid(client: socket.socket) -> int | None:
    """Who is on the local socket. None on the port."""
    return peer_of(client).uid if client.family == socket.AF_UNIX else None
