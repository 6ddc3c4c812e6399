"""Asks the cluster service over HTTP, with a proof of who is asking. It needs no extra."""

import json
import os
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Protocol
from urllib.parse import urlencode

from cputally.config.cluster import Client
from cputally.host.local_socket import peer_of, service_socket
from cputally.host.socket_owner import Endpoint, uid_listening_on
from cputally.http import munge
from cputally.http.client import HttpClient, Url
from cputally.http.credentials import MAX_PASSWORD_BYTES, Credentials
from cputally.util.errors import CputallyError, NotFound, UsageError, reason_of
from cputally.util.files import read_text

TIMEOUT = 600.0
MAX_ANSWER_BYTES = 512 << 20
POSTED = ("bill", "close", "rerate", "credit", "grant", "balance", "digest_sent", "link")


class NotIdentified(CputallyError):
    """The service got no proof of who is asking, or one that did not hold."""


class NotAdmitted(CputallyError):
    """The service knows who is asking, and refuses them."""


_ERRORS = {400: UsageError, 401: NotIdentified, 403: NotAdmitted, 404: NotFound}


class Service(Protocol):
    """The cluster's reports, through its server or straight from its database."""

    def ask(self, name: str, parameters: Mapping[str, object]) -> dict[str, Any]: ...


class ServerClient:
    def __init__(self, url: str, config: Client, timeout: float = TIMEOUT) -> None:
        self.name = url
        try:
            server = Url.parse(url)
        except ValueError:
            raise UsageError(
                "--server: give a URL like https://tally:19307, with no password"
            ) from None
        tls = Credentials(config.ca, server="server").tls_context() if server.secure else None
        self._http = HttpClient(url, server, self._explain, timeout, MAX_ANSWER_BYTES, tls)
        self._token = None
        if config.token_file:
            self._token = read_text(config.token_file, MAX_PASSWORD_BYTES).strip()
            if not (self._token.isascii() and self._token.isprintable()):
                raise UsageError(f"{config.token_file}: it must hold one token and nothing else")
        elif local := _local_socket(server):
            self._http = replace(self._http, server=local)

    @property
    def proof(self) -> Literal["token", "socket", "munge"]:
        return "token" if self._token else "socket" if self._http.is_local else "munge"

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the certificate of {self.name} is not trusted: {error.verify_message}. Give its "
                "CA with --server-ca or client.ca"
            )
        return (
            f"the cluster service at {self.name} does not answer: {reason_of(error)}. It is "
            "`cputally collect`; if it should be running, tell the cluster's admins"
        )

    def ask(self, name: str, parameters: Mapping[str, object]) -> dict[str, Any]:
        given = {key: value for key, value in parameters.items() if value is not None}
        method, query, body = "GET", urlencode(given), b""
        if name in POSTED:
            method, query, body = "POST", "", json.dumps(given).encode()
        headers, no_proof = {"Content-Type": "application/json"}, ""
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        elif not self._http.is_local:
            try:
                headers["Authorization"] = f"{munge.SCHEME} {munge.sign(method, name, query, body)}"
            except munge.MungeError as error:
                no_proof = f". MUNGE does not work on this host: {error}"
        client = replace(self._http, headers=headers)
        reply = client.request(method, f"/api/v1/{name}", query, body or None)
        try:
            answer: dict[str, Any] = dict(json.loads(reply.body))
            if reply.status == 200:
                return answer
            kind = _ERRORS.get(reply.status, CputallyError)
            raise kind(answer["error"] + no_proof * (reply.status == 401))
        except (ValueError, KeyError, TypeError) as error:
            raise CputallyError(
                f"{self.name} does not answer as `cputally collect` does (HTTP {reply.status})"
            ) from error


def _local_socket(server: Url) -> str | None:
    """Return the service's socket, if the URL leads to this host. There the kernel names users."""
    if not re.fullmatch(r"localhost|::1|127(\.\d+){3}", server.host):
        return None
    port = server.port or (443 if server.secure else 80)
    for host in server.host, "0.0.0.0", "::", "":
        name = service_socket(host, port)
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            probe.connect(name)
            # Anybody can take such a name, so it must be of whoever has the port.
            address = Endpoint.of((server.host.replace("localhost", "127.0.0.1"), port))
            if peer_of(probe).uid in (0, os.geteuid(), uid_listening_on(address)):
                return name
    return None
