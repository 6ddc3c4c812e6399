"""Links that sign a browser in, and the sessions that they start.

A browser sends its cookie to every port of a host, where another user may be listening. So a
session also belongs to the local user whose connection began it, or to connections from elsewhere.
"""

import secrets

from starlette.requests import Request

from cputally.cluster.accounting.calendar import MINUTE, microseconds
from cputally.cluster.store import database as db
from cputally.cluster.store.tables import sign_ins
from cputally.cluster.web.identity import Identity, Unidentified, digest
from cputally.cluster.web.state import ServerState

LINK_LIFE = 10 * MINUTE


def _issue(state: ServerState, identity: Identity, life: int, **fields: object) -> str:
    secret = secrets.token_urlsafe(32)
    row = {"digest": digest(secret), "expires": db.now() + life, **fields}
    with state.database.writing(locks=False) as connection:
        connection.execute(sign_ins.insert().values(row | identity._asdict()))
    return secret


def new_link(state: ServerState, identity: Identity, base: str, life: int = LINK_LIFE) -> str:
    base = (state.config.cluster.url or base).rstrip("/")
    return f"{base}/sign-in?link={_issue(state, identity, life, is_link=True)}"


def start_session(state: ServerState, link: str, request: Request) -> str | None:
    """Use up a link, and return a session. It is None if the link is unknown, used or too old."""
    if request.state.local_uid is None and not state.gate.browser_has_tls(request):
        raise Unidentified("the kernel does not say who is on this connection; load tcp_diag")
    is_it = (sign_ins.c.digest == digest(link)) & sign_ins.c.is_link
    with state.database.writing(locks=False) as connection:
        row = connection.execute(sign_ins.select().where(is_it)).first()
        if not (state.is_demo or connection.execute(sign_ins.delete().where(is_it)).rowcount):
            return None
    if not row or row.expires < db.now():
        return None
    identity = Identity(row.user, row.is_operator, row.has_token)
    life = microseconds(state.config.cluster.session_length)
    return _issue(state, identity, life, is_link=False, local_uid=request.state.local_uid)


def identity_of_session(state: ServerState, session: str, request: Request) -> Identity | None:
    is_it = (sign_ins.c.digest == digest(session)) & ~sign_ins.c.is_link
    is_it &= sign_ins.c.local_uid == request.state.local_uid
    with state.database.reading() as connection:
        query = sign_ins.select().where(is_it, sign_ins.c.expires > db.now())
        row = connection.execute(query).first()
    # A session lasts no longer than its user has the token that began it.
    if not row or (row.has_token and row.user not in state.gate.tokens.values()):
        return None
    return Identity(row.user, row.is_operator, row.has_token)


def end_session(state: ServerState, session: str) -> None:
    with state.database.writing(locks=False) as connection:
        connection.execute(sign_ins.delete().where(sign_ins.c.digest == digest(session)))
