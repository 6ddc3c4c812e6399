"""Polls every listed node, many at a time, and backs off from those that fail."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from cputally.cluster.accounting.calendar import microseconds
from cputally.cluster.accounting.coverage import Node
from cputally.cluster.accounting.record import Record
from cputally.cluster.collect.agent_reader import AgentReader, NoAnswer
from cputally.cluster.collect.node_list import Target
from cputally.cluster.collect.observations import Observer, offset_of
from cputally.cluster.collect.poll import Overtaken, Poll
from cputally.cluster.collect.proven_connection import NodeFault, Trust
from cputally.cluster.collect.writer import Writer
from cputally.cluster.store import clusters
from cputally.cluster.store import database as db
from cputally.cluster.store.nodes import Page, enlist, load_nodes
from cputally.cluster.store.tables import nodes
from cputally.util.errors import CputallyError
from cputally.util.text import printable

log = logging.getLogger(__name__)

NODES_AT_ONCE = 48
LONGEST_BACKOFF = 5  # intervals
READY_WITHIN = 20  # seconds, for an agent that is still finding its jobs


def _in_public_words(error: Exception, url: str) -> str:
    """Return a poll's problem as every user may read it in a gap. The rest is for the log."""
    if isinstance(error, NodeFault):
        return printable(str(error))[:300]
    log.error("cannot store what %s sent", url, exc_info=error)
    return "what it sent could not be stored; the service's log says why"


@dataclass
class NodeState:
    """What this collector remembers of a node. All that matters is in the database."""

    url: str
    problem: str | None = None
    failures: int = 0
    read_at: float | None = None
    has_no_agent: bool = False  # the scheduler named it, and it has never answered
    has_wrong_date: bool | None = None  # None if it has not answered
    was_asked: asyncio.Event = field(default_factory=asyncio.Event)
    profiled_at: dict[str, int] = field(default_factory=dict)
    owed_profiles: dict[str, Record] = field(default_factory=dict)
    task: "asyncio.Task[None] | None" = None


class Collector:
    def __init__(self, database: db.Database, interval: float, trust: Trust) -> None:
        self.interval, self.trust = interval, trust
        self.writer = Writer(database)
        self.states: dict[str, NodeState] = {}
        self.polls = {"ok": 0, "failed": 0}
        self.database_problem: str | None = None
        self._database = database
        self._turns = asyncio.Semaphore(NODES_AT_ONCE)

    async def set_targets(self, targets: Mapping[str, Target], are_optional: bool = False) -> None:
        silent = await asyncio.to_thread(self._enlist, targets, are_optional)
        for url in self.states.keys() - targets.keys():
            state = self.states.pop(url)
            state.was_asked.set()
            if state.task:
                state.task.cancel()
        self.states = {url: self.states.get(url) or NodeState(url) for url in targets}
        for url, state in self.states.items():
            state.has_no_agent = url in silent
        self.writer.listed = frozenset(targets)

    def _enlist(self, targets: Mapping[str, Target], are_optional: bool) -> set[str]:
        """Store the list, and return the URLs of those that are not known to have an agent."""
        with self._database.writing() as connection:
            unnamed = clusters.name_of_unnamed(connection)
            listed = {
                url: ("" if target.cluster == unnamed else target.cluster, target.name)
                for url, target in targets.items()
            }
            enlist(connection, listed, microseconds(self.interval), are_optional)
            return {node.url for node in load_nodes(connection) if node.has_no_agent}

    async def poll_all(self) -> None:
        await asyncio.gather(*map(self._poll_or_note, self.states.values()))

    def keep_polling(self) -> None:
        """Starts on the nodes that are new to the list."""
        for state in self.states.values():
            state.task = state.task or asyncio.create_task(self._keep_polling(state))

    async def _keep_polling(self, state: NodeState) -> None:
        while True:
            began = time.monotonic()
            await self._poll_or_note(state)
            intervals = min(2 ** min(max(state.failures - 1, 0), 10), LONGEST_BACKOFF)
            await asyncio.sleep(began + intervals * self.interval - time.monotonic())

    async def _poll_or_note(self, state: NodeState) -> None:
        try:
            try:
                problem = await self._poll(state)
            except (Overtaken, db.DatabaseDown):
                raise
            except Exception as error:
                problem = _in_public_words(error, state.url)
                node = await self._load(state.url)
                version = node.version or (None if isinstance(error, NoAnswer) else "unknown")
                state.has_no_agent &= not version
                if (noted := node._replace(problem=problem, version=version)) != node:
                    await self.writer.store(Page(noted))
        except Overtaken:
            problem = None
        except CputallyError as error:
            if not self.database_problem:
                log.error("%s", error)
            self.database_problem = str(error)
            return
        finally:
            state.was_asked.set()
        if self.database_problem:
            log.info("the database is back")
        self.database_problem = None
        self._note(state, problem)

    def _note(self, state: NodeState, problem: str | None) -> None:
        state.has_no_agent &= bool(problem)
        if problem and problem != state.problem and not state.has_no_agent:
            log.warning("%s: %s", state.url, problem)
        elif state.problem and not problem:
            log.info("%s answers again", state.url)
        state.problem = problem
        state.failures = state.failures + 1 if problem else 0
        state.read_at = state.read_at if problem else time.time()
        self.polls["failed" if problem else "ok"] += 1

    async def _load(self, url: str) -> Node:
        def load() -> Node:
            with self._database.reading() as connection:
                return load_nodes(connection, nodes.c.url == url)[0]

        return await asyncio.to_thread(load)

    async def _poll(self, state: NodeState) -> str | None:
        for _ in range(READY_WITHIN):
            async with (
                self._turns,
                aclosing(AgentReader(state.url, self.trust)) as reader,
            ):
                node = await self._load(state.url)
                now, was_right = db.now(), not state.has_wrong_date
                try:
                    status = await reader.status()
                except NodeFault:
                    state.has_wrong_date = None
                    raise
                state.has_wrong_date = bool(offset_of(status, now))
                state.was_asked.set()
                is_in_doubt = state.has_wrong_date and was_right
                if (status.ready or status.stalled) and not is_in_doubt:
                    if state.has_wrong_date:
                        self._check_own_date()
                    observer = Observer(node, status, now, self._database.calendar)
                    remembered = state.profiled_at, state.owed_profiles
                    await Poll(reader, observer, self.writer.store, *remembered).run()
                    return observer.node.problem
            if is_in_doubt:
                await self._hear_the_others()
            else:
                await asyncio.sleep(1)
        raise NodeFault("its agent is still finding its jobs")

    async def _hear_the_others(self) -> None:
        """Ask the other nodes for their date, since this host's may be the wrong one."""
        others = list(self.states.values())
        for other in others:
            if other.task and not other.has_wrong_date and not other.problem:
                other.was_asked.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.interval + 60):
                for other in others:
                    await other.was_asked.wait()

    def _check_own_date(self) -> None:
        votes = [state.has_wrong_date for state in self.states.values()]
        if votes.count(True) > max(votes.count(False), 1):
            raise NodeFault("most nodes disagree with the collector's date, so nothing is read")
