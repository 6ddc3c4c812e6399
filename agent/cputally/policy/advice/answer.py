"""Puts an answer together, and decides when the facts are too thin to advise asking for less."""

from typing import TYPE_CHECKING

from cputally.model.attempt import Attempt, Breach
from cputally.policy.advice.cpus import advise_on_cpus
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.gpus import advise_on_gpus
from cputally.policy.advice.headline import headline
from cputally.policy.advice.memory import advise_on_memory
from cputally.policy.advice.request_lines import request_lines
from cputally.policy.advice.walltime import advise_on_time
from cputally.util.units import format_number, format_span

if TYPE_CHECKING:
    from cputally.config.schema import Advice

# The finding that explains an outcome comes first.
CAUSES: dict[str | None, tuple[str, ...]] = {
    "failed": ("failed",),
    "timeout": ("out_of_time",),
    "out_of_memory": ("out_of_memory",),
    "killed_by_policy": ("more_threads_than_cpus", "gpu_unused"),
}
WHAT_WAS_DONE = {
    "warn": "It was only warned about",
    "throttle": "It was throttled",
    "kill": "It was killed",
    "impossible": "It could not be held to its request",
    "logged": "PBS noted it",
}


def answer(facts: Attempt, limits: "Advice") -> Answer:
    given = Answer(headline(facts))
    is_long_enough = (facts.walltime or 0) >= limits.min_walltime
    # What a job used before it was cut short says little of what it would have needed later.
    ran_to_its_end = (
        facts.state == "finished" and facts.outcome in ("completed", None) and not facts.exit_status
    )
    # But one that has run for long shows how many CPUs it can use.
    shows_its_cpus = ran_to_its_end or facts.outcome == "timeout" or facts.state != "finished"
    is_whole = is_long_enough and ran_to_its_end and not facts.oom_kills

    if facts.outcome == "failed" and facts.exit_status:
        given.add("failed", "The last lines of its output usually say why.")
    advise_on_cpus(facts, limits, given, is_long_enough and shows_its_cpus)
    advise_on_gpus(facts, limits, given, is_whole)
    advise_on_memory(facts, limits, given, is_whole)
    advise_on_time(facts, limits, given, is_whole and not facts.walltime_is_lower_bound)
    given.findings.sort(key=lambda finding: finding.code not in CAUSES.get(facts.outcome, ()))
    _keep_the_memory(facts, given)
    given.request_lines = request_lines(facts, given.suggestion)

    if ran_to_its_end and not facts.outcome and given.request_lines:
        given.add("outcome_unknown", "The advice holds only if the job did all of its work.")
    if facts.outcome == "completed" and facts.walltime and not (is_long_enough or given.findings):
        shortest = format_span(limits.min_walltime)
        given.add_detail("too_short", f"A run of under {shortest} is too short to advise on.")
    _add_details(facts, given)
    if not facts.select and any("select=" in line for line in given.request_lines):
        given.add_detail("needs_more", "Keep the rest of your `select`, such as its `mem`.")
    return given


def _keep_the_memory(facts: Attempt, given: Answer) -> None:
    """Slurm and Torque often give memory by the CPU, so that fewer CPUs would mean less of it."""
    suggestion = given.suggestion
    has_fewer_cpus = suggestion.ncpus and suggestion.ncpus < (facts.ncpus or 0)
    if has_fewer_cpus and facts.scheduler in ("slurm", "torque") and not suggestion.mem_bytes:
        suggestion.mem_bytes = facts.memory_limit


def _add_details(facts: Attempt, given: Answer) -> None:
    for breach in facts.breaches:
        given.add_detail("verdict", _verdict(breach))
    if facts.cpupercent is not None:
        percent = int(facts.cpupercent)
        asked = f"; the job asked for {format_number(facts.ncpus)}" if facts.ncpus else ""
        given.add_detail(
            "cpupercent",
            f"cpupercent {percent} is {percent / 100:.2f} CPUs{asked}. It is PBS's moving average "
            "of CPU use, in which 100 is one CPU.",
        )
    if not facts.covers_every_host:
        given.add_detail(
            "other_hosts",
            f"It had {facts.host_count} hosts, and these figures cover {len(facts.hosts)}.",
        )
    for doubt in facts.doubts:
        given.add_detail("needs_more", doubt)


def _verdict(breach: Breach) -> str:
    text = WHAT_WAS_DONE[breach.action]
    if breach.elapsed_seconds is not None:
        text += f" after {format_span(breach.elapsed_seconds)},"
    text += f" under the {breach.rule} rule"
    text += f': "{breach.message}".' if breach.message else "."
    if breach.arithmetic:
        text += f" That is: {breach.arithmetic}."
    if breach.detail and breach.action in ("warn", "impossible"):
        text += f" Note: {breach.detail}."
    return text
