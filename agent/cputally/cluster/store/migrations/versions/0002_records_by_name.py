"""Keeps only the records as sources, stores figures by name, and lets the rest be derived."""

import json
import struct
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, LargeBinary, Text

revision = "0002"
down_revision = "0001"

SECOND, MIB = 10**6, 1 << 20
# Each column of the old totals, and the measure that it is.
MEASURES = {
    "cput": "cput",
    "allocated": "allocated_cpu_seconds",
    "used": "judged_cput",
    "idle": "idle_cpu_seconds",
    "memory_held": "memory_gib_seconds",
    "memory_judged": "judged_gib_seconds",
    "memory_needed": "peak_gib_seconds",
    "gpus_held": "gpu_seconds",
    "metered_cput": "metered_cput",
    "gpus_measured": "measured_gpu_seconds",
    "gpus_busy": "busy_gpu_seconds",
    "gpus_idle": "idle_gpu_seconds",
    "energy": "energy_joules",
    "io_read": "io_read_bytes",
    "io_written": "io_write_bytes",
}
# What format 0001 stored by position: a charge before its two costs, and a run at a midnight.
CHARGE = (
    "allocated cput idle memory_held gpus_held gpus_measured gpus_idle energy io_read io_written"
)
MIDNIGHT = struct.Struct("<9q")
MIDNIGHT_SECONDS = "walltime cput gpu_measured_seconds gpu_busy_seconds gpu_idle_seconds"
MIDNIGHT_WHOLE = "energy_joules io_read_bytes io_write_bytes"


def upgrade() -> None:
    settings = {row["name"]: row["value"] for row in _rows("SELECT * FROM settings")}
    zone = ZoneInfo(settings.get("time_zone", "UTC"))
    kept_since = int(settings.get("kept_since", -(1 << 62)))
    _convert_bills(zone, kept_since)
    _convert_totals(_day_of(kept_since, zone) if "kept_since" in settings else None)
    _convert_runs()
    _add_coverage()
    op.add_column("sign_ins", Column("local_uid", BigInteger))


def _add_coverage() -> None:
    """Add what tells how far back each source reaches. No import so far proved a period."""
    op.add_column("nodes", Column("retired_at", BigInteger))
    op.add_column(
        "nodes", Column("is_optional", Boolean, nullable=False, server_default=sql.false())
    )
    now = round(datetime.now().timestamp()) * SECOND
    op.execute(  # a node that was only renamed has its ledger under another URL
        f"UPDATE nodes SET retired_at = {now} WHERE is_retired AND NOT EXISTS "
        "(SELECT 1 FROM nodes other WHERE other.ledger = nodes.ledger AND other.id != nodes.id)"
    )
    op.create_table(
        "imports",
        Column("cluster", Text, primary_key=True),
        Column("since", BigInteger, primary_key=True, autoincrement=False),
        *_columns(BigInteger, "until"),
    )
    op.execute("INSERT INTO imports SELECT DISTINCT cluster, 0, 0 FROM attempts")
    op.create_table(
        "forgotten",
        Column("alias", Text, primary_key=True),
        *_columns(Text, "digest"),
        *_columns(BigInteger, "until"),
    )
    (first,) = _rows("SELECT min(start) AS start FROM runs")
    if first["start"] is not None:
        _set("recorded_since", first["start"])


def _rows(query: str, **parameters: object) -> Iterator[Any]:
    return iter(op.get_bind().execute(sql.text(query), parameters).mappings().all())


def _set(name: str, value: object) -> None:
    statement = sql.text("INSERT INTO settings VALUES (:name, :value)")
    op.get_bind().execute(statement, {"name": name, "value": json.dumps(value)})


def _day_of(moment: int, zone: ZoneInfo) -> int:
    return datetime.fromtimestamp(moment // SECOND, zone).toordinal()


def _start_of(day: int, zone: ZoneInfo) -> int:
    return round(datetime.combine(date.fromordinal(day), time(), zone).timestamp()) * SECOND


def _columns(kind: Any, names: str, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names.split()]


def _convert_runs() -> None:
    for index in "runs_by_lineage", "runs_by_end", "long_runs_by_end", "open_runs_by_node":
        op.drop_index(index)
    op.rename_table("runs", "old_runs")

    def record_table(name: str, *own: Column[Any]) -> sql.Table:
        return op.create_table(
            name,
            *_columns(Text, "key job_key cluster"),
            *_columns(BigInteger, "job_id end"),
            *own,
            Column("waypoints", LargeBinary),
            Column("data", LargeBinary, nullable=False),
            sql.PrimaryKeyConstraint("key", name=f"{name}_by_key"),
        )

    runs = record_table(
        "runs",
        *_columns(BigInteger, "start shift"),
        *_columns(Boolean, "is_lost is_open"),
        Column("node_id", BigInteger),
        Column("host", Text, nullable=False),
    )
    attempts = record_table("attempts", *_columns(BigInteger, "start submitted eligible", True))
    page = "SELECT * FROM old_runs WHERE key > :last ORDER BY key LIMIT 5000"
    last = ""
    while old := list(_rows(page, last=last)):
        last = old[-1]["key"]
        op.bulk_insert(runs, [_run(row) for row in old if row["measured"]])
        op.bulk_insert(attempts, [_attempt(row) for row in old if not row["measured"]])
    op.drop_table("old_runs")
    op.create_index("runs_by_job_key", "runs", ["job_key"])
    op.create_index("runs_by_end", "runs", ["end", "key"])
    is_open = sql.column("is_open").is_(True)
    op.create_index(
        "open_runs_by_node", "runs", ["node_id"], postgresql_where=is_open, sqlite_where=is_open
    )
    op.create_index("attempts_by_job_key", "attempts", ["job_key"])


def _record(row: Any) -> dict[str, Any]:
    return {name: row[name] for name in ("job_id", "cluster", "start", "end")} | {
        "job_key": row["lineage"]
    }


def _run(row: Any) -> dict[str, Any]:
    waypoints = [
        {"moment": moment}
        | {name: n / SECOND for name, n in zip(MIDNIGHT_SECONDS.split(), rest[:5], strict=True)}
        | dict(zip(MIDNIGHT_WHOLE.split(), rest[5:], strict=True))
        for moment, *rest in MIDNIGHT.iter_unpack(row["midnights"])
    ]
    return _record(row) | {
        **{name: row[name] for name in ("key", "node_id", "host", "shift")},
        "is_open": bool(row["is_open"]),
        "is_lost": row["digest"] == 0,
        "waypoints": json.dumps(waypoints).encode() if waypoints else None,
        "data": bytes(row["record"]),
    }


def _attempt(row: Any) -> dict[str, Any]:
    old = json.loads(bytes(row["record"]))
    facts = old["facts"] | {"raw_id": old.get("raw_id"), "host_names": old.get("hosts", [])}
    breach = "rule action message measured requested arithmetic elapsed_seconds detail"
    facts["breaches"] = [
        dict(zip(breach.split(), b, strict=False)) for b in facts.get("breaches", ())
    ]
    submitted = facts.get("submitted")
    return _record(row) | {
        "key": row["key"].removeprefix("told:"),
        "submitted": submitted and round(submitted * SECOND),
        "eligible": None,
        "waypoints": None,
        "data": json.dumps({name: v for name, v in facts.items() if v not in (None, [])}).encode(),
    }


def _convert_totals(first_kept_day: int | None) -> None:
    """Keep the totals of the days whose jobs were dropped. The others are derived again."""
    old = list(
        _rows("SELECT * FROM totals WHERE view IN (0, 2) AND bucket < :day", day=first_kept_day)
    )
    op.drop_table("totals")
    totals = op.create_table(
        "totals",
        *_columns(Text, "rollup account user queue host lacks"),
        *_columns(
            BigInteger, "day month previous_day jobs judged_cpu_seconds unmeasured_cpu_seconds"
        ),
        *_columns(BigInteger, " ".join(MEASURES.values())),
        Column("measured", Boolean, nullable=False),
    )
    new = []
    for row in old:
        day = row["bucket"]
        key = {name: row[name] for name in ("account", "user", "queue", "host")} | {
            "rollup": "by host" if row["view"] else "by owner",
            "day": day,
            "month": date.fromordinal(day).replace(day=1).toordinal(),
            "previous_day": row["previous"],
            "measured": bool(row["measured"]),
        }
        amounts = {name: row[column] for column, name in MEASURES.items()}
        amounts["judged_cpu_seconds"] = row["allocated"]
        amounts["unmeasured_cpu_seconds"] = 0 if row["measured"] else row["allocated"]
        counts = {name: row[name] for name in ("lower_bounds", "unregistered", "lacking_hosts")}
        counts["" if row["measured"] else "no_record"] = row["jobs"] - sum(counts.values())
        for lacks, jobs in counts.items():
            if jobs:
                new.append(key | amounts | {"lacks": lacks, "jobs": jobs})
                amounts = dict.fromkeys(amounts, 0)
    op.bulk_insert(totals, new)
    if first_kept_day:
        _set("first_kept_day", first_kept_day)


def _charge(old: list[Any], measured: bool, sign: int = 1) -> dict[str, Any]:
    amounts = {MEASURES[name]: sign * n for name, n in zip(CHARGE.split(), old, strict=False) if n}
    if not measured:
        amounts["unmeasured_cpu_seconds"] = sign * old[0]
    cost, idle_cost = (f"{sign * Decimal(each):f}" for each in old[-2:])
    return {"amounts": amounts, "cost": cost, "idle_cost": idle_cost}


def _convert_bills(zone: ZoneInfo, kept_since: int) -> None:
    """Store the lines by name, and take what each month came to by the old rules off its books."""
    months, lines = (
        list(_rows("SELECT * FROM closed_months")),
        list(_rows("SELECT * FROM bill_lines")),
    )
    op.drop_table("closed_months")
    closed_months = op.create_table(
        "closed_months",
        Column("month", BigInteger, primary_key=True, autoincrement=False),
        *_columns(BigInteger, "since until closed_at"),
        *_columns(Text, "closed_by rates defaults gaps"),
        *_columns(Boolean, "changed was_forced"),
        Column("later_rates", Text),
    )
    op.execute("DELETE FROM bill_lines")
    op.add_column("bill_lines", Column("kind", Text, nullable=False, server_default=""))
    on_bill, billed = defaultdict(list), defaultdict(list)
    for row in sorted(lines, key=lambda row: row["position"]):
        old = json.loads(row["line"])
        billed[row["of_month"]].append(old)
        on_bill[row["month"]].append(
            old
            | {"kind": "charge" if row["month"] == row["of_month"] else "adjustment"}
            | {"charge": _charge(old["charge"], old["measured"])}
            | {"days": {day: _charge(each, old["measured"]) for day, each in old["days"].items()}}
        )
    for row in months:
        month = row["month"]
        days = range(month, date.fromordinal(month + 31).replace(day=1).toordinal())
        since, until = _start_of(days.start, zone), _start_of(days.stop, zone)
        added = {"since": since, "until": until, "defaults": '{"charge_unmeasured": false}'}
        op.bulk_insert(
            closed_months, [{**row, "changed": bool(row["changed"]), "was_forced": False, **added}]
        )
        rates = tomllib.loads(row["rates"].removeprefix("\ufeff"), parse_float=Decimal)
        are_sums = all(rate.get("combine", "sum") == "sum" for rate in rates["rates"])
        worth = billed[month]
        if row["changed"] and (are_sums or since >= kept_since):
            pieces = _pieces_of_totals(days) if are_sums else _pieces_of_jobs(days, zone)
            worth = [line | {"of_month": month} for line in _priced(pieces, rates)]
        on_bill[month] += [
            old
            | {
                "kind": "baseline",
                "days": {},
                "charge": _charge(old["charge"], old["measured"], -1),
            }
            for old in worth
        ]
    names = "month", "position", "of_month", "account", "user", "line", "kind"
    op.bulk_insert(
        sql.table("bill_lines", *map(sql.column, names)),
        [
            {
                "month": month,
                "position": position,
                "of_month": line["of_month"],
                "kind": line["kind"],
            }
            | {
                "account": line["account"] or "",
                "user": line["user"] or "",
                "line": json.dumps(line),
            }
            for month, own in on_bill.items()
            for position, line in enumerate(own)
        ],
    )
    if months:
        _set("months_without_baseline", [row["month"] for row in months])


Piece = tuple[tuple[Any, ...], int, Any]  # its line's key, its day, and the old totals' columns


def _pieces_of_totals(days: range) -> Iterator[Piece]:
    query = "SELECT * FROM totals WHERE view = 0 AND bucket BETWEEN :first AND :last"
    for row in _rows(query, first=days[0], last=days[-1]):
        yield (row["account"], row["user"], row["queue"], row["measured"]), row["bucket"], row


def _pieces_of_jobs(days: range, zone: ZoneInfo) -> Iterator[Piece]:
    query = """
        SELECT jobs.account, jobs."user", jobs.queue, job_id, runs.measured, runs.start, midnights,
            held_cpus, held_memory, held_gpus, walltime, runs.cput, gpus_measured, gpus_busy,
            gpus_idle, energy, io_read, io_written
        FROM runs JOIN jobs ON jobs.id = job_id
        WHERE is_counted AND runs."end" > :since AND runs.start < :until
    """
    counters = "walltime cput gpus_measured gpus_busy gpus_idle energy io_read io_written"
    held: dict[Any, Counter[str]] = defaultdict(Counter)
    for run in _rows(query, since=_start_of(days.start, zone), until=_start_of(days.stop, zone)):
        points = [(run["start"], *[0] * 8), *MIDNIGHT.iter_unpack(run["midnights"])]
        points.append((0, *(run[name] for name in counters.split())))
        has_idle = run["held_cpus"] * run["walltime"] // 1000 > run["cput"]
        owner = run["account"], run["user"], run["queue"], run["measured"]
        for early, late in pairwise(points):
            for sign, point in (1, late), (-1, early):
                so_far = dict(zip(counters.split(), point[1:], strict=True))
                so_far["allocated"] = run["held_cpus"] * point[1] // 1000
                so_far["idle"] = so_far["allocated"] - so_far["cput"] if has_idle else 0
                so_far["memory_held"] = run["held_memory"] // MIB * point[1] // SECOND
                so_far["gpus_held"] = run["held_gpus"] * point[1] // 1000
                piece = held[owner, _day_of(early[0], zone), run["job_id"]]
                piece.update({name: sign * amount for name, amount in so_far.items()})
    return ((owner, day, amounts) for (owner, day, _), amounts in held.items() if day in days)


def _priced(pieces: Iterator[Piece], rates: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the lines that the release of format 0001 would have charged."""

    def first_day(rate: dict[str, Any]) -> int:
        return date.fromisoformat(str(rate.get("since", date.min))[:10]).toordinal()

    def cost(rate: dict[str, Any], cpus: int, memory: int, gpus: int) -> Fraction:
        cpu, mem, gpu = (
            Fraction(rate.get(price, 0)) * amount / (3600 * steps)
            for price, amount, steps in (
                ("cpu_hour", cpus, SECOND),
                ("memory_gib_hour", memory, 1024),
                ("gpu_hour", gpus, SECOND),
            )
        )
        ways = {"max": max(cpu, mem, gpu), "max_plus_gpus": max(cpu, mem) + gpu}
        return Fraction(ways.get(rate.get("combine", "sum"), cpu + mem + gpu))

    sums: dict[Any, list[Any]] = defaultdict(lambda: [0] * 12)
    for (account, user, queue, measured), day, held in pieces:
        fitting = [r for r in rates["rates"] if r.get("queue") in (queue or None, None)]
        fitting = [r for r in fitting if first_day(r) <= day]
        if account and fitting and (measured or rates.get("charge_unmeasured")):
            rate = max(fitting, key=lambda rate: ("queue" in rate, first_day(rate)))
            cpus, memory, gpus = held["allocated"], held["memory_held"], held["gpus_held"]
            whole = cost(rate, cpus, memory, gpus)
            used = cost(rate, cpus - held["idle"], memory, max(gpus - held["gpus_idle"], 0))
            own = sums[account, user or None, queue or None, bool(measured)]
            for index, more in enumerate([*(held[n] for n in CHARGE.split()), whole, whole - used]):
                own[index] += more
    decimals = rates.get("decimals", 2)
    for key, own in sums.items():
        money = (Decimal(round(each * 10**decimals)).scaleb(-decimals) for each in own[-2:])
        named = dict(zip(("account", "user", "queue", "measured"), key, strict=True))
        yield named | {"charge": [*own[:-2], *money]}
