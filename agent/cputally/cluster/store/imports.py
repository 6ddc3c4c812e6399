"""The periods for which all of a scheduler's records have been read."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import Period
from cputally.cluster.store import rows
from cputally.cluster.store.tables import imports

NOTHING = Period(0, 0)


def covered(connection: Connection) -> dict[str, list[Period]]:
    """Return them in order, for each cluster of which any record was ever imported."""
    found = defaultdict(list)
    for row in connection.execute(imports.select().order_by(imports.c.since)):
        found[row.cluster].append(Period(row.since, row.until))
    return dict(found)


def add(connection: Connection, cluster: str, period: Period = NOTHING) -> None:
    """Note that the cluster's scheduler is a source, and was read for the whole of the period."""
    merged: list[Period] = []
    for each in sorted([*covered(connection).get(cluster, ()), period]):
        if merged and each.since <= merged[-1].until:
            each = Period(merged[-1].since, max(each.until, merged.pop().until))
        merged.append(each)
    connection.execute(imports.delete().where(imports.c.cluster == cluster))
    rows.insert(connection, imports, [{"cluster": cluster, **each._asdict()} for each in merged])


def missing(read: Sequence[Period], wanted: Period) -> list[Period]:
    """Return the parts of the wanted period that have not been read."""
    parts, since = [], wanted.since
    for each in read:
        if each.until > each.since and each.since < wanted.until:
            if each.since > since:
                parts.append(Period(since, each.since))
            since = max(since, each.until)
    return [*parts, Period(since, wanted.until)] if since < wanted.until else parts
