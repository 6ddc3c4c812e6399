"""Adds departments, grants, the machine's size, waits, and who was mailed."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text

revision = "0003"
down_revision = "0002"


def _table(name: str, key: str, **columns: Any) -> None:
    op.create_table(
        name,
        *(
            Column(each, kind, primary_key=each in key.split(), nullable=False, autoincrement=False)
            for each, kind in columns.items()
        ),
    )


def upgrade() -> None:
    whole = BigInteger
    op.add_column("closed_months", Column("account_parents", Text))
    _table("members", "user account", user=Text, account=Text)
    dates = {"since": whole, "until": whole}
    _table("grants", "", account=Text, amount=Text, **dates, by=Text, at=whole, reason=Text)
    _table("billed_days", "", account=Text, day=whole, cost=Text)
    sizes = {"cpus": whole, "memory": whole, "gpus": whole, "is_down": Boolean}
    _table("machine", "", **dates, queue=Text, host=Text, **sizes, cluster=Text, is_event=Boolean)
    key = "month queue size wait"
    _table("waits", key, month=whole, queue=Text, size=whole, wait=whole, attempts=whole)
    _table("digests", "user", user=Text, sent_at=whole)
