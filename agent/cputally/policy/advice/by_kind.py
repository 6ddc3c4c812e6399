"""Gathers jobs by their kind, and advises each kind as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.policy.advice.cpus import advise_on_cpus
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.gpus import advise_on_gpus
from cputally.policy.advice.history import MOST_JOBS, History
from cputally.policy.advice.kinds import Kind, kind_of
from cputally.policy.advice.memory import GLIMPSES, MAY_BE_CACHE
from cputally.policy.advice.request_lines import keep_the_memory, remark_on, request_lines
from cputally.policy.advice.use import Use, may_be_cache, ran_to_its_end, use_of
from cputally.policy.advice.walltime import time_request

if TYPE_CHECKING:
    from cputally.config.schema import Advice


def has_run(job: Job) -> bool:
    """Tell whether a job has ended, after it had started. PBS lists an array beside its tasks."""
    last = job.latest
    has_figures = last.walltime or last.memory_seen or last.outcome == "completed"
    return last.state in ("finished", None) and bool(has_figures) and "[]" not in (last.jobid or "")


@dataclass
class _Gathered:
    latest: Attempt  # whose request the advice replaces
    submitted: float
    uses: list[Use] = field(default_factory=list)
    busiest: Attempt | None = None  # of those that ran to their end, and long enough
    history: History | None = None


class KindAdvice(NamedTuple):
    kind: Kind
    latest: Attempt
    history: History
    answer: Answer


class Kinds:
    """Keeps only what advice needs of each kind, so its size does not grow with the jobs."""

    def __init__(
        self, jobs: Iterable[Job], limits: "Advice", most_kinds: int | None = None
    ) -> None:
        self.unnamed = 0  # jobs of no kind
        self._limits = limits
        self._kinds: dict[Kind, _Gathered] = {}
        for job in filter(has_run, jobs):
            if not (kind := kind_of(job.latest)):
                self.unnamed += 1
            elif kind in self._kinds or len(self._kinds) != most_kinds:
                self._add(kind, job)

    def _add(self, kind: Kind, job: Job) -> None:
        last, use = job.latest, use_of(job.attempts, self._limits)
        if not (own := self._kinds.get(kind)):
            own = self._kinds[kind] = _Gathered(last, use.submitted)
        elif use.submitted >= own.submitted:
            own.latest, own.submitted = last, use.submitted
        own.uses.append(use)
        if len(own.uses) > 2 * MOST_JOBS:
            own.uses = list(History.of_latest(own.uses, self._limits).uses)
        is_long = last.cput and (last.walltime or 0) >= self._limits.min_walltime
        is_busier = not own.busiest or use.average_cpus > (own.busiest.average_cpus or 0)
        if is_long and is_busier and ran_to_its_end(last):
            own.busiest = last

    def _history(self, own: _Gathered) -> History:
        own.history = own.history or History.of_latest(own.uses, self._limits)
        return own.history

    def history_of(self, job: Job) -> History | None:
        own = self._kinds.get(kind) if (kind := kind_of(job.latest)) else None
        return self._history(own) if own else None

    def advice(self) -> list[KindAdvice]:
        return [
            KindAdvice(kind, own.latest, self._history(own), _advise(own, self._history(own)))
            for kind, own in self._kinds.items()
        ]


def _advise(own: _Gathered, history: History) -> Answer:
    given, latest, busiest = Answer(""), own.latest, own.busiest
    if busiest and busiest.ncpus == latest.ncpus and busiest.tasks == latest.tasks:
        advise_on_cpus(busiest, history, given, may_lower=True)
        advise_on_gpus(busiest, history, given, may_lower=True)
        given.findings = [
            each._replace(text=f"Its busiest job, {busiest.jobid}: {each.text}")
            for each in given.findings
        ]
    suggestion, may_lower = given.suggestion, history.is_enough
    suggestion.mem_bytes = history.memory.request(latest.memory_limit, may_lower)
    suggestion.walltime = time_request(latest, history, suggestion.ncpus, may_lower)
    for lesson, limit in (
        (history.memory, latest.memory_limit),
        (history.time, latest.walltime_limit),
    ):
        name = lesson.resource.name
        if why := lesson.why_not_less():
            given.add(f"out_of_{name}" if lesson.killed else f"{name}_{lesson.doubt}", why)
        elif limit and lesson.is_tight(limit):
            given.add(f"{name}_near_limit", f"Its {name} leaves no room for a larger input.")
    if may_be_cache(latest) and not history.memory.killed:
        given.add("memory_may_be_cache", MAY_BE_CACHE)
    elif suggestion.mem_bytes and history.memory.rests_on_glimpses:
        given.add("lower_bound", GLIMPSES)
    elif suggestion.mem_bytes and suggestion.mem_bytes < (latest.memory_peak or 0):
        given.add("cache_may_hide_a_peak", "Page cache could hide a brief peak: try one job first.")
    if why := _why_unknown(latest, history):
        given.add("needs_more", why)
    keep_the_memory(latest, suggestion)
    given.request_lines = request_lines(latest, suggestion)
    if remark := remark_on(latest, given.request_lines):
        given.add_detail("needs_more", remark)
    return given


def _why_unknown(latest: Attempt, history: History) -> str | None:
    if not (history.time.jobs or history.memory.jobs):
        return "None of them ran to its end in one go, so none shows how little would do."
    if not history.is_enough:
        return "One short run is too little to advise on."
    if latest.has_several_hosts:
        return "One of its hosts may need far more memory than the rest, so none is taken away."
    return None if history.memory.jobs else "Their memory is not known here."
