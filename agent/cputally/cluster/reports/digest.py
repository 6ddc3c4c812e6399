"""Writes the weekly mails, each from what its reader may see, and notes who has had one."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import DAY, SECOND
from cputally.cluster.reports import advice, bill
from cputally.cluster.reports.balance import BalanceQuestion, balance, is_running_out
from cputally.cluster.reports.context import Context, Viewer
from cputally.cluster.reports.jobs import JobRow
from cputally.cluster.reports.question import Owned, Question, Text, report
from cputally.cluster.reports.usage import UsageQuestion, usage
from cputally.cluster.store import rows
from cputally.cluster.store.tables import digests, jobs
from cputally.model.table import Json, Table, data_columns
from cputally.model.units import MONEY
from cputally.output import render
from cputally.util.text import printable
from cputally.util.units import count, format_hours

WEEK = 7  # days
WORST_KINDS = 3
MOST_ROWS = 30
_ADDRESS = re.compile(r"\w[\w.+-]*(@[A-Za-z0-9][A-Za-z0-9.-]*)?", re.ASCII)


class SentQuestion(Question):
    user: Text
    at: int | None = None  # None: never
    was_at: int | None = None


def _wasteful(context: Context) -> sql.ColumnElement[bool]:
    """Return which finished jobs left most of their CPUs or GPUs idle."""
    config, limits = context.config.cluster.digest, context.config.advice
    of_gpus = jobs.c.busy_gpu_seconds < jobs.c.measured_gpu_seconds * limits.gpu_underuse
    # A job that holds GPUs seldom needs its CPUs for much.
    of_cpus = jobs.c.judged_cput < jobs.c.judged_cpu_seconds * limits.underuse
    return sql.and_(
        jobs.c.state == "finished",
        of_gpus | (of_cpus & (jobs.c.gpu_seconds == 0)),
        sql.func.coalesce(jobs.c.account, "").not_in(config.exempt_accounts),
        sql.func.coalesce(jobs.c.queue, "").not_in(config.exempt_queues),
    )


def _idle(some: Sequence[JobRow]) -> tuple[float, float]:
    """Return the idle CPU seconds and GPU seconds."""
    cpus, gpus = (sum(getattr(row, f"idle_{of}_seconds") for row in some) for of in ("cpu", "gpu"))
    return cpus / SECOND, gpus / SECOND


def _weight(context: Context, some: Sequence[JobRow]) -> float:
    """Return their waste, of which 1 is enough to matter."""
    config, (cpus, gpus) = context.config.cluster.digest, _idle(some)
    return max(cpus / config.min_idle_cpu_hours, gpus / config.min_idle_gpu_hours) / 3600


def _in_words(some: Sequence[JobRow]) -> str:
    amounts = zip(_idle(some), ("CPU", "GPU"), strict=True)
    hours = " and ".join(f"{format_hours(idle)} {unit} hours" for idle, unit in amounts if idle)
    return f"{count(len(some), 'job')} left {hours} idle"


def _paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 76)


def _link(context: Context, page: str, **query: str) -> str:
    if not (url := context.config.cluster.url):
        return "`cputally link` signs your browser in to the cluster's pages."
    return f"{url.rstrip('/')}/{page}?{urlencode(query)}".removesuffix("?")


def _about_waste(context: Context, since: int) -> Iterator[str]:
    user = context.viewer.name
    chosen = (jobs.c.user == user) & (jobs.c.end > since) & (jobs.c.end <= context.now)
    wasteful = context.connection.execute(jobs.select().where(chosen, _wasteful(context))).all()
    if _weight(context, wasteful) < 1:
        return
    words = f"Since {context.calendar.local(since):%Y-%m-%d}, your {_in_words(wasteful)}."
    ids = [row.id for row in wasteful]
    costs, currency = bill.costs_of_jobs(
        context, context.books(Owned()), ids, context.calendar.all_time
    )
    if idle_cost := sum(each.idle_cost for each in costs.values()):
        words += f" That cost {MONEY.show(idle_cost)} {currency}."
    yield _paragraph(f"{words} A job that asks for less also starts sooner.")
    kinds = sorted(advice.by_kind(wasteful).items(), key=lambda kind: -_weight(context, kind[1]))
    latest = advice.latest_by_kind(context, user)
    for name, own in kinds[:WORST_KINDS]:
        example = max(own, key=lambda row: _weight(context, [row]))
        jobid = example.array_id or example.jobid
        yield _paragraph(f"- {name}: {_in_words(own)}. See `cputally job {jobid}`.")
        for each in advice.advice_from(context, latest.get(name, own)):
            if lines := each.answer.request_lines:
                yield "\n".join(f"    {printable(line)}" for line in lines)
    yield f"`cputally advise` has this for all your jobs.\n{_link(context, 'advice')}"


def _as_text(table: Table, *names: str) -> str:
    return "\n".join(f"    {line}" for line in render.text_lines(table.only(*names)))


def _about_accounts(context: Context, since: int) -> Iterator[str]:
    today, managed = context.calendar.day_of(context.now), context.viewer.accounts
    dates = {"since": f"@{since / SECOND:f}", "until": f"@{context.now / SECOND:f}"}
    used = usage(context, UsageQuestion(by="account,user", sort="idle_cpu_seconds", **dates))
    if own := [row for row in used.rows if row["account"] in managed]:
        yield f"The CPU hours of your accounts since {context.calendar.local(since):%Y-%m-%d}:"
        shown = replace(used, rows=own[:MOST_ROWS], total=None)
        yield _as_text(shown, "account", "user", "jobs", "allocated_cpu_seconds", "efficiency")
        if rest := len(own[MOST_ROWS:]):
            yield f"`cputally usage --by account,user` also has the other {rest}."
    balances = balance(context, BalanceQuestion()) if context.config.cluster.rates else None
    left = [row for row in (balances.rows if balances else ()) if row["account"] in managed]
    ending = [row for row in left if is_running_out(row, today)]
    if not (own or any(not row["is_spent"] for row in ending)):
        return
    for row in ending:
        verb = "ran out" if row["is_spent"] else "will, at the present rate, run out"
        yield _paragraph(f"Warning: the grants of {row['account']} {verb} on {row['runs_out']}.")
    if balances and left:
        yield f"{printable(balances.title)}:"
        yield _as_text(replace(balances, rows=left), "account", "spent", "remaining", "runs_out")
    yield _link(context, "accounts")


def _mail(context: Context, user: str, last: int | None) -> Json | None:
    config, since = context.config.cluster.digest, max(last or 0, context.now - WEEK * DAY)
    # Never as an admin: a mail is read in places where the pages are not.
    own = context.seen_by(Viewer.of(user, context.config.cluster)._replace(is_admin=False))
    waste = list(_about_waste(own, since))
    accounts = list(_about_accounts(own, since)) if own.viewer.accounts else []
    if not (waste or accounts):
        return None
    address = config.addresses.get(user, f"{user}@{config.domain}" if config.domain else user)
    subject = "Your jobs could ask for less" if waste else "Your accounts' week on the cluster"
    if any(part.startswith("Warning") for part in accounts):
        subject += ", and a grant is running out"
    body = "\n\n".join([f"Hello {printable(user)},", *waste, *accounts]) + "\n"
    to = address if _ADDRESS.fullmatch(address) else None
    return {"user": user, "to": to, "subject": subject, "body": body, "was_at": last}


@report("digest")
def digest(context: Context, asked: Question) -> Table:
    context.viewer.must_be_admin("see the weekly mails")
    cluster, day_of = context.config.cluster, context.calendar.day_of
    config, week_ago = cluster.digest, context.now - WEEK * DAY
    cpus, gpus = (sql.func.sum(jobs.c[f"idle_{of}_seconds"]) / 3600e6 for of in ("cpu", "gpu"))
    wasters: Any = sql.select(jobs.c.user).where(jobs.c.end > week_ago, _wasteful(context))
    wasters = wasters.group_by(jobs.c.user).having(
        (cpus >= config.min_idle_cpu_hours) | (gpus >= config.min_idle_gpu_hours)
    )
    users = set(context.connection.scalars(wasters)).union(*cluster.managers.values())
    last = {row.user: row.sent_at for row in context.connection.execute(digests.select())}
    mails = (
        _mail(context, user, last.get(user))
        for user in sorted(users - {None, *config.exempt_users})
        # By days, so that a timer that is a few seconds early skips no week.
        if user not in last or day_of(context.now) - day_of(last[user]) >= WEEK
    )
    columns = data_columns(["user", "to", "subject", "body"])
    return Table(columns, list(filter(None, mails)), gaps=[], about={"at": context.now})


@report("digest_sent", writes="send the weekly mails")
def digest_sent(context: Context, asked: SentQuestion) -> Json:
    """Change when a user was last mailed, unless another run has just done that."""
    theirs = digests.c.user == asked.user
    if context.connection.scalar(sql.select(digests.c.sent_at).where(theirs)) != asked.was_at:
        return {"changed": False}
    context.connection.execute(digests.delete().where(theirs))
    if asked.at:
        rows.insert(context.connection, digests, [{"user": asked.user, "sent_at": asked.at}])
    return {"changed": True}
