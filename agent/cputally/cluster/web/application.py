"""Puts the routes together, and gives every response its protective headers."""

from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cputally.cluster.web import api
from cputally.cluster.web.pages import routes as pages
from cputally.cluster.web.state import ServerState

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
    routed = Starlette(routes=[*api.routes(state), *pages.routes(state)])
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

        # A proxy may or may not take the prefix off. Every link is relative, so either will do.
        prefix = urlsplit(state.config.cluster.url or "").path.rstrip("/")
        app: ASGIApp = inner
        if prefix and scope["path"] == prefix:
            app = RedirectResponse(f"{prefix}/")
        elif prefix and scope["path"].startswith(f"{prefix}/"):
            scope = {**scope, "path": scope["path"].removeprefix(prefix)}
        await app(scope, receive, send_with_headers)

    return answer
