"""Asks an agent's HTTP API, over its local socket or at a URL."""

import json
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from cputally.host.local_socket import SOCKET_NAME
from cputally.host.socket_owner import uid_behind
from cputally.http import proof
from cputally.http.client import HttpClient, SecretInUrl, Url, has_hung_up
from cputally.http.credentials import Credentials
from cputally.http.munge import MungeError
from cputally.model.profile import Trace
from cputally.model.records import MAX_PAGE, RecordFilter, RecordPage
from cputally.model.run import RUN_LIST, Run
from cputally.model.totals import Grouping, Total, totals_by
from cputally.util.errors import CputallyError, NotFound, UsageError, reason_of

TIMEOUT = 30.0
MAX_ANSWER_BYTES = 512 << 20
PAUSES_WHEN_BUSY = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # OpenSSL's words for it

Answer = TypeVar("Answer")


def _prove(connection: socket.socket, target: str) -> dict[str, str]:
    """Tell an agent on another host who is asking, if this host has MUNGE."""
    if "/api/" not in target or uid_behind(connection) is not None:
        return {}
    try:
        key, credential = proof.offer_key(connection)
    except MungeError:  # running jobs need no proof, and the agent says what else would do
        return {}
    return {proof.CREDENTIAL: credential, proof.SIGNATURE: key.sign_request(target)}


class AgentClient:
    """A RecordSource, which also knows the jobs that are running now."""

    def __init__(
        self,
        name: str,
        server: Url | Path,
        tls: ssl.SSLContext | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._http = HttpClient(
            name, server, self._explain, TIMEOUT, MAX_ANSWER_BYTES, tls, headers or {}, _prove
        )

    @classmethod
    def local(cls, state_dir: Path) -> "AgentClient":
        return cls(str(state_dir / SOCKET_NAME), state_dir)

    @classmethod
    def at(cls, url: str, credentials: Credentials | None = None) -> "AgentClient":
        given = credentials or Credentials()
        try:
            if "@" in url:
                raise SecretInUrl
            server = Url.parse(url)
            server.path.encode("ascii")
        except SecretInUrl:
            raise UsageError(
                "--agent: others could see a password in the URL; use --agent-user and "
                "--agent-password-file"
            ) from None
        except ValueError:
            raise UsageError(f"--agent: {url!r} is not a URL like http://node1:19306") from None
        if not server.secure and (given.ca or given.cert or given.key):
            raise UsageError(f"--agent: certificates need https://, and {url!r} is plain HTTP")
        server = server._replace(path=server.path.removesuffix("/metrics"))
        return cls(url, server, given.tls_context() if server.secure else None, given.headers())

    def get(self, path: str, parse: Callable[[bytes], Answer], **query: object) -> Answer:
        reply = self._http.get(path, query)
        for pause in PAUSES_WHEN_BUSY if self._http.is_local else ():
            if reply.status == 429:
                time.sleep(pause)
                reply = self._http.get(path, query)
        if reply.status == 401:
            raise CputallyError(
                f"the agent at {self.name} wants a user and a password that it knows; give them "
                "with --agent-user and --agent-password-file"
            )
        try:
            if reply.status == 200:
                return parse(reply.body)
            kind = NotFound if reply.status == 404 else CputallyError
            raise kind(f"the agent at {self.name} says: {json.loads(reply.body)['error']}")
        except (ValueError, KeyError, TypeError) as error:
            raise CputallyError(
                f"{self.name} does not answer as a cputally agent does (HTTP {reply.status})"
            ) from error

    def _explain(self, error: Exception) -> str:
        reason = reason_of(error)
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the certificate of {self.name} is not trusted: {error.verify_message}. Give its "
                "CA with --agent-ca, and use a host name that the certificate has"
            )
        if isinstance(error, ssl.SSLError) and error.reason in NOT_TLS:
            return f"{self.name} does not speak TLS; use http://"
        if has_hung_up(error) and self.name.lower().startswith("https://"):
            return (
                f"{self.name} broke off TLS: {getattr(error, 'reason', None) or reason}. If it "
                "wants a client certificate, give one that it allows with --agent-cert and "
                "--agent-key"
            )
        if isinstance(error, PermissionError) and self.name.endswith(SOCKET_NAME):
            return (
                f'{self.name} is closed to this user, as by exporter.socket_access = "owner". '
                "Run this as root, or name an agent with --agent URL"
            )
        return (
            f"no agent answers at {self.name}: {reason}. Start one with `cputally serve`, "
            "or name another with --agent URL"
        )

    def jobs(self) -> list[Run]:
        return self.get("/api/v1/jobs", RUN_LIST.validate_json)

    def finished(self, wanted: RecordFilter) -> Iterator[Run]:
        # A run that is not final can go on and end again, and would then be on a later page too.
        not_final = set()
        query = wanted.model_dump(exclude_none=True) | {"limit": MAX_PAGE}
        while True:
            page = self._get_records("/api/v1/finished", RecordPage.model_validate_json, **query)
            for run in page.records:
                if run.key not in not_final:
                    yield run
                if not run.final:
                    not_final.add(run.key)
            if not page.more:
                return
            query["after"] = page.next

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        return totals_by(self.finished(wanted), by)

    def runs_of(self, jobid: str) -> list[Run]:
        return self._get_records("/api/v1/runs", RUN_LIST.validate_json, jobid=jobid)

    def _get_records(self, path: str, parse: Callable[[bytes], Answer], **query: object) -> Answer:
        try:
            return self.get(path, parse, **query)
        except NotFound:
            raise CputallyError(f"the agent at {self.name} is too old; upgrade it") from None

    def trace(self, key: str) -> Trace | None:
        try:
            return self.get("/api/v1/profile", Trace.model_validate_json, key=key)
        except NotFound:
            return None
