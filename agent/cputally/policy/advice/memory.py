"""Findings and advice on a job's memory."""

from cputally.model.attempt import Attempt, Breach
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.history import MEMORY, History
from cputally.policy.advice.use import killed_below_limit, may_be_cache
from cputally.util.text import some_of
from cputally.util.units import format_share, format_size

NOTICEABLE_STALL = 0.01  # of its walltime
MAY_BE_CACHE = (
    "The scheduler's figure for memory reaches the limit. That figure can include page cache, "
    "which fills any limit harmlessly when a job reads or writes large files. So it does not show "
    "that more memory is needed, or that less would do."
)
GLIMPSES = "The scheduler samples memory only now and then, and may miss the peak of a short job."


def advise_on_memory(facts: Attempt, history: History, answer: Answer, may_lower: bool) -> None:
    limit, lesson = facts.memory_limit, history.memory
    has_breach = any(breach.rule == "mem" for breach in facts.breaches)
    if facts.kill and facts.kill.rule == "vmem":
        _advise_on_virtual_memory(facts, facts.kill, history, answer)
        return
    if facts.oom_kills or has_breach or facts.outcome == "out_of_memory":
        _advise_on_shortage(facts, history, answer, has_breach)
        return
    if not limit:
        return
    request = answer.suggestion.mem_bytes = lesson.request(limit, may_lower)
    asked, own = f"asked for {format_size(limit)}", facts.memory_resident_seen or facts.memory_seen
    is_full = (facts.memory_needed or 0) > history.limits.near_limit * limit
    stalled = (facts.memory_stalled or 0) / (facts.walltime or 1) / (len(facts.hosts) or 1)
    if request and request > limit and lesson.after_kills > limit:
        answer.add("like_jobs_ran_out", f"Of its kind, {lesson.why_not_less()}")
    elif request and request > limit:
        is_own = own and own > history.limits.near_limit * limit
        used = f"It used at least {format_size(own)}" if own and is_own else None
        used = used or f"Another run used up to {MEMORY.show(lesson.most)}"
        answer.add(
            "memory_near_limit",
            f"{used} of memory, and it {asked}. That leaves no room for a larger input.",
        )
    elif may_be_cache(facts):
        answer.add("memory_may_be_cache", MAY_BE_CACHE)
    elif is_full and stalled >= NOTICEABLE_STALL:
        answer.add(
            "memory_squeezed",
            "The files that it works with filled its memory, and it waited for memory for "
            f"{format_share(min(stalled, 1))} of its time. With more it may run faster.",
        )
    elif may_lower:
        _note_surplus(facts, limit, history, answer)


def _advise_on_virtual_memory(
    facts: Attempt, kill: Breach, history: History, answer: Answer
) -> None:
    text = (
        "It went over its limit on virtual memory, which counts what a program reserves as "
        "well as what it uses. "
    )
    if kill.measured and kill.requested:
        text += f"It had {MEMORY.show(kill.measured)}, of {MEMORY.show(kill.requested)}. "
        limits = history.limits
        need = max(kill.requested * limits.raise_factor, kill.measured * limits.memory_margin)
        answer.suggestion.vmem_bytes = MEMORY.rounded_up(need)
    cure = "Raise or remove `vmem` in its request."
    if facts.scheduler == "slurm":
        cure = "Ask for more memory: the cluster sets this limit from that."
    answer.add("out_of_memory", text + cure)


def _advise_on_shortage(facts: Attempt, history: History, answer: Answer, has_breach: bool) -> None:
    what = "It needed more memory than it was given"
    killed_on = [run for run in facts.runs if run.oom_kills]
    if killed_on and facts.has_several_hosts:
        what += f" on {some_of([run.host for run in killed_on])}"
    if facts.oom_kills:
        what += ", so the system killed a part of it"
    if facts.outcome == "completed":
        what += ". The job went on, but its results may be incomplete"
    measured = max([each.measured or 0 for each in facts.breaches if each.rule == "mem"], default=0)
    if measured:
        what += f". It had reached {MEMORY.show(measured)}"
    if not facts.memory_limit:
        answer.add("out_of_memory", f"{what}. Its request is not known here; ask for more.")
    elif killed_below_limit(facts) and not has_breach:
        peak = max((run.memory_peak_bytes or 0 for run in killed_on), default=facts.memory_peak)
        where = "there" if facts.has_several_hosts else "in all"
        answer.add(
            "out_of_memory",
            f"{what}. But the job reached only {format_size(peak or 0)} {where}, so one of its "
            "steps had a lower limit, or the machine ran short.",
        )
    else:
        answer.add("out_of_memory", f"{what}. How much more is unknown, so the advice is a guess.")
        answer.suggestion.mem_bytes = history.memory.request(facts.memory_limit, may_lower=False)


def _note_surplus(facts: Attempt, limit: int, history: History, answer: Answer) -> None:
    limits, lesson, request = history.limits, history.memory, answer.suggestion.mem_bytes
    if (own := facts.memory_needed) is not None:
        used = f"It needed {format_size(own)} of memory"
    elif (own := facts.memory_peak) is not None:
        used = f"It used at most {format_size(own)} of memory"
    elif own := facts.memory_seen:
        used = f"The most memory that it was seen to use is {format_size(own)}"
        if facts.memory_seen_per_task:
            used, own = f"{used} in one task", own * facts.tasks
    else:
        answer.suggestion.mem_bytes = None
        return
    if not request and not (
        own < limits.underuse * limit and limit - own >= limits.min_idle_memory
    ):
        return
    if request or facts.has_several_hosts:
        why = "A job that asks for less starts sooner."
    elif lesson.most > own:
        why = lesson.why_not_less() or f"But another run needed {MEMORY.show(lesson.most)}."
    else:
        why = lesson.why_not_less() or "The next job may need more, so keep that for now."
    answer.add("too_much_memory", f"{used}, and it asked for {format_size(limit)}. {why}")
    if request and request < (facts.memory_peak or 0):
        answer.add(
            "cache_may_hide_a_peak",
            f"With page cache it reached {format_size(facts.memory_peak or 0)}. It read or wrote "
            "those files only once, so it can do without. But the cache could hide a brief peak "
            "of its own: try the advice on one job first.",
        )
    if request and lesson.rests_on_glimpses:
        answer.add_detail("lower_bound", GLIMPSES)
