"""A request and its response, as the server and an application's routes exchange them."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

TEXT = "text/plain; charset=utf-8"
JSON = "application/json"


class Caller(NamedTuple):
    """Who has asked, as far as they have proved it."""

    sees_all: bool = False
    user: str | None = None
    uid: int | None = None


class Request(NamedTuple):
    path: str
    query: str = ""
    accept: str = ""
    takes_gzip: bool = False
    identify: Callable[[], Caller] = Caller  # call it at most once; a scrape need not pay for it


class Response(NamedTuple):
    status: HTTPStatus
    content_type: str
    body: bytes
    compressed: bool = False


Application = Callable[[Request], Response]


def error_response(status: HTTPStatus, message: str) -> Response:
    return Response(status, JSON, json.dumps({"error": message}).encode() + b"\n")
