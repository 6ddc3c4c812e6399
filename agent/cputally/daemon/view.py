"""The agent as the exporter sees it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from cputally.config.schema import Config
from cputally.daemon.devices.node_meter import NodeMeter
from cputally.daemon.discovery.job_discovery import JobDiscovery
from cputally.daemon.enforce.enforcer import Enforcer
from cputally.daemon.exporter.source import Status, StepUsage
from cputally.daemon.recorder.ledger_service import LedgerOff
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.visible_jobs import VisibleJobs
from cputally.model.job import Job
from cputally.model.profile import Trace
from cputally.model.records import RecordPage, RecordQuery
from cputally.placement.view import NodeView

STALLED_AFTER = 30.0


@dataclass
class AgentView:
    tracker: Tracker
    board: VisibleJobs
    follower: JobDiscovery
    enforcer: Enforcer
    archive: LedgerOff
    troubles: ErrorCounter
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
