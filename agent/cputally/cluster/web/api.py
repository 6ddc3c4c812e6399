"""The JSON API, the metrics and the health routes."""

import json
import logging
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from cputally.cluster.reports.question import REPORTS
from cputally.cluster.store.database import DatabaseDown
from cputally.cluster.web import sign_in
from cputally.cluster.web.identity import Identity, Unidentified
from cputally.cluster.web.state import ServerState, message_of, read_body, status_of
from cputally.util.errors import CputallyError, UsageError

log = logging.getLogger(__name__)
JSON = "application/json"


def routes(state: ServerState) -> list[Route]:
    def metrics(request: Request) -> Response:
        content_type, body = state.render_metrics(request.headers.get("Accept", ""))
        return Response(body, media_type=content_type)

    async def healthy(request: Request) -> Response:
        return PlainTextResponse("healthy\n")

    def ready(request: Request) -> Response:
        try:
            with state.database.reading():
                return PlainTextResponse("ready\n")
        except DatabaseDown:
            return PlainTextResponse("the database is down\n", 503)

    async def report(request: Request) -> Response:
        try:
            body = await read_body(request)
            if not (identity := await run_in_threadpool(state.gate.identify, request, body)):
                raise Unidentified("the service needs proof of who you are: MUNGE, or a token")
            work = partial(_answer, state, identity, request, body)
            return Response(await state.turns.run(identity.user, work), media_type=JSON)
        except CputallyError as error:
            return Response(json.dumps({"error": message_of(error)}), status_of(error), None, JSON)

    return [
        Route("/metrics", metrics),
        Route("/-/healthy", healthy),
        Route("/-/ready", ready),
        Route("/api/v1/{name}", report, methods=["GET", "POST"]),
    ]


def _answer(state: ServerState, identity: Identity, request: Request, body: bytes) -> str:
    name, reports = request.path_params["name"], state.reports(identity)
    parameters: dict[str, object] = dict(request.query_params)
    if request.method == "POST":
        try:
            # A form on another site cannot send this type, so it cannot act through a proxy's user.
            if request.headers.get("Content-Type", "").partition(";")[0] != JSON:
                raise ValueError
            parameters = dict(json.loads(body))
        except (ValueError, TypeError, RecursionError):
            raise UsageError(f"the body must be a JSON object, sent as {JSON}") from None
    elif name == "link" or (name in REPORTS and REPORTS[name].writes):
        raise UsageError(f"{name} needs a POST")
    if name == "link":
        state.gate.need_privacy(request, "a sign-in link")
        link = sign_in.new_link(state, identity, "")
        return json.dumps({"link": link, "user": identity.user})
    answer = reports.ask(name, parameters)
    if REPORTS[name].writes:
        log.info("%s: %s", identity.user, " ".join([name, answer.get("month", "")]).strip())
    return json.dumps(answer)
