"""Finds out who is asking an agent, and so whose jobs they may see."""

import os
import pwd
import socket
import ssl
from collections.abc import Collection
from email.message import Message

from cputally.host.socket_owner import uid_behind
from cputally.host.user_names import FIRST_PERSONAL_UID, SERVICE_USER, user_name
from cputally.http import proof
from cputally.http.access_control import Peer
from cputally.http.messages import Caller
from cputally.http.munge import MungeError

SYSTEM_UIDS = range(
    100, FIRST_PERSONAL_UID
)  # those that packages get. The web server's is below them


def _may_be_the_service(uid: int) -> bool:
    """Return whether a uid of another host may be the cluster service's, whose number varies."""
    if uid not in SYSTEM_UIDS:
        return False
    try:
        return pwd.getpwuid(uid).pw_shell.endswith(("/nologin", "/false"))
    except KeyError:
        return True


def caller_with(uid: int, is_local: bool, collectors: Collection[str]) -> Caller:
    # The agent's own uid may be somebody else's on another host.
    if uid == 0 or (is_local and uid == os.geteuid()):
        return Caller(sees_all=True)
    user = user_name(uid)
    if collectors:
        return Caller(user in collectors or str(uid) in collectors, user, uid)
    return Caller(user == SERVICE_USER or (not is_local and _may_be_the_service(uid)), user, uid)


class CallerProofs:
    """What the client of one connection has proved."""

    def __init__(self, client: socket.socket, peer: Peer) -> None:
        self._client, self._peer = client, peer
        self._key: proof.SigningKey | None = None
        self._uid = 0  # of whoever sent the key
        self._problem: str | None = None

    def identify(self, target: str, headers: Message) -> Caller:
        is_signed, collectors = self._is_signed(target, headers), self._peer.access.collectors
        local_uid = None if is_signed else uid_behind(self._client)
        if self._has_shown_certificate_or_password(is_local=local_uid is not None):
            return Caller(sees_all=True)
        if is_signed:
            return caller_with(self._uid, False, collectors)
        return Caller() if local_uid is None else caller_with(local_uid, True, collectors)

    def _is_signed(self, target: str, headers: Message) -> bool:
        if (credential := headers.get(proof.CREDENTIAL)) and not self._key:
            try:
                self._key, self._uid = proof.accept_key(self._client, credential)
            except MungeError as error:
                self._problem = ascii(str(error))[1:-1]
        given = headers.get(proof.SIGNATURE, "")
        if self._key and not proof.is_same(self._key.sign_request(target), given):
            self._key = None
        return bool(self._key)

    def _has_shown_certificate_or_password(self, is_local: bool) -> bool:
        client, peer = self._client, self._peer
        # Peer.check has let nobody through without a right password, if there are any.
        if peer.host and peer.access.config.users and (peer.tls or is_local):
            return True
        # Without a CA or names of the site's own, any certificate of a public CA gets in.
        is_sites_own = peer.tls and (peer.tls.client_cas or peer.tls.allowed_names)
        return bool(is_sites_own and isinstance(client, ssl.SSLSocket) and client.getpeercert())

    def headers_for(self, status: int, body: bytes) -> dict[str, str]:
        if self._key:
            return {proof.SIGNATURE: self._key.sign_reply(status, body)}
        return {proof.PROBLEM: self._problem} if self._problem else {}
