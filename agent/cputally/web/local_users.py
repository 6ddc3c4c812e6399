"""Bounds what ordinary users can take through the local socket, so root and scrapes are served."""

import os
import socket
import struct
import threading
from dataclasses import dataclass, field

from cputally.web.messages import Application, Request, Response

CONNECTIONS_PER_USER = 8
CONNECTIONS_OF_ALL_USERS = 64
_PEER_CREDENTIALS = struct.Struct("iII")


@dataclass(eq=False)
class LocalUser:
    uid: int
    connections: int = 0
    working: threading.Lock = field(default_factory=threading.Lock)

    def one_at_a_time(self, answer: Application) -> Application:
        """An answer can take many MiB to build, so each user gets one at a time."""

        def answer_in_turn(request: Request) -> Response:
            with self.working:
                return answer(request)

        return answer_in_turn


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


def ordinary_uid(client: socket.socket) -> int | None:
    """Who is on the local socket, unless that is root or this process's own user."""
    if client.family != socket.AF_UNIX:
        return None
    raw = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _, uid, _ = _PEER_CREDENTIALS.unpack(raw)
    return None if uid in (0, os.geteuid()) else int(uid)
