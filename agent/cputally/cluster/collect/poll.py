"""One poll of one node: its running jobs, then its records to their end, each with its profile."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from cputally.cluster.accounting.coverage import Node
from cputally.cluster.accounting.record import Record
from cputally.cluster.collect.agent_reader import AgentReader, TooSlow
from cputally.cluster.collect.observations import Observer, mark_of
from cputally.cluster.collect.proven_connection import NodeFault
from cputally.cluster.store.nodes import Page
from cputally.model.profile import Trace

PROFILE_BYTES_AT_ONCE = 4 << 20
MOST_PAGES = 4000
MOST_REPEATED_PAGES = 3  # a ledger that was restored is rightly read twice
MOST_OWED_PROFILES = 1000
MOST_TIMEOUTS = 2  # of profiles, after which a poll asks for no more of them
PROFILE_REFRESH = 300  # seconds


class Overtaken(Exception):
    """Another collector has stored this node's page, so this poll is not needed."""


@dataclass
class Poll:
    reader: AgentReader
    observer: Observer
    store: Callable[[Page], Awaitable[Node | None]]
    # The walltime that each open run had when its profile was last read. It outlives the poll.
    profiled_at: dict[str, int]
    # The finished runs whose profile could not be read. It outlives the poll too.
    owed_profiles: dict[str, Record]
    _timeouts: int = 0
    _arrivals: list[Record] = field(default_factory=list)
    _profile_bytes: int = 0

    async def run(self) -> None:
        """Read the node. Raises NodeFault or Overtaken, and what was stored by then stays."""
        observer = self.observer
        # Jobs first: one that ends in between is then in both lists, and never in neither.
        raw_jobs = await self.reader.jobs()
        present = {str(job.get("key")) for job in raw_jobs if isinstance(job, dict)}
        still_open = [job for job in raw_jobs if not (isinstance(job, dict) and job.get("final"))]
        running = {each.key: each for each in map(observer.arrival, still_open) if each}
        del raw_jobs, still_open
        owed = list(self.owed_profiles)
        await self._read_records(running)
        profiled_at = {}
        for key, arrival in running.items():
            # A profile is sent whole, so the longer a run has gone on, the rarer that is.
            walltime, last = round(arrival.content.walltime or 0), self.profiled_at.get(key)
            is_due = last is None or walltime > last + max(PROFILE_REFRESH, last // 10)
            is_due |= last is not None and walltime > 2 * last
            profiled_at[key] = walltime if is_due or last is None else last
            await self._add(arrival, is_due, observer.node)
        for key in owed:
            if (record := self.owed_profiles.get(key)) and self._timeouts < MOST_TIMEOUTS:
                await self._add(replace(record, is_for_its_trace=True), True, observer.node)
        problem = None if observer.status.ledger_up else "its ledger cannot be written"
        if observer.status.stalled:
            problem = "its agent has stalled"
        node = observer.node._replace(problem=problem)
        await self._commit(node if problem else node._replace(read_until=observer.now), present)
        self.profiled_at.clear()
        self.profiled_at.update(profiled_at)

    async def _read_records(self, running: dict[str, Record]) -> None:
        observer = self.observer
        seen: set[int] = set()
        for pages in range(MOST_PAGES):
            if pages - len(seen) > MOST_REPEATED_PAGES:
                raise NodeFault("its cursor does not move on")
            stored = observer.node
            page = await self.reader.records(observer.cursor())
            seen.add(hash(tuple(map(mark_of, page.records))))
            for arrival in filter(None, map(observer.arrival, observer.take_page(page))):
                running.pop(arrival.key, None)
                await self._add(arrival, True, stored)
            if not page.more:
                return
            await self._commit(observer.node)
        raise NodeFault("its records have no end; the next poll goes on from here")

    async def _add(self, arrival: Record, with_profile: bool, stored: Node) -> None:
        """Add a record to the page. The cursor stays at `stored` until all of the page is in."""
        arrival.trace = trace = await self._read_profile(arrival) if with_profile else None
        self._arrivals.append(arrival)
        self._profile_bytes += len(trace.points) if trace else 0
        if self._profile_bytes > PROFILE_BYTES_AT_ONCE:
            observer = self.observer
            gaps = observer.gaps if stored is observer.node else []
            page = Page(stored._replace(revision=observer.node.revision), self._arrivals, gaps[:])
            gaps.clear()
            observer.node = observer.node._replace(revision=(await self._store(page)).revision)

    async def _read_profile(self, arrival: Record) -> Trace | None:
        """Return a run's profile. One that fails holds up no record, and is asked for again."""
        self.owed_profiles.pop(arrival.key, None)
        if self._timeouts < MOST_TIMEOUTS:
            try:
                return await self.reader.trace(arrival.key)
            except NodeFault as error:
                self._timeouts += isinstance(error, TooSlow)
        if not arrival.is_open and len(self.owed_profiles) < MOST_OWED_PROFILES:
            self.owed_profiles[arrival.key] = arrival
        return None

    async def _commit(self, node: Node, present: set[str] | None = None) -> None:
        gaps, self.observer.gaps = self.observer.gaps, []
        self.observer.node = await self._store(Page(node, self._arrivals, gaps, present))

    async def _store(self, page: Page) -> Node:
        self._arrivals, self._profile_bytes = [], 0
        if not (node := await self.store(page)):
            raise Overtaken
        return node
