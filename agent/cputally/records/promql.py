"""Asks any server that speaks Prometheus's query API."""

import http.client
import json
import re
import ssl
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from cputally.util.errors import CputallyError, UsageError
from cputally.util.files import read_text
from cputally.util.units import format_size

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
    """Follows no redirect and uses no proxy, so the token goes only to the server named."""

    def __init__(self, url: str, token_file: Path | None, ca_file: Path | None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.username is not None:
                raise UsageError("--prometheus: keep secrets out of the URL; use --token-file")
            self._host, self._port = parts.hostname or "", parts.port
            self._host.encode("idna")
            if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", self._host):
                raise ValueError
        except ValueError:
            raise UsageError(
                f"--prometheus: {url!r} is not a URL like http://prometheus:9090"
            ) from None
        if ca_file and parts.scheme != "https":
            raise UsageError("--ca-file needs a URL that begins with https://")
        self.url = url
        self.warnings: list[str] = []
        self._path = quote(parts.path.rstrip("/"), "/%", errors="replace") + "/api/v1/query"
        self._tls = _tls_context(ca_file) if parts.scheme == "https" else None
        self._headers = {"Authorization": f"Bearer {_read_token(token_file)}"} if token_file else {}

    def query(self, expression: str, at: float | None = None) -> list[Series]:
        parameters = {"query": expression} | ({} if at is None else {"time": f"{at:.3f}"})
        response, body = self._get(f"{self._path}?{urlencode(parameters)}")
        try:
            answer: dict[str, Any] = json.loads(body)
            if answer["status"] != "success":
                raise CputallyError(f"{self.url} says: {str(answer['error'])[:400]}")
            self.warnings += map(str, answer.get("warnings") or ())
            found = answer["data"]["result"]
            return [Series(dict(each["metric"]), float(each["value"][1])) for each in found]
        except (ValueError, LookupError, TypeError) as error:
            raise CputallyError(
                f"{self.url} does not answer as Prometheus does (HTTP {response.status}); give "
                "the URL that /api/v1/query is under"
            ) from error

    def _get(self, target: str) -> tuple[http.client.HTTPResponse, bytes]:
        connection = (
            http.client.HTTPSConnection(self._host, self._port, timeout=TIMEOUT, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, self._port, timeout=TIMEOUT)
        )
        try:
            with closing(connection):
                connection.request("GET", target, headers=self._headers)
                response = connection.getresponse()
                body = response.read(MAX_ANSWER_BYTES + 1)
        except ssl.SSLCertVerificationError as error:
            raise CputallyError(
                f"the certificate of {self.url} is not trusted: {error.verify_message}. Name its "
                "authority with --ca-file"
            ) from error
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise CputallyError(f"no server answers at {self.url}: {reason}") from error
        if response.status in (401, 403):
            cure = "it refuses the token" if self._headers else "give a token with --token-file"
            raise CputallyError(f"{self.url} answers HTTP {response.status}: {cure}")
        if 300 <= response.status < 400:
            place = (response.getheader("Location") or "another place").partition("/api/v1/")[0]
            raise CputallyError(
                f"{self.url} redirects to {place[:200]}; give that URL if it is right"
            )
        if len(body) > MAX_ANSWER_BYTES:
            raise CputallyError(f"{self.url} sent more than {format_size(MAX_ANSWER_BYTES)}")
        return response, body


def _read_token(path: Path) -> str:
    token = read_text(path, MAX_TOKEN_BYTES).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{path}: it should hold the token alone, on one line")
    return token


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError as error:
        raise UsageError(f"{ca_file}: it holds no certificate in PEM form") from error
    except OSError as error:
        raise UsageError(f"{ca_file}: cannot read it: {error.strerror}") from error
