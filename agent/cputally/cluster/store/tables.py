"""The tables as they are today. A change also needs a new file in migrations/versions.

Moments are whole microseconds. `jobs`, `slices`, `totals`, `waits` and `billed_days` are derived.
"""

import typing
from typing import Any

import sqlalchemy as sql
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

from cputally.cluster.accounting.availability import Stretch
from cputally.cluster.accounting.coverage import Gap, Node
from cputally.cluster.accounting.job_row import SIDES
from cputally.cluster.accounting.measures import (
    DIMENSIONS,
    MEASURES,
    OF_AN_ATTEMPT,
    STORED_DIMENSIONS,
)

metadata = MetaData()
_TYPES = {bool: Boolean, int: BigInteger, float: Double, bytes: LargeBinary}


def _table(name: str, fields: dict[str, Any], *primary_key: str) -> Table:
    """Make a table from each column's Python type."""
    table = Table(name, metadata)
    for column, annotation in fields.items():
        kinds = {annotation, *typing.get_args(annotation)}
        kind = next((_TYPES[each] for each in _TYPES if each in kinds), Text)
        is_key, nullable = column in primary_key, type(None) in kinds
        table.append_column(
            Column(column, kind, primary_key=is_key, nullable=nullable, autoincrement=False)
        )
    return table


def _index(
    table: Table, *columns: str, where: Any = None, name: str = "", unique: bool = False
) -> None:
    Index(
        name or f"{table.name}_by_{columns[0]}",
        *(table.c[column] for column in columns),
        unique=unique,
        postgresql_where=where,
        sqlite_where=where,
    )


settings = _table("settings", {"name": str, "value": str}, "name")

nodes = _table("nodes", typing.get_type_hints(Node), "id")
_index(nodes, "url", unique=True)
_index(nodes, "ledger")

gaps = _table("gaps", typing.get_type_hints(Gap), "node_id", "reason", "bucket")
_index(gaps, "until")

# Each row of these two is an accounting.record.Record.
_RECORD = {"key": str, "job_key": str, "job_id": int, "cluster": str, "start": int, "end": int}
_RECORD_DATA = {"waypoints": bytes | None, "data": bytes}
_OF_A_RUN = {"node_id": int | None, "host": str, "shift": int, "is_lost": bool, "is_open": bool}
runs = _table("runs", _RECORD | _OF_A_RUN | _RECORD_DATA, "key")
IS_OPEN = runs.c.is_open.is_(True)
_index(runs, "job_key")
_index(runs, "end", "key")
_index(runs, "node_id", where=IS_OPEN, name="open_runs_by_node")

_DATES = dict.fromkeys(["start", "submitted", "eligible"], int | None)
attempts = _table("attempts", _RECORD | _DATES | _RECORD_DATA, "key")
_index(attempts, "job_key")

# See store.imports and store.forgetting.
imports = _table("imports", {"cluster": str, "since": int, "until": int}, "cluster", "since")
forgotten = _table("forgotten", {"alias": str, "digest": str, "until": int}, "alias")

# A model.profile.Trace. `end` is the run's.
profiles = _table(
    "profiles",
    {"key": str, "end": int, "started": float, "tick": float}
    | {"points": bytes, "figure_points": bytes},
    "key",
)
_index(profiles, "end")

# See accounting.job_row.
jobs = _table(
    "jobs",
    dict.fromkeys(["id", "start", "end", *MEASURES, "record_count"], int)
    | dict.fromkeys(["has_run", "is_mixed", "measured", "in_scheduler"], bool)
    | {"wait": int | None}
    | dict.fromkeys(["array_number", *OF_AN_ATTEMPT], str | None)
    | dict.fromkeys(["state", "cluster", "job_key", "scheduler", "jobid"], str)
    | {"number": str}  # what every spelling of its id starts with
    | dict.fromkeys(["array_id", "name", "verdicts", "differs_in"], str | None)
    | dict.fromkeys(SIDES, float | None),
    "id",
)
HAS_VERDICTS = jobs.c.verdicts.is_not(None)
_index(jobs, "end", where=HAS_VERDICTS, name="jobs_with_verdicts_by_end")
# Its slices may lie in different groups, or leave out some of the days between its dates.
IS_MIXED = jobs.c.is_mixed.is_(True)
_index(jobs, "end", where=IS_MIXED, name="mixed_jobs_by_end")
IS_UNFINISHED = jobs.c.state != sql.literal_column("'finished'")
_index(jobs, "end", where=IS_UNFINISHED, name="unfinished_jobs_by_end")
_index(jobs, "number")
_index(jobs, "array_number", "array_id", where=jobs.c.array_number.is_not(None))
_index(jobs, "end", where=jobs.c.array_number.is_not(None), name="tasks_by_end")
_index(jobs, "end", "id")
_index(jobs, "user", "end")
_index(jobs, "account", "end")

# See accounting.slices.
_GROUP = {name: DIMENSIONS[name].kind for name in STORED_DIMENSIONS}
_AMOUNTS = dict.fromkeys(MEASURES, int)
slices = _table(
    "slices",
    dict.fromkeys(["job_id", "attempt", "start", "end", "run_start", "cput_before"], int)
    | dict.fromkeys(["previous_day", "previous_day_on_host", "listed_job"], int)
    | _AMOUNTS
    | _GROUP
    | {"spans_days": bool, "run_key": str | None, "wait": int | None, "size": int | None},
)
_index(slices, "job_id")
_index(slices, "day")

# The slices added up, once for each of measures.ROLLUPS. They outlive cluster.keep_runs.
TOTALS_KEY = tuple(dict.fromkeys(["rollup", "day", *_GROUP, "previous_day", "listed_job"]))
totals = _table(
    "totals",
    dict.fromkeys(["previous_day", "listed_job", "jobs"], int)
    | _AMOUNTS
    | {"rollup": str}
    | _GROUP,
)
_index(totals, *TOTALS_KEY, unique=True)

# `rates` is the file's text, and `defaults` is JSON of those keys whose default has changed since.
# `later_rates` price what arrives after a re-rating.
# A month has `changed` when what was held in it may no longer be what was billed.
closed_months = _table(
    "closed_months",
    dict.fromkeys(["month", "since", "until", "closed_at"], int)
    | dict.fromkeys(["closed_by", "rates", "defaults", "gaps"], str)
    | {"changed": bool, "was_forced": bool, "later_rates": str | None}
    | {"account_parents": str | None},
    "month",
)

# `line` is a billing.Line in JSON, on the bill of `month`, for what was held in `of_month`.
bill_lines = _table(
    "bill_lines",
    {"month": int, "position": int, "of_month": int, "account": str, "user": str, "line": str}
    | {"kind": str},
    "month",
    "position",
)
_index(bill_lines, "of_month")

# The lines' costs, added up for balances. Money is text, here and below.
billed_days = _table("billed_days", {"account": str, "day": int, "cost": str})
grants = _table(
    "grants",
    {
        "account": str,
        "amount": str,
        "since": int,
        "until": int,
        "by": str,
        "at": int,
        "reason": str,
    },
)

# See store.account_trees, store.machine, store.waits and reports.digest.
members = _table("members", {"user": str, "account": str}, "user", "account")
machine = _table("machine", typing.get_type_hints(Stretch) | {"cluster": str, "is_event": bool})
_WAIT = {"month": int, "queue": str, "size": int, "wait": int}
waits = _table("waits", _WAIT | {"attempts": int}, *_WAIT)
digests = _table("digests", {"user": str, "sent_at": int}, "user")

# Sign-in links and browsers' sessions. Only a secret's SHA-256 is kept.
sign_ins = _table(
    "sign_ins",
    {"digest": str, "is_link": bool, "user": str, "has_token": bool, "is_operator": bool}
    | {"expires": int, "local_uid": int | None},
    "digest",
)
