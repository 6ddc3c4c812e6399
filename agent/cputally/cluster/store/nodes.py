"""Stores what a poll of a node gave. A page and its cursor commit together."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import DAY
from cputally.cluster.accounting.coverage import Gap, Node
from cputally.cluster.accounting.record import Record
from cputally.cluster.store import rows
from cputally.cluster.store.ingest import Stored, ingest
from cputally.cluster.store.tables import IS_OPEN, gaps, nodes, runs
from cputally.util.errors import CputallyError


@dataclass
class Page:
    node: Node  # as it is to be, but with the revision that the page was read from
    arrivals: list[Record] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # On a poll's last page: the keys of the runs that the agent still has.
    present: Collection[str] | None = None


def load_nodes(connection: Connection, *conditions: sql.ColumnElement[bool]) -> list[Node]:
    query = nodes.select().where(*conditions).order_by(nodes.c.id)
    return [Node(**row) for row in rows.read(connection, query)]


def _save(connection: Connection, changed: Iterable[Node]) -> None:
    rows.upsert(connection, nodes, [node._asdict() for node in changed])


def enlist(
    connection: Connection, listed: Mapping[str, tuple[str, str]], interval: int, are_optional: bool
) -> None:
    """Store the nodes to poll: each URL's cluster, and its name until its agent gives one."""
    known = {node.url: node for node in load_nodes(connection)}
    new_id = max((node.id for node in known.values()), default=0)
    changed = []
    for url, (cluster, host) in listed.items():
        node = known.get(url) or Node(new_id := new_id + 1, url, cluster, host)
        wanted = node._replace(cluster=cluster, interval=interval, is_optional=are_optional)
        if not are_optional:  # the scheduler may go on naming a node that was given up
            wanted = wanted._replace(is_retired=False, retired_at=None)
        if wanted != known.get(url):
            changed.append(wanted._replace(revision=node.revision + 1))
    _save(connection, changed)


def retire(connection: Connection, name: str, now: int) -> list[Node]:
    """Gives up on the nodes with this host name or URL. Their open runs end as last seen."""
    named = (nodes.c.host == name) | (nodes.c.url == name)
    if not (found := load_nodes(connection, named)):
        raise CputallyError(f"no node is called {name}; `cputally reconcile` lists them")
    connection.execute(
        nodes.update()
        .where(named)
        .values(is_retired=True, retired_at=now, revision=nodes.c.revision + 1)
    )
    theirs = sql.select(runs.c.key).where(IS_OPEN, runs.c.node_id.in_(node.id for node in found))
    ingest(connection, [], list(connection.scalars(theirs)))
    return found


def store_pages(
    connection: Connection, pages: Sequence[Page], listed: Collection[str]
) -> tuple[dict[int, Node], Stored]:
    """Returns the nodes whose page was stored. One that another collector has moved on is not."""
    ids = [page.node.id for page in pages]
    before = {n.id: n for n in load_nodes(connection, rows.among(connection, nodes.c.id, ids))}
    pages = [page for page in pages if page.node.revision == before[page.node.id].revision]
    after, found = {}, []
    for page in pages:
        node, own = page.node._replace(revision=page.node.revision + 1), page.gaps
        if page.present is not None:  # it was read, so it is not gone after all
            node = node._replace(is_retired=False, retired_at=None)
        if node.ledger != before[node.id].ledger:
            node, own = _meet_ledger(connection, node, own, listed)
        after[node.id] = node
        found += [gap for gap in own if not (node.is_twin and gap.reason == "unattributed")]
    _save(connection, after.values())
    present = {page.node.id: page.present for page in pages if page.present is not None}
    arrivals = [arrival for page in pages for arrival in page.arrivals]
    arrived = {arrival.key for arrival in arrivals}
    is_theirs = IS_OPEN & rows.among(connection, runs.c.node_id, present)
    gone = [
        key
        for key, node_id in connection.execute(
            sql.select(runs.c.key, runs.c.node_id).where(is_theirs)
        )
        if key not in arrived and key not in present[node_id]
    ]
    stored = ingest(connection, arrivals, gone)
    found += (
        Gap(each.node_id or 0, "expired", each.span[1] // DAY, *each.span, 1)
        for each in stored.expired
    )
    write_gaps(connection, found)
    dates = [*(node.started for node in after.values()), *(each.span[0] for each in arrivals)]
    known = int(rows.setting(connection, "recorded_since") or 1 << 62)
    if (earliest := min(filter(None, dates), default=known)) < known:
        rows.set_setting(connection, "recorded_since", earliest)
    return after, stored


def _meet_ledger(
    connection: Connection, node: Node, found: list[Gap], listed: Collection[str]
) -> tuple[Node, list[Gap]]:
    """Notice a node that was renamed or is listed twice, by another URL that had its ledger."""
    node = node._replace(is_twin=False)
    for other in load_nodes(connection, nodes.c.ledger == node.ledger, nodes.c.id != node.id):
        is_same_boot = other.boot_id == node.boot_id and other.host == node.host
        if other.url in listed and not is_same_boot:
            continue  # two nodes made from one image
        if other.url in listed:
            node = node._replace(is_twin=not other.is_twin)
        else:
            connection.execute(nodes.update().where(nodes.c.id == other.id).values(is_retired=True))
            moved = runs.update().where(IS_OPEN, runs.c.node_id == other.id)
            connection.execute(moved.values(node_id=node.id))
        seen = {
            "pruned": other.sequence,
            "unattributed": other.unattributed if other.boot_id == node.boot_id else 0,
        }
        found = [
            gap._replace(amount=gap.amount - seen.get(gap.reason, 0), since=other.read_until)
            if gap.reason in seen
            else gap
            for gap in found
            if gap.reason not in seen or gap.amount > seen[gap.reason]
        ]
    _save(connection, [node])  # for a twin later in this batch
    return node, found


def write_gaps(connection: Connection, found: Sequence[Gap]) -> None:
    merged: dict[object, Gap] = {}
    for gap in found:
        key = gap.node_id, gap.reason, gap.bucket
        if earlier := merged.get(key):
            until = max(earlier.until, gap.until)
            gap = earlier._replace(until=until, amount=earlier.amount + gap.amount)
        merged[key] = gap
    rows.upsert(
        connection,
        gaps,
        [gap._asdict() for gap in merged.values()],
        lambda new: {
            "until": sql.case((new.until > gaps.c.until, new.until), else_=gaps.c.until),
            "amount": gaps.c.amount + new.amount,
        },
    )
