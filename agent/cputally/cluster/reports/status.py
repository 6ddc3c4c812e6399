"""The service's state, for `doctor`: who the asker is taken for, and whether nodes are read."""

import sqlalchemy as sql

from cputally import __version__
from cputally.cluster.accounting.calendar import DAY, Period, month_name
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.gaps import of_hosts
from cputally.cluster.reports.question import Question, report
from cputally.cluster.store.nodes import load_nodes
from cputally.cluster.store.tables import closed_months, imports, nodes
from cputally.model.table import Json


@report("status")
def status(context: Context, asked: Question) -> Json:
    last_day = Period(context.now - DAY, context.calendar.all_time.until)
    read_until = context.connection.scalar(sql.select(sql.func.max(imports.c.until)))
    last_closed = context.connection.scalar(sql.select(sql.func.max(closed_months.c.month)))
    return {
        "version": __version__,
        "user": context.viewer.name,
        "is_admin": context.viewer.is_admin,
        "manages": list(context.viewer.accounts),
        "time_zone": context.calendar.zone.key,
        "nodes": sum(
            not node.has_no_agent for node in load_nodes(context.connection, ~nodes.c.is_retired)
        ),
        "scheduler_read_until": context.calendar.show(read_until) if read_until else None,
        "last_closed": last_closed and month_name(last_closed),
        "gaps": list(of_hosts(context, last_day))[:100],
    }
