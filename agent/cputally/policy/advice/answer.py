"""Puts an answer together, and decides when the facts are too thin to advise asking for less."""

import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cputally.model.attempt import Attempt, Breach
from cputally.model.site import Site
from cputally.policy.advice.cpus import advise_on_cpus
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.gpus import advise_on_gpus
from cputally.policy.advice.headline import headline
from cputally.policy.advice.history import History
from cputally.policy.advice.inside import name_the_causes
from cputally.policy.advice.memory import advise_on_memory
from cputally.policy.advice.request_lines import keep_the_memory, remark_on, request_lines
from cputally.policy.advice.use import ran_to_its_end, use_of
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


def answer(
    facts: Attempt,
    limits: "Advice",
    like_jobs: History | None = None,
    earlier: Sequence[Attempt] = (),
    site: Site | None = None,
) -> Answer:
    """Return the answer about a job's latest attempt. `earlier` are its others."""
    given = Answer(headline(facts))
    if facts.state == "queued" or facts.refusal:
        return _before_its_start(facts, site or Site(), given)
    history = (like_jobs or History([], limits)).including(use_of([*earlier, facts], limits))
    is_long_enough = (facts.walltime or 0) >= limits.min_walltime
    # What a job used before it was cut short says little of what it would have needed later.
    is_whole = ran_to_its_end(facts)
    # But one that has run for long shows how many CPUs it can use.
    shows_its_cpus = is_whole or facts.outcome == "timeout" or facts.state != "finished"

    if facts.wait_reason and facts.outcome == "cancelled":
        given.add("waiting", f'It never started. The scheduler last said "{facts.wait_reason}".')
    if facts.failed_step and not facts.state:
        given.add("failed", _likely_cause(facts, "The lines of its output just before that"))
    elif facts.failed_step and facts.outcome in ("completed", None):
        given.add(
            "step_failed",
            f"But {facts.failed_step}, and the job's script went on. Its work may be unfinished: "
            "check its output. Keep its request as it is.",
        )
    if facts.outcome == "failed" and facts.exit_status:
        given.add("failed", _likely_cause(facts, "The last lines of its output"))
    advise_on_cpus(facts, history, given, is_long_enough and shows_its_cpus)
    name_the_causes(facts, limits, given)
    advise_on_gpus(facts, history, given, is_long_enough and is_whole)
    may_lower = is_whole and history.is_enough
    advise_on_memory(facts, history, given, may_lower)
    advise_on_time(facts, history, given, may_lower)
    given.findings.sort(key=lambda finding: finding.code not in CAUSES.get(facts.outcome, ()))
    keep_the_memory(facts, given.suggestion)
    given.request_lines = request_lines(facts, given.suggestion)

    _say_what_it_rests_on(history, given)
    if is_whole and not facts.outcome and given.request_lines:
        given.add("outcome_unknown", "The advice holds only if the job did all of its work.")
    if facts.outcome == "completed" and facts.walltime and not (is_long_enough or given.findings):
        shortest = format_span(limits.min_walltime)
        given.add_detail("too_short", f"A run of under {shortest} is too short to advise on.")
    _add_details(facts, given)
    if remark := remark_on(facts, given.request_lines):
        given.add_detail("needs_more", remark)
    return given


def _likely_cause(facts: Attempt, lines: str) -> str:
    """Return what to suspect of a failure, or else that these lines say why."""
    step = facts.failed_step or ""
    was_killed = facts.exit_status == 128 + signal.SIGKILL or step.endswith('"Killed"')
    if was_killed and facts.oom_kills is None:  # where they were counted, that is known
        return "Such a kill is most often for lack of memory, though nothing here proves that."
    if "More processors" in step or "Memory required" in step:
        return "An `srun` may ask for no more than its job has."
    return f"{lines} usually say why."


def _before_its_start(facts: Attempt, site: Site, given: Answer) -> Answer:
    # `cputally finish` never gets here, and is spared these tables.
    from cputally.policy.waiting.explain import explain_refusal, explain_wait

    if facts.refusal:
        explain_refusal(facts, given)
    else:
        explain_wait(facts, site, given)
    keep_the_memory(facts, given.suggestion)
    given.request_lines = request_lines(facts, given.suggestion)
    _add_details(facts, given)
    return given


def _say_what_it_rests_on(history: History, given: Answer) -> None:
    if not any(each.code in ("too_much_memory", "too_much_time") for each in given.findings):
        return
    if (jobs := max(history.memory.jobs, history.time.jobs)) > 1:
        given.add_detail("history", f"The advice allows for the {jobs} latest jobs of its kind.")
    else:
        given.add_detail(
            "one_run",
            "One job cannot show how much its kind varies, so the advice leaves wide room. "
            "`cputally advise` learns from all of them, and can come closer.",
        )


def _add_details(facts: Attempt, given: Answer) -> None:
    for breach in facts.breaches:
        given.add_detail("verdict", _verdict(breach))
    if facts.cpupercent is not None and facts.scheduler != "slurm":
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
    if breach.program:
        which = "largest" if breach.rule == "mem" else "busiest"
        text += f' Its {which} program was "{breach.program}".'
    if breach.detail and breach.action in ("warn", "impossible"):
        text += f" Note: {breach.detail}."
    return text
