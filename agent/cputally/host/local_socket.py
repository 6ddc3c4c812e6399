"""Unix sockets: the agent's in state_dir, the cluster service's, and who is on one."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SOCKET_NAME = "agent.sock"
_PEER_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return Peer(*_PEER_CREDENTIALS.unpack(raw))


def service_socket(host: str, port: int) -> str:
    """An abstract socket, named after the port, so that a URL on this host leads to it."""
    return f"\0cputally-collect-{'127.0.0.1' if host == 'localhost' else host[:64]}:{port}"


@contextmanager
def short_path(state_dir: Path) -> Iterator[str]:
    """A socket's path is limited to 107 bytes, and state_dir's is not."""
    directory = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{SOCKET_NAME}"
    finally:
        os.close(directory)
