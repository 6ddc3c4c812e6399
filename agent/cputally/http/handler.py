"""HTTP on one connection."""

import io
import logging
import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.client import LineTooLong
from http.server import BaseHTTPRequestHandler
from typing import Any

from cputally import __version__
from cputally.http.access_control import Peer
from cputally.http.callers import CallerProofs
from cputally.http.messages import Application, Request, Response, error_response

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 16 << 10  # http.server alone would hold 6 MiB for each connection

_REFUSALS = {
    HTTPStatus.UNAUTHORIZED: (
        "the user or the password is missing or wrong",
        {"WWW-Authenticate": 'Basic realm="cputally"'},
    ),
    HTTPStatus.TOO_MANY_REQUESTS: (
        "there have been too many requests or wrong passwords; try again later",
        {"Retry-After": "10"},
    ),
}
_TAKES_GZIP = re.compile(
    r"(?:^|,)\s*gzip\s*(?:;\s*q=(?!0(?:\.0*)?\s*(?:,|$))[\d.]+\s*)?(?:,|$)", re.I
)


def _refusal(status: HTTPStatus, message: str) -> bytes:
    """A whole response, for a connection that gets no Handler."""
    body = error_response(status, message).body
    head = (
        f"HTTP/1.1 {status:d} {status.phrase}\r\nConnection: close\r\nContent-Length: {len(body)}"
    )
    return f"{head}\r\n\r\n".encode() + body


def _linger(client: socket.socket) -> None:
    """Discard what an answered client still sends, until it closes or its time is up.

    To close with a request unread would reset the connection, and lose the answer.
    """
    with suppress(OSError):
        socket.socket.shutdown(client, socket.SHUT_WR)  # below TLS, as the reads are
        while os.read(client.fileno(), MAX_HEAD_BYTES):
            pass


def ask_for_https(client: socket.socket) -> None:
    """Answers, below TLS, a client that spoke plain HTTP."""
    refusal = _refusal(HTTPStatus.BAD_REQUEST, "this port speaks TLS; use https://")
    with suppress(OSError):
        os.write(client.fileno(), refusal)
    _linger(client)


def refuse_as_too_many(client: socket.socket) -> None:
    """Answers and closes without waiting, on the local socket."""
    message = "you have too many requests open at once; let some finish, and try again"
    with client, suppress(OSError):
        client.send(_refusal(HTTPStatus.TOO_MANY_REQUESTS, message), socket.MSG_DONTWAIT)


class HeadReader(io.BufferedReader):
    """Gives the lines of a request's head, up to MAX_HEAD_BYTES in all."""

    room = MAX_HEAD_BYTES

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(self.room + 1)
        self.room -= len(line)
        if self.room < 0:
            raise LineTooLong("the request's head")
        return line


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server_version = f"cputally/{__version__}"
    sys_version = ""
    rbufsize = 0  # HeadReader buffers

    def __init__(
        self,
        client: socket.socket,
        answer: Application,
        peer: Peer,
        set_busy: Callable[[bool], None],
    ) -> None:
        self._answer = answer
        self._peer = peer
        self._proofs = CallerProofs(client, peer)
        self._set_busy = set_busy
        self._left_unread = False
        super().__init__(client, ("", 0), None)  # type: ignore[arg-type]

    def setup(self) -> None:
        super().setup()
        self.rfile = self._reader = HeadReader(self.rfile)

    def finish(self) -> None:
        super().finish()
        if self._left_unread:
            _linger(self.connection)

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        self._left_unread = True
        super().send_error(code, message, explain)

    def handle_one_request(self) -> None:
        self._reader.room = MAX_HEAD_BYTES
        try:
            super().handle_one_request()
        except LineTooLong:  # in the request line; the base class answers for the headers
            self.requestline = self.request_version = self.command = ""
            self.send_error(HTTPStatus.REQUEST_URI_TOO_LONG)

    def do_GET(self) -> None:
        if self._peer.outdated:  # HTTP clients take this for a timeout, and connect again
            self.close_connection = True
            return
        status = self._peer.check(self.headers.get("Authorization", ""))
        if status in _REFUSALS:
            message, headers = _REFUSALS[status]
            self._send(error_response(status, message), **headers)
            return
        self._set_busy(True)
        path, _, query = self.path.partition("?")
        request = Request(
            path,
            query,
            self.headers.get("Accept", ""),
            bool(_TAKES_GZIP.search(self.headers.get("Accept-Encoding", "")[:256])),
            partial(self._proofs.identify, self.path, self.headers),
        )
        try:
            response = self._answer(request)
        except Exception:
            log.exception("internal error in %s; please report it", path)
            response = error_response(HTTPStatus.INTERNAL_SERVER_ERROR, "see the agent's log")
        self._set_busy(False)
        self._send(response, **self._proofs.headers_for(response.status, response.body))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self.close_connection = True
        response = error_response(HTTPStatus.METHOD_NOT_ALLOWED, "everything here is read-only")
        self._send(response, Allow="GET, HEAD")

    do_PUT = do_DELETE = do_PATCH = do_POST

    def _send(self, response: Response, **headers: str) -> None:
        # An unread body would be taken for the next request.
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.close_connection = self._left_unread = True
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        if response.compressed:
            self.send_header("Content-Encoding", "gzip")
        if self.close_connection:
            self.send_header("Connection", "close")
        extra = {"X-Content-Type-Options": "nosniff", **self._peer.headers, **headers}
        for name, value in extra.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Clients must not be able to fill the log."""
