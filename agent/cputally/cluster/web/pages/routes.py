"""Which view answers which path, signing in and out, and the page for each kind of failure."""

import logging
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from cputally.cluster.reports.context import Forbidden
from cputally.cluster.web import sign_in
from cputally.cluster.web.identity import Identity, Unidentified
from cputally.cluster.web.pages import accounts, admin, explain, jobs
from cputally.cluster.web.pages.visit import Visit, link
from cputally.cluster.web.state import ServerState, message_of, read_body, status_of
from cputally.util.errors import CputallyError, NotFound

log = logging.getLogger(__name__)

COOKIE = "cputally_session"
WANTED = "cputally_wanted"  # the page that a browser asked for before it had signed in
VIEWS: dict[str, Callable[[Visit], Response]] = {
    "": jobs.job_list,
    "job": jobs.one_job,
    "advice": jobs.advice,
    "accounts": accounts.every_account,
    "account": accounts.one_account,
    "balances": accounts.balances,
    "capacity": admin.capacity,
    "statement": accounts.statement,
    "statement.csv": accounts.statement_csv,
    "waste": admin.waste,
    "verdicts": admin.verdicts,
    "coverage": admin.coverage,
    "explain": explain.explain,
    "report": admin.any_report,
}
STATIC = {"style.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}


def routes(state: ServerState) -> list[BaseRoute]:
    def static(name: str) -> Route:
        content = (Path(__file__).with_name("static") / name).read_bytes()
        headers = {"cache-control": "max-age=3600"}
        return Route(f"/{name}", lambda _: Response(content, 200, headers, STATIC[name]))

    async def page(request: Request) -> Response:
        query = {
            name: text for name, value in request.query_params.items() if (text := value.strip())
        }
        visit = Visit(state, request.path_params["page"], query)
        try:
            return await _answer(visit, request)
        except CputallyError as error:
            status, message = status_of(error), message_of(error)
        except Exception as error:
            # Without the error's own words, which might quote what was pasted.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("internal error %s; please report it. Traceback:\n%s", type(error), where)
            status, message = 500, "the service met a fault of its own"
        response = visit.render("problem", status, code=status, message=message)
        if status == 401 and visit.page in VIEWS and (visit.page or query):
            wanted = quote(link(visit.page, **query), safe="")[:2000]
            response.set_cookie(WANTED, wanted, max_age=1800, path=None, httponly=True)
        return response

    return [*map(static, STATIC), Route("/{page:path}", page, methods=["GET", "POST"])]


async def _answer(visit: Visit, request: Request) -> Response:
    if request.method == "POST":
        if request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
            raise Forbidden("that form was sent from another site")
        if visit.page == "sign-out":
            return await run_in_threadpool(_sign_out, visit, request)
    elif visit.page == "sign-in":
        return await run_in_threadpool(_sign_in, visit, request)
    identity = await run_in_threadpool(_identify, visit, request)
    visit.signed_in = visit.state.reports(identity)
    if not (view := VIEWS.get(visit.page)):
        raise NotFound("there is no such page")
    visit.body = await read_body(request, explain.MAX_FORM_BYTES)
    return await visit.state.turns.run(identity.user, partial(view, visit))


def _identify(visit: Visit, request: Request) -> Identity:
    identity = visit.state.gate.identify(request)
    if not identity and (session := request.cookies.get(COOKIE)):
        visit.state.gate.need_privacy(request, "a sign-in")
        if not (identity := sign_in.identity_of_session(visit.state, session, request)):
            raise Unidentified("your sign-in has expired")
        visit.has_session = True
    if not identity:
        raise Unidentified("you are not signed in")
    return identity


def _set_cookie(visit: Visit, request: Request, response: Response, session: str) -> Response:
    # With no path, the browser sends it only to the folder that the pages are in.
    response.set_cookie(
        COOKIE,
        session,
        max_age=round(visit.state.config.cluster.session_length) if session else 0,
        path=None,
        secure=visit.state.gate.browser_has_tls(request),
        httponly=True,
    )
    return response


def _sign_in(visit: Visit, request: Request) -> Response:
    visit.state.gate.need_privacy(request, "a sign-in")
    if request.method == "HEAD":  # as from a preview of the link, which must not use it up
        return Response()
    if not (session := sign_in.start_session(visit.state, visit.query.get("link", ""), request)):
        raise Unidentified("that link has been used, or is more than 10 minutes old")
    sign_in.end_session(visit.state, request.cookies.get(COOKIE, ""))
    page, _, query = unquote(request.cookies.get(WANTED, "")).removeprefix("./").partition("?")
    target = link(page, **dict(parse_qsl(query))) if page in VIEWS else link("")
    if jobid := visit.given("jobid"):
        target = link("job", **jobid)
    response = _set_cookie(visit, request, RedirectResponse(target, 303), session)
    if WANTED in request.cookies:
        response.delete_cookie(WANTED, path=None)  # type: ignore[arg-type]
    return response


def _sign_out(visit: Visit, request: Request) -> Response:
    sign_in.end_session(visit.state, request.cookies.get(COOKIE, ""))
    page = visit.render("problem", code=401, message="you have signed out")
    return _set_cookie(visit, request, page, "")
