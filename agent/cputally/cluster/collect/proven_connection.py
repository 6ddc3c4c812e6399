"""Connects to an agent so that each side proves itself: by TLS, the kernel's word, or MUNGE."""

import asyncio
import os
import socket
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection

from cputally.host.socket_owner import uid_behind
from cputally.host.user_names import user_name
from cputally.http import proof
from cputally.http.client import InTheClear, check_plain_connection
from cputally.http.munge import MungeError
from cputally.util.errors import CputallyError

USE_TLS = "Without MUNGE, give the agents TLS, and set cluster.agent_ca and agent_cert"


class NodeFault(CputallyError):
    """Its message does not name the node."""


class Trust(NamedTuple):
    """What the collector shows to agents, and asks of their certificates."""

    tls: ssl.SSLContext
    headers: Mapping[str, str]  # with the password, if there is one
    has_certificate: bool


class ProvenConnector(aiohttp.TCPConnector):
    """Makes one agent's connections, for one request at a time."""

    def __init__(self, trust: Trust) -> None:
        super().__init__(ssl=trust.tls)
        self._trust = trust
        self._known: object = None  # the transport that the rest describes
        self._key: proof.SigningKey | None = None
        self._needs_signed_replies = False

    async def connect(self, req: aiohttp.ClientRequest, *others: Any, **named: Any) -> Connection:
        connection = await super().connect(req, *others, **named)
        try:
            if not (transport := connection.transport):
                raise ConnectionResetError
            if transport is not self._known:
                await self._introduce(transport.get_extra_info("socket"), req)
                self._known = transport
        except BaseException:
            connection.close()
            raise
        if self._key:
            req.headers[proof.SIGNATURE] = self._key.sign_request(req.url.raw_path_qs)
        return connection

    async def _introduce(self, connection: socket.socket, request: aiohttp.ClientRequest) -> None:
        uid, has_tls, trust = uid_behind(connection), request.is_ssl(), self._trust
        self._key, self._needs_signed_replies = None, uid is None and not has_tls
        if not has_tls and uid is not None and uid not in (0, os.geteuid()):
            raise NodeFault(f"its port is held by {user_name(uid)}, and not by root's agent")
        if not has_tls and trust.headers:
            try:
                check_plain_connection(connection)
            except InTheClear as error:
                raise NodeFault(str(error)) from None
        if uid is not None or (has_tls and (trust.has_certificate or trust.headers)):
            return
        try:
            self._key, credential = await asyncio.to_thread(proof.offer_key, connection)
        except MungeError as error:
            raise NodeFault(f"the collector cannot prove itself: {error}. {USE_TLS}") from None
        request.headers[proof.CREDENTIAL] = credential

    def check_reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Raise NodeFault unless the reply to the latest request is surely from root's agent."""
        if not self._needs_signed_replies:
            return
        assert self._key
        if proof.is_same(self._key.sign_reply(status, body), headers.get(proof.SIGNATURE, "")):
            return
        if problem := headers.get(proof.PROBLEM):
            raise NodeFault(f"it cannot take a MUNGE credential: {problem[:150]}. {USE_TLS}")
        raise NodeFault(
            "it does not prove that it is root's agent. If its agent is older than 0.2.0, upgrade "
            "it, and its records are then read. If not, something else holds its port"
        )
