"""The whole cluster's jobs, from its service."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cputally.config.schema import Advice
from cputally.model.cluster_job import ClusterJob
from cputally.model.job import Job
from cputally.model.profile import Row, Trace
from cputally.model.records import RecordFilter
from cputally.model.totals import Grouping, Total, add_up
from cputally.records.lookup import Found, find
from cputally.records.server import Service
from cputally.records.source import by_start
from cputally.util.errors import CputallyError, NotFound
from cputally.util.units import count


class FoundInCluster(NamedTuple):
    found: Found
    jobs: dict[str, ClusterJob]  # by the key of each of its runs
    advice: Advice  # the service's, so that a page and a command agree

    def one_job(self) -> ClusterJob:
        return self.jobs[self.found.one_job()[0].key]


@dataclass
class ClusterRecords:
    """A RecordSource. `since` and `until` are as they were typed, for the site's time zone."""

    service: Service
    since: str | None = None
    until: str | None = None
    with_profiles: bool = False  # fetches them with the runs, for a reader of them all
    _traces: dict[str, object] = field(default_factory=dict)

    def _listed(self, report: str, wanted: RecordFilter, **more: object) -> Iterator[Job]:
        query = wanted.model_dump() | more
        for name in "since", "until":
            query[name] = getattr(self, name) or (query[name] and f"@{query[name]:f}")
        while True:
            page = self.service.ask(report, query)
            self._traces = page.get("profiles", {})
            yield from map(Job.model_validate, page[report])
            if not page["next"]:
                return
            query["after"] = page["next"]

    def whole_jobs(self, wanted: RecordFilter, finished: bool) -> Iterator[Job]:
        """One total for each job. Without `finished`, those of the last 24 hours."""
        jobs = self._listed("jobs", wanted, finished=finished)
        # A running job's end moves on, so it can be on two pages.
        return jobs if finished else iter({job.key: job for job in jobs}.values())

    def finished(self, wanted: RecordFilter) -> Iterator[Job]:
        return self._listed("runs", wanted, profiles=self.with_profiles)

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        return add_up(self.finished(wanted), by)

    def runs_of(self, jobid: str) -> list[Job]:
        jobs = map(ClusterJob.model_validate, self.service.ask("job", {"jobid": jobid})["jobs"])
        return by_start([run for job in jobs for run in job.runs])

    def trace(self, key: str) -> Trace | None:
        try:
            given = self._traces.get(key) or self.service.ask("profile", {"key": key})
        except NotFound:
            return None
        return Trace.model_validate(given)

    def profile(self, job: Job) -> list[Row]:
        return trace.rows(job) if (trace := self.trace(job.key)) else []

    def find(self, jobid: str, note: Callable[[str], None], **choice: str | None) -> FoundInCluster:
        jobs: dict[str, ClusterJob] = {}
        advice: dict[str, object] = {}

        def runs_of(asked: str) -> list[Job]:
            answer = self.service.ask("job", {"jobid": asked, **choice})
            if answer["earlier"]:
                others = count(answer["earlier"], "earlier job")
                note(f"this is the latest; {others} had the same id. Choose with --before WHEN")
            advice.update({k: v for k, v in answer["advice"].items() if k in Advice.model_fields})
            given = list(map(ClusterJob.model_validate, answer["jobs"]))
            jobs.update({run.key: job for job in given for run in job.runs})
            return [run for job in given for run in job.runs]

        if not (found := find(runs_of, jobid, None, note)):
            raise CputallyError(
                f"the cluster has no job {jobid} that you may see. A new job takes a minute to "
                "show. `cputally jobs` and `cputally jobs --finished` list what there is"
            )
        return FoundInCluster(found, jobs, Advice.model_validate(advice))
