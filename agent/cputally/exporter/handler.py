"""HTTP on one connection."""

import logging
import re
import socket
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from cputally import __version__
from cputally.exporter.routes import Request, Response, Routes, error_response

log = logging.getLogger(__name__)

_TAKES_GZIP = re.compile(
    r"(?:^|,)\s*gzip\s*(?:;\s*q=(?!0(?:\.0*)?\s*(?:,|$))[\d.]+\s*)?(?:,|$)", re.I
)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server_version = f"cputally/{__version__}"
    sys_version = ""

    def __init__(
        self, client: socket.socket, routes: Routes, set_busy: Callable[[bool], None]
    ) -> None:
        self._routes = routes
        self._set_busy = set_busy
        super().__init__(client, ("", 0), None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        self._set_busy(True)
        path, _, query = self.path.partition("?")
        request = Request(
            path,
            query,
            self.headers.get("Accept", ""),
            bool(_TAKES_GZIP.search(self.headers.get("Accept-Encoding", "")[:256])),
        )
        try:
            response = self._routes.answer(request)
        except Exception:
            log.exception("internal error in %s; please report it", path)
            response = error_response(HTTPStatus.INTERNAL_SERVER_ERROR, "see the agent's log")
        self._set_busy(False)
        self._send(response)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self.close_connection = True
        response = error_response(HTTPStatus.METHOD_NOT_ALLOWED, "everything here is read-only")
        self._send(response, Allow="GET, HEAD")

    do_PUT = do_DELETE = do_PATCH = do_POST

    def _send(self, response: Response, **headers: str) -> None:
        # An unread body would be taken for the next request.
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.close_connection = True
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        if response.compressed:
            self.send_header("Content-Encoding", "gzip")
        if self.close_connection:
            self.send_header("Connection", "close")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Clients must not be able to fill the log."""
