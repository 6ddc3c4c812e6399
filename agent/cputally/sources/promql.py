"""Asks any server that speaks Prometheus's query API."""

import json
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cputally.http.client import HttpClient, SecretInUrl, Url, has_hung_up
from cputally.http.credentials import Credentials
from cputally.util.errors import CputallyError, UsageError, reason_of
from cputally.util.files import read_text

TIMEOUT = 130.0  # Prometheus gives up after two minutes, and then says why
MAX_ANSWER_BYTES = 64 << 20
MAX_TOKEN_BYTES = 16 << 10


class Series(NamedTuple):
    labels: Mapping[str, str]
    value: float


def literal(text: str) -> str:
    """A PromQL string. JSON's escapes are among Go's, and PromQL refuses a bare U+FFFD."""
    return json.dumps(text, ensure_ascii=False).replace("\ufffd", r"\ufffd")


class PrometheusClient:
    def __init__(
        self, url: str, token_file: Path | None = None, credentials: Credentials | None = None
    ) -> None:
        given = credentials or Credentials(server="prometheus")
        try:
            server = Url.parse(url)
        except SecretInUrl:
            raise UsageError(
                "--prometheus: keep secrets out of the URL; use --token-file, or --prometheus-user "
                "and --prometheus-password-file"
            ) from None
        except ValueError:
            raise UsageError(
                f"--prometheus: {url!r} is not a URL like http://prometheus:9090"
            ) from None
        if (given.ca or given.cert) and not server.secure:
            raise UsageError("a certificate or a CA needs a URL that begins with https://")
        if token_file and given.user:
            raise UsageError("give either --token-file or --prometheus-user")
        self.url = url
        self.warnings: list[str] = []
        tls = given.tls_context() if server.secure else None
        headers = (
            {"Authorization": f"Bearer {_read_token(token_file)}"}
            if token_file
            else given.headers()
        )
        self._http = HttpClient(url, server, self._explain, TIMEOUT, MAX_ANSWER_BYTES, tls, headers)

    def query(self, expression: str, at: float | None = None) -> list[Series]:
        parameters = {"query": expression} | ({} if at is None else {"time": f"{at:.3f}"})
        reply = self._http.get("/api/v1/query", parameters)
        if reply.status in (401, 403):
            cure = "give a token with --token-file, or a user with --prometheus-user"
            if shown := self._http.headers.get("Authorization"):
                cure = f"it refuses the {'token' if shown.startswith('Bearer') else 'password'}"
            raise CputallyError(f"{self.url} answers HTTP {reply.status}: {cure}")
        if 300 <= reply.status < 400:
            place = (reply.location or "another place").partition("/api/v1/")[0]
            raise CputallyError(
                f"{self.url} redirects to {place[:200]}; give that URL if it is right"
            )
        try:
            answer: dict[str, Any] = json.loads(reply.body)
            if answer["status"] != "success":
                raise CputallyError(f"{self.url} says: {str(answer['error'])[:400]}")
            self.warnings += map(str, answer.get("warnings") or ())
            found = answer["data"]["result"]
            return [Series(dict(each["metric"]), float(each["value"][1])) for each in found]
        except (ValueError, LookupError, TypeError) as error:
            raise CputallyError(
                f"{self.url} does not answer as Prometheus does (HTTP {reply.status}); give "
                "the URL that /api/v1/query is under"
            ) from error

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the certificate of {self.url} is not trusted: {error.verify_message}. Name its "
                "authority with --ca-file"
            )
        if has_hung_up(error) and self._http.tls:
            return (
                f"{self.url} broke off TLS: {reason_of(error)}. If it wants a client certificate, "
                "give one with --prometheus-cert"
            )
        return f"no server answers at {self.url}: {reason_of(error)}"


def _read_token(path: Path) -> str:
    token = read_text(path, MAX_TOKEN_BYTES).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{path}: it should hold the token alone, on one line")
    return token
