"""The whole cluster's jobs, from its service."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cputally.config.schema import Advice
from cputally.model.attempt import Attempt
from cputally.model.job import Doubt, Job
from cputally.model.join import one_job
from cputally.model.profile import Row, Trace
from cputally.model.records import RecordFilter
from cputally.model.run import Run
from cputally.model.table import Json
from cputally.model.totals import Grouping, Total, totals_by
from cputally.policy.advice.use import Use
from cputally.sources.lookup import Found, find
from cputally.sources.server import Service
from cputally.sources.source import by_start
from cputally.util.errors import NotFound
from cputally.util.units import count


@dataclass
class ClusterRecords:
    """A RecordSource. `since` and `until` are as they were typed, for the site's time zone."""

    service: Service
    since: str | None = None
    until: str | None = None
    with_profiles: bool = False  # fetches them with the runs, for a reader of them all
    _traces: dict[str, object] = field(default_factory=dict)
    _like_jobs: dict[str, list[Json]] = field(default_factory=dict)

    def _listed(self, report: str, wanted: RecordFilter, **more: object) -> Iterator[Run]:
        return map(Run.model_validate, self._entries(report, wanted, **more))

    def _entries(self, report: str, wanted: RecordFilter, **more: object) -> Iterator[Json]:
        query = wanted.model_dump() | more
        for name in "since", "until":
            query[name] = getattr(self, name) or (query[name] and f"@{query[name]:f}")
        while True:
            page = self.service.ask(report, query)
            self._traces = page.get("profiles", {})
            yield from page[report]
            if not page["next"]:
                return
            query["after"] = page["next"]

    def whole_jobs(self, wanted: RecordFilter, finished: bool) -> Iterator[Run]:
        """Return each job's total. Without `finished`, those of the last 24 hours."""
        jobs = self._listed("jobs", wanted, finished=finished)
        # A running job's end moves on, so it can be on two pages.
        return jobs if finished else iter({job.key: job for job in jobs}.values())

    def finished_jobs(self, wanted: RecordFilter) -> Iterator[Job]:
        return map(job_from_json, self._entries("jobs", wanted, finished=True, with_records=True))

    def like_jobs(self, job: Job) -> list[Use]:
        """Return what the jobs like one that `find` gave have needed."""
        return list(map(Use.from_json, self._like_jobs.get(str(job.id), ())))

    def finished(self, wanted: RecordFilter) -> Iterator[Run]:
        return self._listed("runs", wanted, profiles=self.with_profiles)

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        return totals_by(self.finished(wanted), by)

    def runs_of(self, jobid: str) -> list[Run]:
        jobs = map(job_from_json, self.service.ask("job", {"jobid": jobid})["jobs"])
        return by_start([run for job in jobs for run in job.runs])

    def trace(self, key: str) -> Trace | None:
        try:
            given = self._traces.get(key) or self.service.ask("profile", {"key": key})
        except NotFound:
            return None
        return Trace.model_validate(given)

    def profile(self, run: Run) -> list[Row]:
        return trace.rows(run) if (trace := self.trace(run.key)) else []

    def find(
        self, jobid: str, note: Callable[[str], None], **choice: str | None
    ) -> tuple[Found, Advice]:
        """Return the job, and the service's rules of advice, so that a page and a command agree."""
        advice: dict[str, object] = {}

        def jobs_named(asked: str) -> list[Job]:
            answer = self.service.ask("job", {"jobid": asked, **choice})
            if answer["earlier"]:
                others = count(answer["earlier"], "earlier job")
                note(f"this is the latest; {others} had the same id. Choose with --before WHEN")
            advice.update({k: v for k, v in answer["advice"].items() if k in Advice.model_fields})
            self._like_jobs = answer.get("like_jobs", {})
            return list(map(job_from_json, answer["jobs"]))

        if not (found := find(jobs_named, jobid, None, note)):
            raise NotFound(
                f"the cluster has no job {jobid} that you may see. A new job takes a minute to "
                "show. `cputally jobs` and `cputally jobs --finished` list what there is"
            )
        return found, Advice.model_validate(advice)


def job_from_json(given: Json) -> Job:
    runs = list(map(Run.model_validate, given["runs"]))
    job = one_job(runs, list(map(Attempt.from_json, given["scheduler_runs"])))
    job.id, job.cluster = given["id"], given["cluster"]
    job.doubts = {key: Doubt(**doubt) for key, doubt in given["doubts"].items()}
    return job
