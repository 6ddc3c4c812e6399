"""Asks the kernel which user of this host has the other end of a connection."""

import ipaddress
import socket
import struct
from typing import Any, NamedTuple

from cputally.host.local_socket import peer_of

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_ESTABLISHED, _SYN_RECEIVED, _LISTENING = 1, 3, 10
# struct nlmsghdr, then inet_diag_req_v2 or inet_diag_msg, of <linux/inet_diag.h>.
_QUESTION = struct.Struct("=IHHII BBxxI 2s2s16s16sIq")
_ANSWER = struct.Struct("=4xH10x xBxx 48x 12x II")


class Endpoint(NamedTuple):
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    @classmethod
    def of(cls, name: Any) -> "Endpoint":
        """Read a socket's name. An IPv4 address is the same through either kind of socket."""
        address = ipaddress.ip_address(name[0].partition("%")[0])
        return cls(getattr(address, "ipv4_mapped", None) or address, name[1])


class _Found(NamedTuple):
    state: int
    uid: int
    inode: int  # 0 if no process has the socket, and then `uid` means nothing


def _find(own: Endpoint, other: Endpoint) -> _Found | None:
    """Return the TCP socket with these two ends, or else the one that listens on its own."""
    family = socket.AF_INET if own.address.version == 4 else socket.AF_INET6
    header = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0
    ports = own.port.to_bytes(2), other.port.to_bytes(2)
    addresses = own.address.packed, other.address.packed
    question = _QUESTION.pack(*header, family, socket.IPPROTO_TCP, 0, *ports, *addresses, 0, -1)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(question)
            kind, *found = _ANSWER.unpack_from(kernel.recv(1024))
    except (OSError, struct.error):
        return None
    return _Found(*found) if kind == _SOCK_DIAG_BY_FAMILY else None


def uid_listening_on(endpoint: Endpoint) -> int | None:
    found = _find(endpoint, endpoint._replace(port=0))
    return found.uid if found and found.state == _LISTENING else None


def uid_behind(connection: socket.socket) -> int | None:
    """Return the user at the other end, or None if that is on another host, or has gone."""
    if connection.family == socket.AF_UNIX:
        return peer_of(connection).uid
    try:
        ours, theirs = Endpoint.of(connection.getsockname()), Endpoint.of(connection.getpeername())
    except OSError:
        return None
    # In this order, so that a listener cannot be replaced between the two questions unnoticed.
    listener, found = uid_listening_on(theirs), _find(theirs, ours)
    if not found or found.state == _LISTENING:
        return None
    if found.inode:
        return found.uid
    is_yet_to_be_accepted = found.state in (_ESTABLISHED, _SYN_RECEIVED)
    return listener if is_yet_to_be_accepted else None
