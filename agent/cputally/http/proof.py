"""Lets an agent and its client prove themselves to each other, with MUNGE.

The client makes a key for its connection, and sends it in a credential that only root can open.
The credential tells the agent who the client is. From then on each request and reply is signed with
the key, so a signed reply comes from root. The credential also names the address that the client
connected to, so that whoever holds that port cannot pass it on to a real agent.
"""

import hmac
import os
import socket

from cputally.host.socket_owner import Endpoint
from cputally.http import munge

CREDENTIAL = "Cputally-Credential"
SIGNATURE = "Cputally-Signature"
PROBLEM = "Cputally-Credential-Problem"  # why the agent could not take a credential


class SigningKey:
    """Signs the requests and replies of one connection, each for its place in their order."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._requests = 0

    def sign_request(self, target: str) -> str:
        self._requests += 1
        return self._sign(b"request", target.encode(errors="replace"))

    def sign_reply(self, status: int, body: bytes) -> str:
        """Sign the reply to the latest request."""
        return self._sign(b"reply %d" % status, body)

    def _sign(self, kind: bytes, content: bytes) -> str:
        signature = hmac.new(self._secret, b"%d %s\n" % (self._requests, kind), "sha256")
        signature.update(content)
        return signature.hexdigest()


def is_same(signature: str, given: str) -> bool:
    return hmac.compare_digest(signature.encode(), given.encode(errors="replace"))


def _purpose(agent: object) -> bytes:
    endpoint = Endpoint.of(agent)
    return f"cputally agent {endpoint.address} {endpoint.port}".encode()


def offer_key(connection: socket.socket) -> tuple[SigningKey, str]:
    """Return a client's new key, and the credential that carries it. Raises MungeError."""
    secret = os.urandom(32).hex().encode()
    payload = b"%s %s" % (_purpose(connection.getpeername()), secret)
    return SigningKey(secret), munge.encode(payload, only_for_root=True)


def accept_key(connection: socket.socket, credential: str) -> tuple[SigningKey, int]:
    """Return the key that a client offers, and the client's uid. Raises MungeError."""
    uid, payload = munge.decode(credential)
    purpose, _, secret = payload.rpartition(b" ")
    if purpose != _purpose(connection.getsockname()):
        raise munge.MungeError("the credential was made for another address")
    return SigningKey(secret), uid
