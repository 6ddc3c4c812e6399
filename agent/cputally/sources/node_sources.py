"""Finds where one node's jobs can be read: its agent for live ones, and its ledger for the rest."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from cputally.config.files import SYSTEM_STATE_DIR
from cputally.config.schema import Config
from cputally.host.local_socket import SOCKET_NAME
from cputally.http.client import Unreachable
from cputally.http.credentials import Credentials
from cputally.model.job import Job
from cputally.model.job_id import is_named
from cputally.model.profile import Row
from cputally.model.run import Run
from cputally.policy.advice.use import Use
from cputally.sources.agent import AgentClient
from cputally.sources.agent_group import AgentGroup
from cputally.sources.ledger import LedgerReader
from cputally.sources.ledger_schema import FILE_NAME
from cputally.sources.lookup import Found, find, jobs_of
from cputally.sources.source import RecordSource
from cputally.util.errors import CputallyError, NotFound, UsageError


class NodeSources:
    def __init__(
        self,
        config: Config,
        urls: Sequence[str],
        credentials: Credentials,
        state_dir_given: bool,
        note: Callable[[str], None],
    ) -> None:
        self.config = config
        self._urls = list(dict.fromkeys(urls))
        self.has_several_agents = len(self._urls) > 1
        self._credentials = credentials
        self._state_dir_given = state_dir_given
        self._note = note
        self.state_dir = self.config.state_dir
        # An ordinary user with no agent of their own means the node's.
        if "state_dir" not in self.config.model_fields_set and not self._has(SOCKET_NAME):
            has_own_ledger = self._has(FILE_NAME)
            if os.path.exists(SYSTEM_STATE_DIR / SOCKET_NAME) or not has_own_ledger:
                self.state_dir = SYSTEM_STATE_DIR

    def _has(self, name: str) -> bool:
        return os.path.exists(self.state_dir / name)

    @cached_property
    def agent(self) -> AgentClient:
        if self.has_several_agents:
            raise UsageError("this command shows one node, so give --agent only once")
        if self._urls:
            return AgentClient.at(self._urls[0], self._credentials)
        if self._has(SOCKET_NAME) or self._state_dir_given:
            return AgentClient.local(self.state_dir)
        return AgentClient.at(f"http://{self.config.exporter.listen.from_this_host()}")

    @cached_property
    def agents(self) -> AgentClient | AgentGroup:
        if self.has_several_agents:
            return AgentGroup([AgentClient.at(url, self._credentials) for url in self._urls])
        return self.agent

    @cached_property
    def records(self) -> RecordSource:
        """The ledger is private to the agent's user. Others read it through the agent."""
        path = self.state_dir / FILE_NAME
        if self.has_several_agents or (self._urls and not self._state_dir_given):
            return self.agents
        if os.access(path, os.R_OK):
            return LedgerReader(self.state_dir)
        if self._urls or self._has(SOCKET_NAME):
            return self.agent
        if self._has(FILE_NAME):
            raise CputallyError(f"the agent is down, and only its user may read {path} directly")
        raise NotFound(
            f"there is no ledger in {self.state_dir}. `cputally serve` keeps one; if its state is "
            "elsewhere, give --state-dir or --agent"
        )

    def find(self, jobid: str, scheduler: str | None) -> Found:
        if found := find(lambda asked: jobs_of(self._runs_of(asked)), jobid, scheduler, self._note):
            return found
        raise NotFound(
            f"{'these hosts have' if self.has_several_agents else 'this host has'} no job {jobid}. "
            "`cputally jobs` and `cputally jobs --finished` list what there is, and `cputally "
            "explain` reads the scheduler's own output"
        )

    def _runs_of(self, jobid: str) -> list[Run]:
        live: list[Run] | None
        try:
            live = [job for job in self.agents.jobs() if is_named(jobid, job.jobid, job.array_id)]
        except Unreachable:
            if self._urls:
                raise
            live = None
        try:
            stored = self.records.runs_of(jobid)
        except CputallyError:
            if not live:
                raise
            stored = []
        if live is None and not all(job.final for job in stored):
            self._note("the agent is down; showing the last checkpoint")
        return list({job.key: job for job in stored + (live or [])}.values())

    def like_jobs(self, job: Job) -> list[Use]:
        """Return what this host's jobs of the same kind have needed."""
        run = job.runs[-1]
        with suppress(CputallyError):  # the advice then rests on the job alone
            if isinstance(records := self.records, LedgerReader):
                return records.like_jobs(run, self.config.advice)
            summary = self.agent.get("/api/v1/summary", json.loads, jobid=run.jobid)
            return list(map(Use.from_json, summary.get("like_jobs", {}).get(run.key, ())))
        return []

    def profile(self, run: Run) -> list[Row]:
        trace = self.records.trace(run.key)
        return trace.rows(run) if trace else []
