"""Findings and advice on a job's memory."""

import math
from typing import TYPE_CHECKING

from cputally.model.attempt import Attempt
from cputally.policy.advice.cpus import task_count
from cputally.policy.advice.finding import Answer
from cputally.util.units import format_size

if TYPE_CHECKING:
    from cputally.config.schema import Advice

MIB, GIB = 1 << 20, 1 << 30
LEAST_FROM_SAMPLES = 512 * MIB


def advise_on_memory(facts: Attempt, limits: "Advice", answer: Answer, may_lower: bool) -> None:
    limit = facts.memory_limit
    breaches = [breach for breach in facts.breaches if breach.rule == "mem"]
    if facts.kill and facts.kill.rule == "vmem":
        answer.add(
            "out_of_memory",
            "It went over its limit on virtual memory, which counts what a program reserves as "
            "well as what it uses. Raise or remove `vmem` in its request.",
        )
    elif facts.oom_kills or breaches or facts.outcome == "out_of_memory":
        _advise_on_shortage(facts, limits, answer, max([0, *(b.measured or 0 for b in breaches)]))
    elif limit and (seen := _seen_without_cache(facts)) > limits.near_limit * limit:
        answer.add(
            "memory_near_limit",
            f"It used at least {format_size(seen)} of memory, and asked for {format_size(limit)}. "
            "That leaves no room for a larger input.",
        )
        answer.suggestion.mem_bytes = rounded_up(max(seen * limits.memory_margin, limit))
    elif limit and may_lower:
        _advise_on_surplus(facts, limit, limits, answer)


def rounded_up(size: float) -> int:
    step = GIB if size > 2 * GIB else 256 * MIB if size > 512 * MIB else 64 * MIB
    return max(math.ceil(size / step), 1) * step


def _seen_without_cache(facts: Attempt) -> int:
    """Page cache fills any limit, and is given back on demand. A scheduler has only one figure."""
    if facts.memory_resident_seen is not None:
        return facts.memory_resident_seen
    return facts.memory_seen or 0


def _advise_on_shortage(facts: Attempt, limits: "Advice", answer: Answer, measured: float) -> None:
    limit, peak = facts.memory_limit, facts.memory_peak
    what = "It needed more memory than it was given"
    if facts.oom_kills:
        what += ", so the system killed a part of it"
    if facts.outcome == "completed":
        what += ". The job went on, but its results may be incomplete"
    if not limit:
        answer.add("out_of_memory", f"{what}. Its request is not known here; ask for more.")
    elif facts.oom_kills and not measured and peak and peak < limits.underuse * limit:
        answer.add(
            "out_of_memory",
            f"{what}. But the job as a whole reached only {format_size(peak)}, so one of its "
            "steps had a lower limit, or the machine ran short.",
        )
    else:
        answer.add("out_of_memory", f"{what}. How much more is unknown, so the advice is a guess.")
        seen = max(measured, _seen_without_cache(facts))
        need = max(limit * limits.raise_factor, seen * limits.memory_margin)
        answer.suggestion.mem_bytes = rounded_up(need)


def _advise_on_surplus(facts: Attempt, limit: int, limits: "Advice", answer: Answer) -> None:
    if facts.memory_peak is not None:
        used = f"It used at most {format_size(facts.memory_peak)} of memory"
        most = facts.memory_peak
        need = rounded_up(most * limits.memory_margin)
    elif facts.memory_seen:
        used = f"The most memory that it was seen to use is {format_size(facts.memory_seen)}"
        used += " in one task" * facts.memory_seen_per_task
        most = facts.memory_seen * (task_count(facts) if facts.memory_seen_per_task else 1)
        # A sample can miss the peak, so the margin is taken twice.
        need = rounded_up(max(most * limits.memory_margin**2, LEAST_FROM_SAMPLES))
    else:
        return
    if most < limits.underuse * limit and limit - need >= max(limits.min_idle_memory, 1):
        answer.add(
            "too_much_memory",
            f"{used}, and it asked for {format_size(limit)}. "
            "A job that asks for less starts sooner.",
        )
        if not facts.has_several_hosts:  # one host may need far more than the others
            answer.suggestion.mem_bytes = need
