"""Puts one job's clues together, and works out how each of its runs ended."""

import math
import signal
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from cputally.formats.saved.clue import Clue
from cputally.formats.saved.sacct import StepRow
from cputally.model.attempt import Attempt, Breach
from cputally.model.job import Job
from cputally.model.outcome import STARTS_AGAIN, decide_outcome
from cputally.model.pbs_status import read_pbs_status
from cputally.model.steps import MAX_STEPS, fewest_steps

SACCT_COMMAND = (
    "sacct -P -j ID -o JobID,State,ExitCode,Elapsed,Timelimit,TotalCPU,AllocTRES,NTasks,MaxRSS"
)
_SLACK = 10  # seconds
_FACTS = {each.name for each in fields(Attempt)}


def merge(clues: Iterable[Clue], with_doubts: bool = True) -> Job:
    """Return the job, with its attempts in the order of the text unless all have dates."""
    runs: dict[object, Clue] = {}
    undated = []
    jobid = None
    for clue in clues:
        jobid = max(jobid or "", clue.jobid or "", key=len) or None
        if clue.run is None:
            undated.append(clue)
        elif clue.run in runs:
            _add(runs[clue.run], clue)
        else:
            runs[clue.run] = clue
    ordered = list(runs.values()) or [Clue()]
    if all("start" in run.fields for run in ordered):
        ordered.sort(key=lambda run: run.fields["start"])
    for clue in undated:
        if clue.fields.get("start", 0) > ordered[-1].fields.get("end", math.inf) or (
            clue.fields.get("state") == "queued"
            and ordered[-1].fields.get("outcome") in STARTS_AGAIN
        ):
            ordered.append(Clue())
        _add(ordered[-1], clue)
    for earlier in ordered[:-1]:  # tracejob does not say which record is of a rerun
        if earlier.fields.get("scheduler") != "slurm":
            earlier.set(state="finished", outcome="requeued")
    facts = [_facts(jobid, run, number) for number, run in enumerate(ordered, 1)]
    if with_doubts:
        facts[-1].doubts += _what_is_missing(facts[-1], ordered[-1].fields, len(facts))
    for attempt in facts:
        attempt.raw_id = ordered[-1].fields.get("raw_id")
    return Job(facts)


def _add(run: Clue, clue: Clue) -> None:
    known, new = run.fields, dict(clue.fields)
    if known.get("state") == "finished" and new.get("state") not in (None, "finished"):
        new = {name: value for name, value in new.items() if name not in known}  # an older qstat
    for name in new.keys() & known.keys():
        if name == "fallbacks":
            new[name] = known[name] | new[name]
        elif name == "step_rows":  # in place, for a job may have tens of thousands
            known[name] |= new.pop(name)
        elif name in ("step_tasks", "tasks_at_most", "oom_kills", "gpu_activity"):
            new[name] = max(known[name], new[name])
        elif name == "failed_step":  # the others often fail because of the first
            del new[name]
        elif name == "doubts":
            new[name] = list(dict.fromkeys(known[name] + new[name]))[:10]
    known |= new
    for breach in clue.breaches:
        _add_breach(run.breaches, breach)


def _add_breach(breaches: list[Breach], new: Breach) -> None:
    """The log, the job's output and its status each tell of the same one."""
    for index, old in enumerate(breaches):
        if old.rule == new.rule or (
            "ncpus" in (old.rule, new.rule) and old.is_about_cpus and new.is_about_cpus
        ):
            is_better = new.message and (
                new.action == "kill" or old.action != "kill" or not old.message
            )
            kept = new if is_better else old
            breaches[index] = kept._replace(
                rule=old.rule if new.rule == "ncpus" else new.rule,
                action="kill" if "kill" in (old.action, new.action) else kept.action,
            )
            return
    breaches.append(new)


def _facts(jobid: str | None, run: Clue, number: int) -> Attempt:
    known = run.fields = run.fields.get("fallbacks", {}) | run.fields
    facts = Attempt.of({name: value for name, value in known.items() if name in _FACTS})
    facts.jobid, facts.breaches = jobid, run.breaches
    facts.run_count = max(facts.run_count, number)
    if "pbs_status" in known:
        _read_status(facts, known)
    elif "deleted" in known:
        facts.state, facts.outcome = "finished", facts.outcome or known["deleted"]
    facts.scheduler = facts.scheduler or known.get("likely_scheduler")
    if "step_rows" in known:
        _add_steps(facts, known)
    if facts.breaches:
        _tell_vmem_from_mem(facts, known)
    kill = facts.kill
    if facts.state is None and (kill or facts.oom_kills):
        facts.state = "finished"
    if facts.state != "queued" and (facts.walltime or facts.wait_reason == "None"):
        facts.wait_reason = None  # it is over, or Slurm's word for the outcome
    if facts.state == "finished":
        facts.outcome = decide_outcome(facts.outcome, kill.rule if kill else None, facts.oom_kills)
    return facts


def _tell_vmem_from_mem(facts: Attempt, known: dict[str, Any]) -> None:
    """Torque has one status for both. Only the figures show which limit the job broke."""
    seen, limit = known.get("vmem_seen"), known.get("vmem_limit")
    vague = [each for each in facts.breaches if each.rule in ("mem", "vmem") and not each.message]
    if not vague:
        return
    told = [each for each in facts.breaches if each.rule in ("mem", "vmem") and each.message]
    is_virtual = any(each.rule == "vmem" for each in vague)
    if facts.scheduler == "torque":
        is_virtual |= bool(limit) and (seen or 0) > (limit or 0)
        is_virtual &= (facts.memory_seen or 0) <= (facts.memory_limit or math.inf)
    breach = Breach("vmem", "kill", "", seen, limit) if is_virtual else Breach("mem", "kill")
    facts.breaches = [each for each in facts.breaches if each not in vague + told]
    facts.breaches += [each._replace(action="kill") for each in told] or [breach]


def _read_status(facts: Attempt, known: dict[str, Any]) -> None:
    status = read_pbs_status(known["pbs_status"], facts.scheduler)
    if facts.state == "queued":  # the status is that of an earlier run
        return
    facts.state, facts.exit_status = "finished", status.exit_status
    if status.rule:
        _add_breach(facts.breaches, Breach(status.rule, "kill"))
    if facts.outcome:
        return
    facts.outcome = status.outcome
    is_overdue = (facts.walltime or 0) > (facts.walltime_limit or math.inf)
    was_killed_for_memory = (
        known.get("reached_memory_limit") and status.exit_status == 128 + signal.SIGKILL
    )
    if is_overdue and not (status.outcome or was_killed_for_memory):
        facts.outcome = "timeout"  # even if deleted, which is how Moab enforces the limit
    elif status.outcome in (None, "failed") and "deleted" in known:
        facts.outcome = known["deleted"]
    elif was_killed_for_memory:
        facts.outcome = "out_of_memory"
    elif status.doubt and not (facts.kill or facts.oom_kills):
        facts.doubts = [*facts.doubts, status.doubt]


def _add_steps(facts: Attempt, known: dict[str, Any]) -> None:
    steps: list[StepRow] = list(known["step_rows"].values())
    listed = tuple(step.listed for step in steps)
    facts.steps = listed if len(listed) <= MAX_STEPS else fewest_steps(listed)
    facts.task_count = known.get("step_tasks") or facts.task_count
    if known.get("gpu_activity") == 0 and facts.state == "finished":
        facts.gpus_used = 0
    if facts.cput is None and facts.state in ("finished", None):
        facts.cput = sum(step.cput for step in steps) or None
    if not (memory := max(step.memory for step in steps)):
        return
    if sum(step.work for step in steps) + _SLACK < known.get("work", 0) / 2:
        doubt = "This text lacks some of its steps, so its memory is unknown."
    elif sum(step.elapsed for step in steps) > (facts.walltime or math.inf) + len(steps) + _SLACK:
        doubt = "Its steps ran at the same time, and sacct does not give their memory together."
    else:
        facts.memory_seen = memory
        facts.memory_seen_per_task = any(step.memory * step.tasks > memory for step in steps)
        if facts.memory_seen_per_task and not facts.task_count:
            facts.task_count = known.get("tasks_at_most") or int(facts.ncpus or 0) or None
        return
    facts.doubts, known["memory_is_withheld"] = [*facts.doubts, doubt], True


def _what_is_missing(facts: Attempt, known: dict[str, Any], runs: int) -> Iterator[str]:
    if "[]" in (facts.jobid or ""):
        yield "This is an array, and only its tasks have figures. `qstat -x -f -t ID` lists them."
        return
    if facts.run_count > runs:
        yield (
            f"It started {facts.run_count} times, and this text has the figures of {runs}. "
            "The accounting log has them all."
        )
    if (
        facts.state == "queued"
        or facts.refusal
        or (facts.outcome == "cancelled" and not facts.walltime)
    ):
        return
    wanted = {
        "how it ended": facts.state,
        "the CPUs that it asked for": facts.ncpus,
        "its CPU time": facts.cput,
        "how long it ran": facts.walltime,
        "its memory": facts.memory_seen or known.get("memory_is_withheld"),
    }
    if any(breach.action == "logged" for breach in facts.breaches) and not facts.state:
        yield (
            "PBS writes that line to its log even where it lets the job go on. Proof of a kill is "
            "`PBS: job killed` in the job's error file, or an Exit_status of -24 or -25."
        )
    if known.get("step_outcome") and not facts.outcome:
        yield f"One of its steps ended as `{known['step_outcome']}`; the job may have gone on."
    if facts.scheduler == "slurm" and facts.state == "running":
        yield "Slurm's records have what a step used only once that has ended."
    elif missing := [name for name, value in wanted.items() if value is None]:
        listed = " or ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
        command = {
            "slurm": f"`{SACCT_COMMAND}`, without -X",
            "torque": "`qstat -f ID` or `tracejob ID`",
        }.get(facts.scheduler or "", "`qstat -x -f ID` or `tracejob ID`")
        is_figure = len(missing) == 1 and facts.memory_seen is None and facts.scheduler != "slurm"
        if not is_figure:  # PBS gives 0kb for a job that ended before its first poll
            yield f"This text does not give {listed}. For more, add the output of {command}."
