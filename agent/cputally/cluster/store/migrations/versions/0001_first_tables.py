"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "bill_lines",
        sa.Column("month", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("of_month", sa.BigInteger, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("line", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("month", "position"),
    )
    op.create_index("bill_lines_by_of_month", "bill_lines", ["of_month"])
    op.create_table(
        "closed_months",
        sa.Column("month", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("closed_at", sa.BigInteger, nullable=False),
        sa.Column("closed_by", sa.Text, nullable=False),
        sa.Column("rates", sa.Text, nullable=False),
        sa.Column("gaps", sa.Text, nullable=False),
        sa.Column("changed", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("month"),
    )
    op.create_table(
        "gaps",
        sa.Column("node_id", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("bucket", sa.BigInteger, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=True),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sa.Column("detail", sa.Text, nullable=True),
        sa.Column("record", sa.LargeBinary, nullable=True),
        sa.PrimaryKeyConstraint("node_id", "reason", "bucket"),
    )
    op.create_index("gaps_by_until", "gaps", ["until"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("lineage", sa.Text, nullable=False),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("scheduler", sa.Text, nullable=False),
        sa.Column("jobid", sa.Text, nullable=False),
        sa.Column("array_id", sa.Text, nullable=True),
        sa.Column("number", sa.Text, nullable=False),
        sa.Column("array_number", sa.Text, nullable=True),
        sa.Column("name", sa.Text, nullable=True),
        sa.Column("user", sa.Text, nullable=True),
        sa.Column("account", sa.Text, nullable=True),
        sa.Column("queue", sa.Text, nullable=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=True),
        sa.Column("verdicts", sa.Text, nullable=True),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("end", sa.BigInteger, nullable=False),
        sa.Column("run_count", sa.BigInteger, nullable=False),
        sa.Column("measured", sa.Boolean, nullable=False),
        sa.Column("is_lower_bound", sa.Boolean, nullable=False),
        sa.Column("is_unregistered", sa.Boolean, nullable=False),
        sa.Column("lacks_hosts", sa.Boolean, nullable=False),
        sa.Column("cput", sa.BigInteger, nullable=False),
        sa.Column("allocated", sa.BigInteger, nullable=False),
        sa.Column("used", sa.BigInteger, nullable=False),
        sa.Column("idle", sa.BigInteger, nullable=False),
        sa.Column("is_told", sa.Boolean, nullable=False),
        sa.Column("told_cput", sa.BigInteger, nullable=True),
        sa.Column("disagreement", sa.Text, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("jobs_by_account", "jobs", ["account", "end"])
    op.create_index(
        "jobs_by_array_number",
        "jobs",
        ["array_number"],
        postgresql_where=sa.text("array_number IS NOT NULL"),
        sqlite_where=sa.text("array_number IS NOT NULL"),
    )
    op.create_index("jobs_by_end", "jobs", ["end", "id"])
    op.create_index(
        "jobs_with_verdicts_by_end",
        "jobs",
        ["end"],
        postgresql_where=sa.text("verdicts IS NOT NULL"),
        sqlite_where=sa.text("verdicts IS NOT NULL"),
    )
    op.create_index("jobs_by_number", "jobs", ["number"])
    op.create_index("jobs_by_user", "jobs", ["user", "end"])
    op.create_table(
        "nodes",
        sa.Column("id", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("is_retired", sa.Boolean, nullable=False),
        sa.Column("is_twin", sa.Boolean, nullable=False),
        sa.Column("interval", sa.BigInteger, nullable=False),
        sa.Column("version", sa.Text, nullable=True),
        sa.Column("contacted", sa.BigInteger, nullable=True),
        sa.Column("read_until", sa.BigInteger, nullable=True),
        sa.Column("problem", sa.Text, nullable=True),
        sa.Column("ledger", sa.Text, nullable=True),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("amendment", sa.BigInteger, nullable=False),
        sa.Column("last_record", sa.Text, nullable=True),
        sa.Column("boot_id", sa.Text, nullable=True),
        sa.Column("started", sa.BigInteger, nullable=True),
        sa.Column("unattributed", sa.BigInteger, nullable=False),
        sa.Column("dropped_records", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("nodes_by_ledger", "nodes", ["ledger"])
    op.create_index("nodes_by_url", "nodes", ["url"], unique=True)
    op.create_table(
        "profiles",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("end", sa.BigInteger, nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("tick", sa.Double, nullable=False),
        sa.Column("points", sa.LargeBinary, nullable=False),
        sa.Column("figure_points", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("profiles_by_end", "profiles", ["end"])
    op.create_table(
        "runs",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("digest", sa.BigInteger, nullable=False),
        sa.Column("lineage", sa.Text, nullable=False),
        sa.Column("measured", sa.Boolean, nullable=False),
        sa.Column("node_id", sa.BigInteger, nullable=True),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("scheduler", sa.Text, nullable=False),
        sa.Column("jobid", sa.Text, nullable=False),
        sa.Column("array_id", sa.Text, nullable=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=True),
        sa.Column("user", sa.Text, nullable=True),
        sa.Column("account", sa.Text, nullable=True),
        sa.Column("queue", sa.Text, nullable=True),
        sa.Column("is_registered", sa.Boolean, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("is_lower_bound", sa.Boolean, nullable=False),
        sa.Column("own_state", sa.Text, nullable=False),
        sa.Column("reported", sa.Text, nullable=True),
        sa.Column("killed_under", sa.Text, nullable=True),
        sa.Column("verdicts", sa.Text, nullable=True),
        sa.Column("oom_kills", sa.BigInteger, nullable=True),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("end", sa.BigInteger, nullable=False),
        sa.Column("is_long", sa.Boolean, nullable=False),
        sa.Column("shift", sa.BigInteger, nullable=False),
        sa.Column("walltime", sa.BigInteger, nullable=False),
        sa.Column("cput", sa.BigInteger, nullable=False),
        sa.Column("cpus", sa.BigInteger, nullable=True),
        sa.Column("claimed_cpus", sa.BigInteger, nullable=True),
        sa.Column("memory", sa.BigInteger, nullable=True),
        sa.Column("memory_peak", sa.BigInteger, nullable=True),
        sa.Column("gpus", sa.BigInteger, nullable=False),
        sa.Column("host_count", sa.BigInteger, nullable=False),
        sa.Column("gpus_measured", sa.BigInteger, nullable=False),
        sa.Column("gpus_busy", sa.BigInteger, nullable=False),
        sa.Column("gpus_idle", sa.BigInteger, nullable=False),
        sa.Column("energy", sa.BigInteger, nullable=False),
        sa.Column("io_read", sa.BigInteger, nullable=False),
        sa.Column("io_written", sa.BigInteger, nullable=False),
        sa.Column("midnights", sa.LargeBinary, nullable=False),
        sa.Column("job_id", sa.BigInteger, nullable=False),
        sa.Column("told_key", sa.Text, nullable=True),
        sa.Column("is_counted", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=True),
        sa.Column("held_cpus", sa.BigInteger, nullable=False),
        sa.Column("held_memory", sa.BigInteger, nullable=False),
        sa.Column("held_gpus", sa.BigInteger, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(
        "long_runs_by_end",
        "runs",
        ["end"],
        postgresql_where=sa.text("is_long IS true"),
        sqlite_where=sa.text("is_long IS 1"),
    )
    op.create_index(
        "open_runs_by_node",
        "runs",
        ["node_id"],
        postgresql_where=sa.text("is_open IS true"),
        sqlite_where=sa.text("is_open IS 1"),
    )
    op.create_index("runs_by_end", "runs", ["end", "key"])
    op.create_index("runs_by_lineage", "runs", ["lineage"])
    op.create_table(
        "settings",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("is_link", sa.Boolean, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("has_token", sa.Boolean, nullable=False),
        sa.Column("is_operator", sa.Boolean, nullable=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "totals",
        sa.Column("view", sa.BigInteger, nullable=False),
        sa.Column("bucket", sa.BigInteger, nullable=False),
        sa.Column("previous", sa.BigInteger, nullable=False),
        sa.Column("measured", sa.Boolean, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("lower_bounds", sa.BigInteger, nullable=False),
        sa.Column("unregistered", sa.BigInteger, nullable=False),
        sa.Column("lacking_hosts", sa.BigInteger, nullable=False),
        sa.Column("cput", sa.BigInteger, nullable=False),
        sa.Column("allocated", sa.BigInteger, nullable=False),
        sa.Column("used", sa.BigInteger, nullable=False),
        sa.Column("idle", sa.BigInteger, nullable=False),
        sa.Column("memory_held", sa.BigInteger, nullable=False),
        sa.Column("memory_judged", sa.BigInteger, nullable=False),
        sa.Column("memory_needed", sa.BigInteger, nullable=False),
        sa.Column("gpus_held", sa.BigInteger, nullable=False),
        sa.Column("metered_cput", sa.BigInteger, nullable=False),
        sa.Column("gpus_measured", sa.BigInteger, nullable=False),
        sa.Column("gpus_busy", sa.BigInteger, nullable=False),
        sa.Column("gpus_idle", sa.BigInteger, nullable=False),
        sa.Column("energy", sa.BigInteger, nullable=False),
        sa.Column("io_read", sa.BigInteger, nullable=False),
        sa.Column("io_written", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint(
            "view", "bucket", "previous", "measured", "account", "user", "queue", "host"
        ),
    )
