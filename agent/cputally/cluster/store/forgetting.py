"""Takes a user's name, and the names of their jobs, out of the database. Every amount stays."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.accounting.record import Record, label
from cputally.cluster.store import rows, tables
from cputally.cluster.store.records import load_records, save_records
from cputally.model.run import Run
from cputally.model.steps import Step

ALIAS = "(forgotten {})"
_PERSONAL = {"name", "uid", "group", "cgroup", "programs"}


def _digest(connection: Connection) -> Callable[[str], str]:
    """Return what tells a name again, without storing it."""
    salt = rows.setting(connection, "forgetting_salt") or ""
    return lambda name: hashlib.sha256(f"{salt}{label(name)}".encode()).hexdigest()


def _unnamed(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(replace(step, name=step.id) for step in steps)


def _anonymous_run(run: Run, alias: str) -> Run:
    # A field that this version does not know could hold anything.
    kept = {name: getattr(run, name) for name in Run.model_fields.keys() - _PERSONAL}
    verdicts = [each.model_copy(update={"program": None}) for each in run.violations]
    unnamed = {"user": alias, "steps": _unnamed(run.steps), "violations": verdicts}
    return Run.model_validate(kept | unnamed)


def _anonymous(record: Record, alias: str) -> Record:
    content = record.content
    if isinstance(content, Run):
        data = _anonymous_run(Run.model_validate_json(record.data), alias).compact()
        return replace(record, data=data, content=_anonymous_run(content, alias))
    content = replace(
        content, user=alias, name=None, workflow_rule=None, steps=_unnamed(content.steps)
    )
    return replace(record, data=Record.of_attempt(content, record.cluster).data, content=content)


def without_the_forgotten(
    connection: Connection, arrivals: Sequence[Record], known: dict[str, Record]
) -> Sequence[Record]:
    """Return the arrivals without the names of what began before its user was forgotten."""
    if not (forgotten := list(connection.execute(tables.forgotten.select().order_by("until")))):
        return arrivals
    digest, aliases = _digest(connection), {each.alias for each in forgotten}
    digests = {name: digest(name) for name in {each.content.user or "" for each in arrivals}}

    def alias_of(record: Record) -> str | None:
        if (old := known.get(record.key)) and old.content.user in aliases:
            return old.content.user
        own, start = digests[record.content.user or ""], record.span[0]
        return next(
            (each.alias for each in forgotten if each.digest == own and start < each.until), None
        )

    return [_anonymous(each, alias) if (alias := alias_of(each)) else each for each in arrivals]


def forget(connection: Connection, user: str, now: int) -> tuple[int, str]:
    """Return how many jobs the user had, and the alias that they now have."""
    if not rows.setting(connection, "forgetting_salt"):
        rows.set_setting(connection, "forgetting_salt", secrets.token_hex(16))
    number = connection.scalar(sql.select(sql.func.count()).select_from(tables.forgotten)) or 0
    alias, user = ALIAS.format(number + 1), label(user)
    row = {"alias": alias, "digest": _digest(connection)(user), "until": now}
    rows.insert(connection, tables.forgotten, [row])
    jobs, count = tables.jobs, 0
    some = sql.select(jobs.c.id, jobs.c.job_key).where(jobs.c.user == user).limit(2000)
    while found := connection.execute(some).all():
        ids, count = {job.id for job in found}, count + len(found)
        records = load_records(connection, "job_key", {job.job_key for job in found})
        theirs = [_anonymous(each, alias) for each in records.values() if each.job_id in ids]
        save_records(connection, theirs, records)
        renamed = jobs.update().where(rows.among(connection, jobs.c.id, ids))
        connection.execute(renamed.values(user=alias, name=None))
    authors = tables.closed_months.c.closed_by, tables.grants.c.by
    for column in tables.slices.c.user, tables.totals.c.user, *authors:
        connection.execute(column.table.update().where(column == user).values({column: alias}))
    for table in tables.sign_ins, tables.members, tables.digests:
        connection.execute(table.delete().where(table.c.user == user))
    _forget_in_bills(connection, user, alias)
    gaps = tables.gaps
    for gap in connection.execute(gaps.select().where(gaps.c.record.is_not(None))).all():
        if json.dumps(user).encode() in gap.record:
            it = (gaps.c[name] == getattr(gap, name) for name in ("node_id", "reason", "bucket"))
            connection.execute(gaps.update().where(*it).values(record=None, detail=None))
    return count, alias


def _forget_in_bills(connection: Connection, user: str, alias: str) -> None:
    lines = tables.bill_lines
    named = re.compile(rf"(?<![\w.-]){re.escape(user)}(?![\w-])")
    chosen = (lines.c.user == user) | lines.c.kind.in_(["credit", "rerate"])
    for row in connection.execute(lines.select().where(chosen)).all():
        line = json.loads(row.line)
        if line["user"] == user:
            line["user"] = alias
        if entry := line.get("entry"):
            entry |= {name: named.sub(alias, entry[name]) for name in ("by", "reason")}
        it = lines.update().where(lines.c.month == row.month, lines.c.position == row.position)
        connection.execute(it.values(user=line["user"] or "", line=json.dumps(line)))
