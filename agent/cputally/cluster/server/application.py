"""Puts the routes together, and gives every response its protective headers."""

from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cputally.cluster.server import api
from cputally.cluster.server.state import ServerState

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def application(state: ServerState) -> ASGIApp:
    routed = Starlette(routes=[*api.routes(state)])
    routed.router.redirect_slashes = False
    inner = GZipMiddleware(routed, compresslevel=1)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = {name.decode() for name, _ in message["headers"]}
                more = [
                    (n.encode(), value.encode()) for n, value in HEADERS.items() if n not in own
                ]
                message["headers"] = [*message["headers"], *more]
            await send(message)

        await inner(scope, receive, send_with_headers)

    return answer
