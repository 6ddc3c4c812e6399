"""The agent as the exporter sees it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from cputally.config.schema import Config
from cputally.daemon.archive import NoArchive
from cputally.daemon.board import Board
from cputally.daemon.follower import Follower
from cputally.daemon.node_meter import NodeMeter
from cputally.enforce.enforcer import Enforcer
from cputally.exporter.source import Status, StepUsage
from cputally.model.job import Job
from cputally.model.profile import Trace
from cputally.model.records import RecordPage, RecordQuery
from cputally.node.view import NodeView
from cputally.tracking.tracker import Tracker
from cputally.tracking.troubles import Troubles

STALLED_AFTER = 30.0


@dataclass
class AgentView:
    tracker: Tracker
    board: Board
    follower: Follower
    enforcer: Enforcer
    archive: NoArchive
    troubles: Troubles
    meter: NodeMeter
    ready: bool = False
    config_loaded: bool = True

    @property
    def config(self) -> Config:
        return self.tracker.config

    def status(self) -> Status:
        samples, errors, overruns, _, swept_at = self.tracker.sampler.tally()
        now = time.monotonic()
        stalled = None
        if now - swept_at > STALLED_AFTER + self.config.sampling.interval:
            stalled = f"the sampler has not swept for {now - swept_at:.0f} s"
        elif now - self.tracker.loop.turned_at > STALLED_AFTER:
            stalled = f"discovery has not run for {now - self.tracker.loop.turned_at:.0f} s"
        return Status(
            ready=self.ready,
            stalled=stalled,
            samples=samples,
            sample_errors=errors,
            overruns=overruns,
            sample_age=now - swept_at,
            tracked=len(self.tracker.live),
            untracked=len(self.follower.untracked),
            runs_closed=self.board.runs_closed,
            errors=self.troubles.counts | {"internal": self.tracker.loop.faults},
            unattributed=self.follower.bookkeeper.books.unattributed.copy(),
            violations=self.enforcer.counts.copy(),
            config_loaded=self.config_loaded,
            ledger=self.archive.status(),
        )

    def jobs(self) -> list[Job]:
        return self.board.jobs()

    def node(self, jobs: Sequence[Job]) -> NodeView | None:
        return self.meter.view(jobs)

    def steps(self) -> list[StepUsage]:
        return self.follower.steps()

    def records(self, query: RecordQuery) -> RecordPage:
        return self.archive.read(lambda reader: reader.page(query))

    def trace(self, key: str) -> Trace | None:
        return self.archive.read(lambda reader: reader.trace(key))
