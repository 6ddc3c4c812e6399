"""Several agents, asked as one."""

import heapq
from collections.abc import Iterator, Sequence

from cputally.model.profile import Trace
from cputally.model.records import RecordFilter
from cputally.model.run import Run
from cputally.model.totals import Grouping, Total, totals_by
from cputally.sources.agent import AgentClient
from cputally.sources.source import by_start


class AgentGroup:
    """A RecordSource. If one agent fails, so does the request: a part would look like the whole."""

    def __init__(self, agents: Sequence[AgentClient]) -> None:
        self._agents = agents

    def jobs(self) -> list[Run]:
        return list({job.key: job for agent in self._agents for job in agent.jobs()}.values())

    def finished(self, wanted: RecordFilter) -> Iterator[Run]:
        each = (agent.finished(wanted) for agent in self._agents)
        # Two URLs may lead to one agent. Its runs then come twice, among those of the same end.
        end = None
        keys: set[str] = set()
        for job in heapq.merge(*each, key=lambda job: job.end or 0):
            if job.end != end:
                end, keys = job.end, set()
            if job.key not in keys:
                keys.add(job.key)
                yield job

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        return totals_by(self.finished(wanted), by)

    def runs_of(self, jobid: str) -> list[Run]:
        runs = {job.key: job for agent in self._agents for job in agent.runs_of(jobid)}
        return by_start(list(runs.values()))

    def trace(self, key: str) -> Trace | None:
        return next(filter(None, (agent.trace(key) for agent in self._agents)), None)
