"""Keeps how large the machine has been, and which of its hosts were down."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sql

from cputally.cluster.accounting.availability import GOES_ON, Stretch
from cputally.cluster.accounting.calendar import Period
from cputally.cluster.store import rows
from cputally.cluster.store.tables import machine


class HostState(NamedTuple):
    """A host as the scheduler lists it now."""

    name: str
    cpus: int
    memory: int  # bytes
    gpus: int
    queues: Sequence[str]
    is_down: bool


def _insert(
    connection: sql.Connection, cluster: str, is_event: bool, stretches: Iterable[Stretch]
) -> None:
    source = {"cluster": cluster, "is_event": is_event}
    rows.insert(connection, machine, [each._asdict() | source for each in stretches])


def store_hosts(
    connection: sql.Connection, cluster: str, hosts: Sequence[HostState], now: int, as_whole: bool
) -> None:
    """End what no longer holds, and begin what is new. With `as_whole`, they are the cluster."""
    seen = set()
    for host in hosts:
        stretch = Stretch(0, GOES_ON, "", host.name, host.cpus, host.memory, host.gpus)
        seen |= {stretch._replace(queue=queue) for queue in host.queues}
        seen |= {stretch} if as_whole else set()
        seen |= {stretch._replace(is_down=True)} if host.is_down else set()
    is_open = (machine.c.cluster == cluster) & ~machine.c.is_event & (machine.c.until == GOES_ON)
    found = connection.execute(sql.select(*machine.c[Stretch._fields]).where(is_open))
    known = {stretch._replace(since=0): stretch for stretch in map(Stretch._make, found)}
    if known.keys() != seen:
        connection.execute(machine.delete().where(is_open))
        ended = (known[each]._replace(until=now) for each in known.keys() - seen)
        going_on = (known.get(each) or each._replace(since=now) for each in seen)
        _insert(connection, cluster, False, [*ended, *going_on])


def store_events(
    connection: sql.Connection, cluster: str, events: Sequence[Stretch], since: int
) -> None:
    """Store the scheduler's own history, in place of all of it that reaches past `since`."""
    is_read_again = (machine.c.cluster == cluster) & machine.c.is_event & (machine.c.until > since)
    connection.execute(machine.delete().where(is_read_again))
    _insert(connection, cluster, True, (each for each in events if each.until > since))


def load(connection: sql.Connection, period: Period) -> dict[str, list[Stretch]]:
    """Return each cluster's stretches that touch the period."""
    query = sql.select(machine.c.cluster, *machine.c[Stretch._fields])
    found = defaultdict(list)
    for cluster, *stretch in connection.execute(
        query.where(machine.c.until > period.since, machine.c.since < period.until)
    ):
        found[cluster].append(Stretch._make(stretch))
    return found
