"""Stores what a poll of a node gave. A page and its cursor commit together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.accounting.coverage import Gap, Node
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import Arrival, Stored, ingest, load_runs
from cputally.cluster.store.tables import IS_OPEN, gaps, nodes, runs
from cputally.util.errors import CputallyError


@dataclass
class Page:
    node: Node  # as it is to be, but with the revision that the page was read from
    arrivals: list[Arrival] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # On a poll's last page: the keys of the runs that the agent still has.
    present: Collection[str] | None = None


def load_nodes(connection: Connection, *conditions: sql.ColumnElement[bool]) -> list[Node]:
    query = nodes.select().where(*conditions).order_by(nodes.c.id)
    return list(map(Node._make, connection.execute(query)))


def enlist(connection: Connection, listed: Mapping[str, tuple[str, str]], interval: int) -> None:
    """`listed` has each URL's cluster, and the name that it goes by until its agent gives one."""
    known = {node.url: node for node in load_nodes(connection)}
    new_id = max((node.id for node in known.values()), default=0)
    rows = []
    for url, (cluster, host) in listed.items():
        node = known.get(url) or Node(new_id := new_id + 1, url, cluster, host)
        wanted = node._replace(cluster=cluster, is_retired=False, interval=interval)
        if wanted != known.get(url):
            rows.append(wanted._replace(revision=node.revision + 1))
    db.upsert_rows(connection, nodes, rows)


def retire(connection: Connection, calendar: Calendar, name: str) -> list[Node]:
    """Gives up on the nodes with this host name or URL. Their open runs end as last seen."""
    named = (nodes.c.host == name) | (nodes.c.url == name)
    if not (found := load_nodes(connection, named)):
        raise CputallyError(f"no node is called {name}; `cputally reconcile` lists them")
    connection.execute(
        nodes.update().where(named).values(is_retired=True, revision=nodes.c.revision + 1)
    )
    still_open = load_runs(connection, IS_OPEN & runs.c.node_id.in_(node.id for node in found))
    ingest(connection, calendar, [], still_open.values())
    return found


def store_pages(
    connection: Connection, calendar: Calendar, pages: Sequence[Page], listed: Collection[str]
) -> tuple[dict[int, Node], Stored]:
    """Returns the nodes whose page was stored. One that another collector has moved on is not."""
    ids = [page.node.id for page in pages]
    before = {n.id: n for n in load_nodes(connection, db.among(connection, nodes.c.id, ids))}
    pages = [page for page in pages if page.node.revision == before[page.node.id].revision]
    after, found = {}, []
    for page in pages:
        node, own = page.node._replace(revision=page.node.revision + 1), page.gaps
        if node.ledger != before[node.id].ledger:
            node, own = _meet_ledger(connection, node, own, listed)
        after[node.id] = node
        found += [gap for gap in own if not (node.is_twin and gap.reason == "unattributed")]
    db.upsert_rows(connection, nodes, list(after.values()))
    present = {page.node.id: page.present for page in pages if page.present is not None}
    arrivals = [arrival for page in pages for arrival in page.arrivals]
    arrived = {arrival.run.key for arrival in arrivals}
    is_theirs = IS_OPEN & db.among(connection, runs.c.node_id, present)
    gone = [
        key
        for key, node_id in connection.execute(
            sql.select(runs.c.key, runs.c.node_id).where(is_theirs)
        )
        if key not in arrived and key not in present[node_id]
    ]
    lost = load_runs(connection, db.among(connection, runs.c.key, gone)) if gone else {}
    stored = ingest(connection, calendar, arrivals, lost.values())
    found += (
        Gap(run.node_id or 0, "expired", calendar.day_of(run.end), run.start, run.end, 1)
        for run in stored.expired
    )
    _write_gaps(connection, found)
    return after, stored


def _meet_ledger(
    connection: Connection, node: Node, found: list[Gap], listed: Collection[str]
) -> tuple[Node, list[Gap]]:
    """Another URL may have led to this ledger: the node was renamed, or is listed twice."""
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
            "unattributed": other.unattributed * (other.boot_id == node.boot_id),
        }
        found = [
            gap._replace(amount=gap.amount - seen.get(gap.reason, 0), since=other.read_until)
            if gap.reason in seen
            else gap
            for gap in found
            if gap.reason not in seen or gap.amount > seen[gap.reason]
        ]
    db.upsert_rows(connection, nodes, [node])  # for a twin later in this batch
    return node, found


def _write_gaps(connection: Connection, found: Sequence[Gap]) -> None:
    merged: dict[object, Gap] = {}
    for gap in found:
        if earlier := merged.get(gap[:3]):
            until = max(earlier.until, gap.until)
            gap = earlier._replace(until=until, amount=earlier.amount + gap.amount)
        merged[gap[:3]] = gap
    db.upsert_rows(
        connection,
        gaps,
        list(merged.values()),
        lambda new: {
            "until": sql.case((new.until > gaps.c.until, new.until), else_=gaps.c.until),
            "amount": gaps.c.amount + new.amount,
        },
    )
