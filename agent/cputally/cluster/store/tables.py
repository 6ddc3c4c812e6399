"""The tables as they are today. A change also needs a new file in migrations/versions."""

import typing
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from cputally.cluster.accounting.coverage import Gap, Node
from cputally.cluster.accounting.grouping import JobRow
from cputally.cluster.accounting.rollup import SUMS, TotalKey
from cputally.cluster.accounting.run import Run

metadata = MetaData()
_TYPES = {bool: Boolean, int: BigInteger, float: Double, bytes: LargeBinary}


def _columns(fields: dict[str, Any], *primary_key: str) -> list[Column[Any]]:
    """A column for each field of a row's class, in the same order."""
    columns: list[Column[Any]] = []
    for name, annotation in fields.items():
        kinds = {annotation, *typing.get_args(annotation)}
        kind = next((_TYPES[each] for each in _TYPES if each in kinds), Text)
        is_key = name in primary_key
        nullable = type(None) in kinds
        columns.append(
            Column(name, kind, primary_key=is_key, nullable=nullable, autoincrement=False)
        )
    return columns


def _table(name: str, fields: dict[str, Any], *primary_key: str) -> Table:
    return Table(name, metadata, *_columns(fields, *primary_key))


def _index(table: Table, *columns: str, where: Any = None, name: str = "") -> None:
    Index(
        name or f"{table.name}_by_{columns[0]}",
        *(table.c[column] for column in columns),
        postgresql_where=where,
        sqlite_where=where,
    )


settings = _table("settings", {"name": str, "value": str}, "name")

nodes = _table("nodes", typing.get_type_hints(Node), "id")
Index("nodes_by_url", nodes.c.url, unique=True)
_index(nodes, "ledger")

gaps = _table("gaps", typing.get_type_hints(Gap), "node_id", "reason", "bucket")
_index(gaps, "until")

# `record` is the agent's JSON, or the scheduler's facts, with every field that came.
runs = _table("runs", typing.get_type_hints(Run) | {"record": bytes}, "key")
RUN_COLUMNS = [runs.c[name] for name in Run._fields]
IS_OPEN, IS_LONG = runs.c.is_open.is_(True), runs.c.is_long.is_(True)
_index(runs, "lineage")
_index(runs, "end", "key")
_index(runs, "end", where=IS_LONG, name="long_runs_by_end")
_index(runs, "node_id", where=IS_OPEN, name="open_runs_by_node")

jobs = _table("jobs", typing.get_type_hints(JobRow), "id")
HAS_VERDICTS = jobs.c.verdicts.is_not(None)
_index(jobs, "end", where=HAS_VERDICTS, name="jobs_with_verdicts_by_end")
_index(jobs, "number")
_index(jobs, "array_number", where=jobs.c.array_number.is_not(None))
_index(jobs, "end", "id")
_index(jobs, "user", "end")
_index(jobs, "account", "end")

# A model.profile.Trace. `end` is the run's.
profiles = _table(
    "profiles",
    {
        "key": str,
        "end": int,
        "started": float,
        "tick": float,
        "points": bytes,
        "figure_points": bytes,
    },
    "key",
)
_index(profiles, "end")

totals = _table(
    "totals", typing.get_type_hints(TotalKey) | dict.fromkeys(SUMS, int), *TotalKey._fields
)

# `rates` is the file's text, and `gaps` is JSON. A month has `changed` when what was held in it is
# no longer what was billed.
closed_months = _table(
    "closed_months",
    {"month": int, "closed_at": int, "closed_by": str, "rates": str, "gaps": str, "changed": bool},
    "month",
)

# `line` is reports.pricing.Line in JSON. It is an adjustment if `of_month` is not `month`.
bill_lines = _table(
    "bill_lines",
    {"month": int, "position": int, "of_month": int, "account": str, "user": str, "line": str},
    "month",
    "position",
)
_index(bill_lines, "of_month")

# Sign-in links and browsers' sessions. Only a secret's SHA-256 is kept.
sign_ins = _table(
    "sign_ins",
    {"digest": str, "is_link": bool, "user": str, "has_token": bool, "is_operator": bool}
    | {"expires": int},
    "digest",
)
