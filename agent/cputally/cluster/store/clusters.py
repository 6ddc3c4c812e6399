"""Clusters' names.

Nodes need no cluster name, but sacct prints one. So the first imported name that no node has
becomes the name of the cluster that had none, which is stored as the empty name.
"""

import re

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.store import rows
from cputally.cluster.store.tables import nodes
from cputally.util.errors import UsageError

_NAME = re.compile(r"[\w.-]{0,64}", re.ASCII)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is not a cluster's name; use letters, digits, _, . and -")
    return name


def name_of_unnamed(connection: Connection) -> str | None:
    return rows.setting(connection, "unnamed_cluster")


def stored_name(connection: Connection, name: str) -> str:
    return "" if name == name_of_unnamed(connection) else name


def name_for_import(connection: Connection, name: str | None) -> str:
    """Return the stored name of the cluster that a text names. The caller holds the write lock."""
    of_nodes = set(connection.scalars(sql.select(nodes.c.cluster).distinct()))
    if name:
        if _NAME.fullmatch(name) and name not in of_nodes and not name_of_unnamed(connection):
            rows.set_setting(connection, "unnamed_cluster", name)
        return stored_name(connection, name)
    if "" in of_nodes or not of_nodes:
        return ""
    if len(of_nodes) > 1:
        raise UsageError(
            f"this text does not name its cluster; give --cluster {' or '.join(sorted(of_nodes))}"
        )
    return str(of_nodes.pop())
