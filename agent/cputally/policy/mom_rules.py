"""Why PBS's MoM killed a job for its CPUs, or did not, and which setting decided that."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cputally.config.enforce import Thresholds
from cputally.config.schema import Config
from cputally.model.attempt import Attempt, Breach
from cputally.model.job import Job
from cputally.model.run import CPU_RULES, Rule
from cputally.model.site import Site
from cputally.policy.advice.answer import answer
from cputally.policy.advice.cpus import JITTER
from cputally.policy.advice.finding import Answer, Finding
from cputally.policy.advice.history import History
from cputally.policy.rules import cpu_limit
from cputally.util.units import format_number, format_span

_PREFIXES = {"cpuburst": "delta", "cpuaverage": "average"}
# MoM prints the figure rounded, so the true one may be higher by this much.
_ROUNDING = {"cpuburst": 0.05, "cpuaverage": 0.005}


class SiteRules(NamedTuple):
    thresholds: Thresholds
    are_known: bool  # if not, they are PBS's defaults

    @property
    def whose(self) -> str:
        return "this site's settings" if self.are_known else "PBS's default settings"


def explain_saved(job: Job, config: Config, like_jobs: History | None, site: Site) -> Answer:
    """Return the usual answer, and what MoM's rules made of the job."""
    facts, enforce = job.latest, config.enforce
    are_known = bool(enforce.model_fields_set & {"mom_config", "queues", *Thresholds.model_fields})
    given = answer(facts, config.advice, like_jobs, job.attempts[:-1], site)
    given.details += _explain_cpu_rules(
        facts, SiteRules(enforce.thresholds(facts.queue), are_known)
    )
    given.details.sort(key=lambda finding: finding.code == "needs_more")
    return given


def _explain_cpu_rules(facts: Attempt, site: SiteRules) -> Iterator[Finding]:
    kill = facts.kill
    if facts.scheduler != "pbs":
        return
    if kill and kill.is_about_cpus:
        yield from _what_would_have_spared(facts, kill, site)
    elif (
        facts.ncpus and max((figures := _figures(facts)).values(), default=0) > facts.ncpus + JITTER
    ):
        yield Finding("not_killed", " ".join(_why_not_killed(facts, facts.ncpus, figures, site)))


def _figures(facts: Attempt) -> dict[Rule, float]:
    """What each rule would have compared with its limit, in CPUs."""
    percent = facts.cpupercent
    figures = {"cpuburst": percent and percent / 100, "cpuaverage": facts.average_cpus}
    for breach in facts.breaches:
        if breach.rule in figures and not facts.has_several_hosts:
            figures[breach.rule] = max(breach.measured or 0, figures[breach.rule] or 0)
    return {rule: cpus for rule in CPU_RULES if (cpus := figures[rule])}


def _what_would_have_spared(facts: Attempt, kill: Breach, site: SiteRules) -> Iterator[Finding]:
    rule = next((rule for rule in CPU_RULES if rule == kill.rule), None)
    if not rule or (not kill.measured and facts.has_several_hosts):
        return
    cpus, ncpus = kill.measured or _figures(facts).get(rule), kill.requested or facts.ncpus
    if not cpus or not ncpus:
        return
    prefix, limit = _PREFIXES[rule], cpu_limit(rule, site.thresholds, ncpus)
    most = cpus + _ROUNDING[rule]
    if not limit.broken_by(most):
        yield Finding(
            "other_settings",
            f"With {site.whose}, the limit of {rule} is {limit.sum}, which the job did not break. "
            "So its host had stricter ones: give its mom_priv/config with --mom-config.",
        )
        return
    factor = getattr(site.thresholds, f"{prefix}_cpufactor")
    percent_over = getattr(site.thresholds, f"{prefix}_percent_over")
    new_factor = math.ceil(round((most - percent_over / 100) / ncpus * 100, 6)) / 100
    new_percent = math.ceil(round((most - ncpus * factor) * 100, 6))
    text = (
        f"With {site.whose}, the limit of {rule} is {limit.sum}. In MoM's config, "
        f"`$enforce {prefix}_cpufactor {new_factor:g}` or `$enforce {prefix}_percent_over "
        f"{new_percent}` would have spared it at {format_number(round(cpus, 2))} CPUs."
    )
    if rule == "cpuburst":
        text += " That figure is a moving average, and may still have been rising."
    yield Finding("would_have_spared", text)


def _why_not_killed(
    facts: Attempt, ncpus: float, figures: dict[Rule, float], site: SiteRules
) -> Iterator[str]:
    thresholds = site.thresholds
    yield "Using more CPUs than were asked for does not always get a job killed."
    for rule, cpus in figures.items():
        limit = cpu_limit(rule, thresholds, ncpus)
        figure = "cpupercent" if rule == "cpuburst" else "cput / walltime"
        compared = f"{figure} is {cpus:.2f} CPUs, and with {site.whose} {rule} allows {limit.sum}"
        trial = thresholds.average_trialperiod
        if not limit.broken_by(cpus):
            yield f"{compared}, so it was within that."
        elif rule == "cpuaverage" and (facts.walltime or math.inf) <= trial:
            yield f"{compared}, but only after {format_span(trial)} (average_trialperiod)."
        elif not site.are_known:
            yield f"{compared}, but PBS only logs that unless MoM's config has `$enforce {rule}`."
        elif not getattr(thresholds, rule):
            yield f"{compared}, but that rule is off: `$enforce {rule}` would turn it on."
        else:
            yield (
                f"{compared}, and that rule is on. MoM may not have polled since, or the job's "
                "host has another config."
            )
    if facts.has_several_hosts:
        yield "PBS judges each host by its own share, and these figures are the sum of all."
    if not site.are_known:
        yield "Give MoM's config with --mom-config to see what applies at your site."
