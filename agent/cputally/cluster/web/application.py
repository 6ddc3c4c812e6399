"""Puts the routes together, and gives every response its protective headers."""

from urllib.parse import urlsplit

from anyio import move_on_after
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
LONGEST_LINGER = 30.0  # seconds for which a client may go on sending after it was answered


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

    return _lingering(answer)


def _lingering(app: ASGIApp) -> ASGIApp:
    """Make `app` send its answer at once, but end it only when the request has ended.

    A refusal comes before the body is read. To close then would reset the connection, and a client
    or a proxy that is still sending would lose the answer.
    """

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        more_to_come = True

        async def receive_and_note() -> Message:
            nonlocal more_to_come
            message = await receive()
            more_to_come = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last and more_to_come:
                await send({**message, "more_body": True})
                with move_on_after(LONGEST_LINGER):
                    while more_to_come:
                        await receive_and_note()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, receive_and_note, send_and_linger)

    return answer
