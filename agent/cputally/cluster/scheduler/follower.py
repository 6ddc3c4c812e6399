"""Reads a scheduler's history, and then keeps up with it, in bounded windows of time."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

import sqlalchemy as sql

from cputally.cluster.accounting.availability import Stretch
from cputally.cluster.accounting.calendar import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Period,
    month_before,
    month_of,
    seconds,
)
from cputally.cluster.accounting.coverage import Gap
from cputally.cluster.accounting.record import Record
from cputally.cluster.scheduler.commands import Stopped, TooMuch
from cputally.cluster.scheduler.importer import Importer
from cputally.cluster.store import account_trees, clusters, imports, machine, rows
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import ingest
from cputally.cluster.store.nodes import write_gaps
from cputally.cluster.store.records import load_records
from cputally.cluster.store.tables import IS_UNFINISHED, gaps, jobs
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.util.progress import progress_teller

log = logging.getLogger(__name__)

SHORTEST, LONGEST = HOUR, 16 * DAY  # windows
FEW, MANY = 5000, 50_000  # attempts in one
SETTLES_WITHIN = 10 * SECOND  # a record reaches the scheduler's accounting a moment late
OVERLAP = 10 * MINUTE


class Scheduler(Protocol):
    """Each method raises CputallyError if the scheduler cannot be asked."""

    def cluster_name(self) -> str | None: ...
    def check_access(self) -> None: ...
    def earliest(self) -> int: ...
    def hosts(self) -> list[str]: ...
    def host_states(self) -> list[machine.HostState]: ...
    def events(self, since: int) -> list[Stretch] | None: ...
    def accounts(
        self, cluster: str | None
    ) -> tuple[dict[str, str], list[tuple[str, str]]] | None: ...
    def jobs(self, period: Period, complain: Callable[[str], None]) -> Iterator[Job]: ...


class Follower:
    def __init__(
        self, database: db.Database, scheduler: Scheduler, cluster: str, stop: threading.Event
    ) -> None:
        self._scheduler = scheduler
        self.records = 0  # new or changed
        self._database, self._stop = database, stop
        self._name = cluster or None
        self._cluster: str | None = None  # as it is stored
        self._window, self._longest = DAY, LONGEST
        self._since = self._fresh_since = 0  # where the history, and its latest new part, begin
        self._events_since = 0
        self._checked_until = 0  # how far back the current round of second looks has come

    def catch_up(self, history: int) -> None:
        """Read all that is missing of the latest `history`, the newest first."""
        now = db.now()
        self._scheduler.check_access()
        if self._cluster is None:
            self._name = self._name or self._scheduler.cluster_name()
            with self._database.writing() as connection:
                self._cluster = clusters.check_name(
                    clusters.name_for_import(connection, self._name)
                )
                imports.add(connection, self._cluster)
        with self._database.reading() as connection:
            calendar = rows.calendar_of(connection)
            read = imports.covered(connection)[self._cluster]
        self._since = max(
            now - history, self._scheduler.earliest(), calendar.start_of(calendar.first_kept_day)
        )
        parts = imports.missing(read, Period(self._since, now - SETTLES_WITHIN))
        self._fresh_since = parts[-1].since if parts else now
        progress = progress_teller(log.info, "days of the scheduler's records")
        for part in reversed(parts or [Period(now - OVERLAP, now - SETTLES_WITHIN)]):
            until = part.until
            while until > part.since:
                until = self._read_back_from(until, part.since)
                progress((now - until) // DAY, (now - self._since) // DAY)
        self._advance_pbs_jobs(now)

    def hosts(self) -> list[str]:
        return self._scheduler.hosts()

    def read_machine(self) -> None:
        """Store the hosts' sizes and outages."""
        assert self._cluster is not None
        now, since = db.now(), self._events_since or max(self._since, DAY)
        events, hosts = self._scheduler.events(since), self._scheduler.host_states()
        with self._database.writing() as connection:
            if events:
                machine.store_events(connection, self._cluster, events, since)
            if hosts:
                machine.store_hosts(connection, self._cluster, hosts, now, as_whole=events is None)
        self._events_since = now - DAY

    def read_accounts(self) -> None:
        if found := self._scheduler.accounts(self._name):
            with self._database.writing() as connection:
                account_trees.store_schedulers(connection, *found)

    def look_again(self, at_everything: bool = False) -> None:
        """Read one more window of this month and the two before, to see later corrections."""
        calendar = self._database.calendar
        month = month_before(month_before(month_of(calendar.day_of(db.now()))))
        since = max(calendar.start_of(month), self._since)
        if self._checked_until <= since:
            self._checked_until = self._fresh_since
        while self._checked_until > since:
            self._checked_until = self._read_back_from(self._checked_until, since)
            if not at_everything:
                return

    def _read_back_from(self, until: int, limit: int) -> int:
        """Read one window that ends there, and return where it began."""
        window, began = Period(max(until - self._window, limit), until), time.monotonic()
        try:
            attempts = self._read(window)
        except TooMuch:
            if window.until - window.since <= SHORTEST:
                raise
            self._window = self._longest = max((window.until - window.since) // 2, SHORTEST)
            return until
        if attempts > MANY:
            self._window = max(self._window // 2, SHORTEST)
        elif attempts < FEW and window.until - window.since == self._window:
            self._window = min(self._window * 2, self._longest)
        # The scheduler gets as long a rest as a large answer took.
        if self._stop.wait(time.monotonic() - began if attempts > FEW else 0):
            raise Stopped
        return window.since

    def _read(self, window: Period) -> int:
        def go_on(*_: int) -> None:
            if self._stop.is_set():
                raise Stopped

        assert self._cluster is not None
        problems: list[str] = []
        importer = Importer(self._database, self._name, problems.append, go_on)
        asked = Period(window.since - OVERLAP, window.until + SETTLES_WITHIN)
        importer.store(self._scheduler.jobs(asked, problems.append))
        self.records += importer.counts["new"] + importer.counts["changed"]
        for problem in problems[:3]:
            log.warning("%s", problem)
        with self._database.writing() as connection:
            for cluster in {self._cluster, *importer.clusters}:
                imports.add(connection, cluster, window)
            _note_problems(connection, window, bool(problems))
        return importer.counts.total()

    def _advance_pbs_jobs(self, now: int) -> None:
        """Count PBS's running jobs up to now, as its log is silent between their start and end."""
        with self._database.writing() as connection:
            is_theirs = jobs.c.scheduler.in_(["pbs", "torque"]) & (jobs.c.cluster == self._cluster)
            keys = connection.scalars(sql.select(jobs.c.job_key).where(IS_UNFINISHED, is_theirs))
            later = []
            for record in load_records(connection, "job_key", set(keys)).values():
                own = record.content
                # Without a limit, one whose end was never logged would be charged for ever.
                if isinstance(own, Attempt) and own.start and own.walltime_limit and not own.end:
                    so_far = min(round(seconds(now) - own.start), own.walltime_limit)
                    running = replace(own, state="running", walltime=so_far)
                    later.append(Record.of_attempt(running, record.cluster))
            ingest(connection, later)


def _note_problems(connection: sql.Connection, window: Period, has_problems: bool) -> None:
    """Make the window a gap if some of it could not be read, in place of what was noted before."""
    is_within = (gaps.c.reason == "bad_import") & (gaps.c.since < window.until)
    is_within &= gaps.c.until > window.since
    earlier = [
        Period(*row)
        for row in connection.execute(sql.select(*gaps.c["since", "until"]).where(is_within))
    ]
    connection.execute(gaps.delete().where(is_within))
    rest = [part for each in earlier for part in imports.missing([window], each)]
    bad = [*rest, window] if has_problems else rest
    write_gaps(connection, [Gap(0, "bad_import", each.since, *each) for each in bad])
