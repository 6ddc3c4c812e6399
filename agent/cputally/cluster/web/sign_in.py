"""Links that sign a browser in, and the sessions that they start."""

import secrets

from cputally.cluster.accounting.calendar import MINUTE, microseconds
from cputally.cluster.store import database as db
from cputally.cluster.store.tables import sign_ins
from cputally.cluster.web.identity import Identity, digest
from cputally.cluster.web.state import ServerState

LINK_LIFE = 10 * MINUTE


def _issue(state: ServerState, identity: Identity, is_link: bool, life: int) -> str:
    secret = secrets.token_urlsafe(32)
    row = {"digest": digest(secret), "is_link": is_link, "expires": db.now() + life}
    with state.database.writing(locks=False) as connection:
        connection.execute(sign_ins.insert().values(row | identity._asdict()))
    return secret


def new_link(state: ServerState, identity: Identity, base: str, life: int = LINK_LIFE) -> str:
    base = (state.config.cluster.url or base).rstrip("/")
    return f"{base}/sign-in?link={_issue(state, identity, True, life)}"


def start_session(state: ServerState, link: str) -> str | None:
    """A link works once. None if it is unknown, used or too old."""
    is_it = (sign_ins.c.digest == digest(link)) & sign_ins.c.is_link
    with state.database.writing(locks=False) as connection:
        row = connection.execute(sign_ins.select().where(is_it)).first()
        if not (state.is_demo or connection.execute(sign_ins.delete().where(is_it)).rowcount):
            return None
    if not row or row.expires < db.now():
        return None
    identity = Identity(row.user, row.is_operator, row.has_token)
    return _issue(state, identity, False, microseconds(state.config.cluster.session_length))


def identity_of_session(state: ServerState, session: str) -> Identity | None:
    is_it = (sign_ins.c.digest == digest(session)) & ~sign_ins.c.is_link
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
