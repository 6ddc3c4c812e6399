"""The agent as the exporter sees it. HTTP threads call it, so it reads only finished snapshots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from cputally.config.schema import Config
from cputally.daemon.devices.node_meter import NodeMeter
from cputally.daemon.devices.service import DeviceService
from cputally.daemon.discovery.job_discovery import JobDiscovery
from cputally.daemon.enforce.service import EnforcementService
from cputally.daemon.exporter.source import Status, StepUsage
from cputally.daemon.recorder.ledger_service import LedgerOff
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.visible_jobs import VisibleJobs
from cputally.model.run import Run
from cputally.placement.view import NodeView
from cputally.sources.ledger import LedgerReader
from cputally.util.errors import CputallyError

if TYPE_CHECKING:
    from cputally.model.device_poll import DeviceStatus

UNHEALTHY_AFTER = 30.0

Answer = TypeVar("Answer")


@dataclass
class AgentView:
    tracker: Tracker
    visible_jobs: VisibleJobs
    discovery: JobDiscovery
    enforcement: EnforcementService
    ledger: LedgerOff
    errors: ErrorCounter
    node_meter: NodeMeter
    device_service: DeviceService
    ready: bool = False
    config_loaded: bool = True

    @property
    def config(self) -> Config:
        return self.tracker.config

    def status(self) -> Status:
        sampler, now = self.tracker.sampler.stats(), self.tracker.loop.now()
        sample_age, stalled = now - sampler.swept_at, None
        if sample_age > UNHEALTHY_AFTER + self.config.sampling.interval:
            stalled = f"the sampler has not swept for {sample_age:.0f} s"
        elif now - self.tracker.awake_at > UNHEALTHY_AFTER:
            stalled = f"discovery has not run for {now - self.tracker.awake_at:.0f} s"
        return Status(
            ready=self.ready,
            stalled=stalled,
            samples=sampler.samples,
            sample_errors=sampler.errors,
            overruns=sampler.overruns,
            sample_age=sample_age,
            tracked=len(self.tracker.live),
            untracked=len(self.discovery.untracked),
            runs_closed=self.visible_jobs.runs_closed,
            errors=self.errors.counts.copy(),
            unattributed=self.discovery.unattributed_meter.totals.unattributed.copy(),
            violations=self.enforcement.counts.copy(),
            config_loaded=self.config_loaded,
            ledger=self.ledger.status(),
            machine=self.tracker.machine,
        )

    def jobs(self, jobid: str | None = None, with_parts: bool = True) -> list[Run]:
        return self.visible_jobs.jobs(jobid, with_parts)

    def node(self, runs: Sequence[Run]) -> NodeView:
        if node := self.node_meter.view(runs):
            return node
        raise CputallyError("the node's CPUs and memory cannot be read; see the agent's log")

    def devices(self) -> "DeviceStatus | None":
        return self.device_service.status()

    def steps(self) -> list[StepUsage]:
        return [
            StepUsage(run.scheduler, run.jobid, run.number, each.step, cput)
            for each in self.discovery.step_probes()
            if (run := self.visible_jobs.open_run(each.run_key))
            and (cput := each.probe.reading().cput) is not None
        ]

    def read_ledger(self, question: Callable[[LedgerReader], Answer]) -> Answer:
        return self.ledger.read(question)
