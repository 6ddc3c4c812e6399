"""Answers for the jobs of a scheduler's text, each in the light of all the rest of that text."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from cputally.config.schema import Config
from cputally.formats.node_lists import read_nodes
from cputally.formats.request import parse_request
from cputally.formats.saved.reader import SavedText
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.output.fit import fit_in_words
from cputally.placement.cluster import Cluster
from cputally.placement.fit import fit
from cputally.policy.advice.by_kind import Kinds
from cputally.policy.advice.finding import Answer
from cputally.policy.mom_rules import explain_saved
from cputally.policy.waiting.explain import explain_nodes

MOST_KINDS = 2000  # that learn from each other, so that a log of any size fits in memory
MOST_FITTED = 50  # waiting jobs, since each takes a search through every node


def explain_all(text: SavedText, config: Config) -> Iterator[tuple[Job, Answer]]:
    """Yield each job that is wanted, with its answer. A list of nodes alone has one with no id."""

    @cache
    def nodes() -> Cluster:
        return read_nodes("\n".join(text.site.node_list), {})

    kinds = Kinds(text.jobs(unwanted_too=True), config.advice, MOST_KINDS)
    job, fitted = None, 0
    for job in text.jobs():
        given = explain_saved(job, config, kinds.history_of(job), text.site)
        if given.wait and job.latest.request and text.site.node_list and fitted < MOST_FITTED:
            fitted += 1
            with suppress(ValueError):  # the scheduler's own reason still stands
                _add_fit(job.latest.request, nodes(), given)
        yield job, given
    if not job and text.site.nodes and not text.wanted:
        yield Job([Attempt(scheduler="slurm")]), explain_nodes(text.site)


def _add_fit(request: str, nodes: Cluster, given: Answer) -> None:
    result = fit(parse_request(request, nodes.scheduler), nodes)
    given.add("fit", fit_in_words(result))
    if result.verdict == "cannot" and given.wait and given.wait.clears == "by_itself":
        given.wait = given.wait._replace(clears=None)
        given.findings = [each for each in given.findings if each.code != "what_to_do"]
