"""Says why a job waits or was refused, as exactly as the text about its cluster allows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from cputally.model.attempt import Attempt
from cputally.model.site import NodeState, Site
from cputally.policy.advice.finding import Answer, Wait
from cputally.policy.waiting.pbs_comments import pbs_reason
from cputally.policy.waiting.reason import Reason, look_up
from cputally.policy.waiting.refusals import PBS_REFUSALS, SLURM_REFUSALS
from cputally.policy.waiting.slurm_limits import MIB, LimitCode, standing
from cputally.policy.waiting.slurm_reasons import REASONS
from cputally.util.text import some_of
from cputally.util.units import count, format_span

UNKNOWN = Reason(None, "cputally does not know these words.", "Show them to the help desk.")
MARGIN = 300  # seconds that the owner has to act on a shorter time limit
_CLEARS = {
    "by_itself": "This clears by itself.",
    "by_you": "It needs you to act.",
    "by_admin": "It needs an administrator.",
    None: "",
}
_ABOUT_NODES = r"(?i)Resources|ReqNodeNotAvail|Nodes required|PartitionNodeLimit"


def reason_for(scheduler: str | None, text: str) -> Reason | None:
    if scheduler != "slurm":
        return pbs_reason(text)
    code = LimitCode.parse(text)
    return code.reason() if code else look_up(REASONS, text.replace("_", " "))


def explain_wait(job: Attempt, site: Site, given: Answer) -> None:
    """Add why a queued job waits, and what to do."""
    if not (text := job.wait_reason) or (job.wait_reason_is_old and text == "None"):
        given.wait = Wait(None, None)
        command = "scontrol show job ID" if job.scheduler == "slurm" else "qstat -f ID"
        given.add("needs_more", _for(job, f"Nothing here says why. `{command}` may."))
        return
    reason = reason_for(job.scheduler, text) or UNKNOWN
    if job.scheduler == "slurm":
        reason = _made_exact(reason, text.replace("_", " "), job, site, given)
    given.wait = Wait(text, reason.clears)
    who = "Slurm" if job.scheduler == "slurm" else "The scheduler"
    given.add("waiting", f'{who} says "{text}". {reason.meaning}')
    # A cure that names an exception says for itself when the wait ends.
    lead = "" if ", unless" in reason.cure else _CLEARS[reason.clears]
    if cure := f"{lead} {_for(job, reason.cure)}".strip():
        given.add("what_to_do", cure)
    if job.wait_reason_is_old:
        doubt = "That is from Slurm's accounts, and it may now only wait its turn."
        given.add(
            "needs_more", _for(job, f"{doubt} `scontrol show job ID` has the present reason.")
        )
    if job.expected_start:
        when = _date(job.expected_start)
        given.add(
            "expected_start", f"The scheduler expects it to start at {when}. That can change."
        )


def explain_refusal(job: Attempt, given: Answer) -> None:
    """Add why a job was not taken. Slurm names a limit in the line before its verdict."""
    text = job.refusal or ""
    codes = (LimitCode.parse(word) for word in re.findall(r"\w+", text))
    if job.scheduler == "slurm" and (code := next(filter(None, codes), None)):
        reason = code.reason()
        meaning = reason.meaning.replace(", so it will never start", "")
        cure = reason.cure.replace("It starts as they end", "Submit it again when some have ended")
    else:
        table = SLURM_REFUSALS if job.scheduler == "slurm" else PBS_REFUSALS
        _, meaning, cure = look_up(table, text) or UNKNOWN
    given.add("refused", f'The scheduler said "{text}". {meaning}')
    if cure:
        given.add("what_to_do", cure)


def explain_nodes(site: Site) -> Answer:
    """Return what a list of nodes says by itself."""
    total, closed = len(site.nodes), sum(node.is_closed for node in site.nodes.values())
    if not site.lists_every_node:
        given = Answer(f"Out of service: {count(closed, 'node')}.")
    elif closed == total:
        given = Answer(f"Nothing can start: no node is in service, of {total}.")
    else:
        given = Answer(f"{total - closed} of {count(total, 'node')} are in service.")
    if closed:
        given.add("nodes_closed", f"{closed_nodes(site.nodes)} Only an administrator can end that.")
    given.add_detail("needs_more", "To learn why a job waits, add `scontrol show job ID`.")
    return given


def closed_nodes(nodes: dict[str, NodeState]) -> str:
    """Return a sentence on each reason for which nodes are out of service."""
    names = defaultdict(list)
    for name, node in nodes.items():
        if node.is_closed:
            names[node.state, node.reason].append(name)

    def sentences() -> Iterator[str]:
        for (state, reason), own in sorted(names.items(), key=lambda each: -len(each[1]))[:10]:
            why = f', for "{reason}"' if reason else ""
            are = "is" if len(own) == 1 else "are"
            how = f"in the state {state}" if state else "out of service"
            yield f"{count(len(own), 'node')} ({some_of(own, 3)}) {are} {how}{why}."

    return " ".join(sentences())


def _for(job: Attempt, text: str) -> str:
    """Put the job's id in a command, if it is safe to type."""
    jobid = re.sub(r"_\[.*", "", job.jobid or "")
    if not re.fullmatch(r"\d[\w.+\[\]-]*", jobid):
        return text
    return re.sub(r"\bID\b", f"'{jobid}'" if "[" in jobid else jobid, text)


def _date(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%H:%M on %A %Y-%m-%d}"


def _shorten_to(seconds: float) -> str:
    return f"`scontrol update JobId=ID TimeLimit={int(seconds // 60)}`"


def _made_exact(reason: Reason, text: str, job: Attempt, site: Site, given: Answer) -> Reason:
    def adding(sentence: str) -> Reason:
        return reason._replace(meaning=f"{reason.meaning} {sentence}")

    partition = site.partitions.get(job.queue or "")
    if code := LimitCode.parse(text):
        return _with_its_limit(reason, code, job, site, given)
    if text.startswith("Dependency") and job.dependency:
        return adding(f"It depends on {job.dependency}.")
    if text == "PartitionTimeLimit" and partition and (most := partition.max_time):
        asked = f", and it asks for {format_span(job.walltime_limit)}" if job.walltime_limit else ""
        cure = f"Ask for another partition, or if that is long enough: {_shorten_to(most)}"
        return adding(f"{job.queue} allows {format_span(most)}{asked}.")._replace(cure=cure)
    if text == "PartitionNodeLimit" and partition and partition.max_nodes is not None:  # noqa: SIM102
        if (job.host_count or 0) > partition.max_nodes:
            allowed = f"{job.queue} allows {count(partition.max_nodes, 'node')}"
            meaning = f"It will never start: {allowed}, and it asks for {job.host_count}."
            return Reason("by_you", meaning, "Submit it again with fewer, or to another partition.")
    if not re.match(_ABOUT_NODES, text):
        return reason
    queues = set((job.queue or "").split(","))
    own = {name: node for name, node in site.nodes.items() if node.partitions & queues}
    if own and all(node.is_closed for node in own.values()):
        meaning = f"No node of its partition is in service. {closed_nodes(own)}"
        if not any(each.is_maintenance for each in site.reservations):
            return Reason("by_admin", meaning, "Ask the help desk, or use another partition.")
    if text != "Resources" and (exact := _with_maintenance(job, site, "maintenance" in text)):
        return exact
    closed = closed_nodes(own or site.nodes)
    return adding(closed) if closed else reason


def _with_maintenance(job: Attempt, site: Site, is_named: bool) -> Reason | None:
    now = site.now or job.submitted
    ahead = [each for each in site.reservations if each.is_maintenance and each.end > (now or 0)]
    if not (now and ahead):
        return None
    first = min(ahead, key=lambda each: each.start)
    if first.start <= now:
        meaning = f"The maintenance {first.name} lasts until {_date(first.end)}."
        return Reason("by_itself", meaning) if is_named else None
    if not is_named and now + (job.walltime_limit or 0) <= first.start:
        return None
    meaning = f"It would run into the maintenance from {_date(first.start)} to {_date(first.end)}."
    room = first.start - now - MARGIN
    room -= room % (3600 if room > 4 * 3600 else 60)
    if room <= 0:
        return Reason("by_itself", meaning, "It starts after that.")
    sooner = f"With {format_span(room)} it could start now, if there is room: {_shorten_to(room)}"
    return Reason("by_itself", meaning, f"It starts after that. {sooner}")


def _with_its_limit(
    reason: Reason, code: LimitCode, job: Attempt, site: Site, given: Answer
) -> Reason:
    if not (found := standing(code, job, site)):
        if not site.limits:
            given.add_detail("needs_more", "For the figures, add `scontrol show assoc_mgr`.")
        return reason
    meaning, limit = f"{reason.meaning} {found.in_words(code)}", found.allowance.limit
    has_some_left = code.is_budget and (found.allowance.used or 0) < limit
    if has_some_left and job.request and not job.walltime_limit:
        cure = "Give it one that fits in what is left: `scontrol update JobId=ID TimeLimit=MINUTES`"
        return Reason("by_you", f"{meaning} This job has no time limit.", cure)
    if code.bound == "Min" or code.is_budget or not (found.resource or code.resource == "wall"):
        return reason._replace(meaning=meaning)
    if not found.is_over_alone:
        cure = (
            reason.cure.partition(", unless")[0].rstrip(".") + "." if found.asked else reason.cure
        )
        return reason._replace(meaning=meaning, cure=cure)
    if not code.is_for_one_job:
        meaning += " It alone is over the limit, so it will never start."
    if code.resource == "wall":
        return Reason("by_you", meaning, f"If that is long enough: {_shorten_to(limit * 60)}")
    hosts = (job.host_count or 1) if code.per == "Node" else 1
    if limit and not code.minutes and found.resource == "cpu" and limit * hosts >= job.tasks:
        given.suggestion.ncpus = int(limit * hosts // job.tasks * job.tasks)
    elif limit and not code.minutes and found.resource == "mem":
        given.suggestion.mem_bytes = int(limit * hosts * MIB)
    return Reason(
        "by_you", meaning, "Cancel it, and submit it again with less, if it can do with that."
    )
