"""The lines in which PBS, Torque, Slurm and cputally tell why a job ended."""

import re

from cputally.formats.saved.clue import Clue, deletion_in
from cputally.formats.saved.pbs_attributes import EXCEEDED_RESOURCES
from cputally.model.attempt import Breach
from cputally.model.outcome import Outcome

_NUMBER = r"(\d{1,20}(?:\.\d{1,9})?)"
_EXCEEDED = re.compile(
    rf"\b(ncpus|vmem|mem|cput|walltime) +(?:job total +)?{_NUMBER} ?(kb|secs)? +exceeded +limit +"
    rf"{_NUMBER} ?(?:kb|secs)?(?: *\((burst|sum)\))?",
    re.ASCII,
)
_OURS = re.compile(r"cputally: (job killed|job throttled|warning)")
_ACTIONS = {"job killed": "kill", "job throttled": "throttle", "warning": "warn"}
_CPU_RULES = {"burst": "cpuburst", "sum": "cpuaverage", None: "ncpus"}
_LIMITS = {"mem": "memory_limit", "walltime": "walltime_limit", "cput": "cput_limit"}
_SLURM_CANCELLED = re.compile(
    r"\*\*\* (JOB|STEP) (\d+)\S* ON \S+ (?:CANCELLED|FAILED)"
    r"(?: AT \S+)?(?: DUE (?i:TO) ([A-Za-z ]+))?"
)
_SLURM_CAUSES: dict[str, Outcome] = {
    "TIME LIMIT": "timeout",
    "PREEMPTION": "preempted",
    "NODE FAILURE": "node_failure",
    "JOB REQUEUE": "requeued",
}
_SLURM_OOM = re.compile(r"Detected (\d{1,9}) oom[_-]kill event\S* in (?:StepId=|step )?(\d+)?")
_SLURM_OVER_MEMORY = re.compile(
    r"(?:Job |Step |(StepId=|JobId=))(\d+)\S* exceeded (virtual )?memory limit "
    r"\((\d{1,20}) > (\d{1,20})\)"
)
_SRUN_TASKS = re.compile(r"srun: error: (\S{1,255}): (tasks? [\d,-]{1,200}): (.{1,100})")
_SRUN_NO_STEP = re.compile(r"srun: error: Unable to create (?:job )?step(?: for job (\d+))?: (.+)")
# The shell says so of a program that a signal ended, and the script's path has the job's id.
_SCRIPT_LINE = re.compile(r"/job0*(\d+)/slurm_script: line (\d+): +\d+ ([A-Z][a-z]+(?: [a-z]+)?)")
_SRUN_QUEUED = re.compile(r"srun: job (\d+) (queued and waiting|has been allocated)")
_SLURM_MAIL = re.compile(r"Slurm (?:Array Task )?Job_id=([\d_]+) .*Run time [\d:-]+, ([A-Z_]+)")
SLURM_STATES: dict[str, Outcome] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "PREEMPTED": "preempted",
    "REQUEUED": "requeued",
}
# A quick test that spares most lines of a large log the patterns above.
_WORTH_READING = re.compile(
    r"exceeded|\*\*\* |oom.kill|Job_id=|job die|deleted at request|srun: |Exceeded |slurm_script"
)


def read_message(text: str) -> Clue | None:
    if not _WORTH_READING.search(text):
        return None
    return _over_a_limit(text) or _from_slurm(text) or _from_pbs(text)


def _over_a_limit(text: str) -> Clue | None:
    if not (match := _EXCEEDED.search(text)):
        return None
    resource, measured, unit, requested, kind = match.groups()
    scale = 1024 if unit == "kb" else 1  # Torque's vmem has no unit, and is bytes
    rule = _CPU_RULES[kind] if resource == "ncpus" else resource
    # PBS logs a CPU rule's line whether or not it enforces the rule.
    action = "kill" if "job killed" in text or resource != "ncpus" else "logged"
    clue = Clue()
    if ours := _OURS.search(text):
        action = _ACTIONS[ours[1]]
        clue.set(likely_scheduler="run" if text.lstrip().startswith("=>>") else "slurm")
    else:
        clue.set(scheduler="pbs" if resource == "ncpus" else None, likely_scheduler="pbs")
    limit = float(requested) * scale
    message = " ".join(match[0].split())
    clue.breaches.append(Breach(rule, action, message, float(measured) * scale, limit))
    # These are one host's share unless they say otherwise, so they only fill a gap.
    name = "ncpus" if resource == "ncpus" else _LIMITS.get(resource)
    guesses = {name: int(limit) if limit == int(limit) else limit} if name else {}
    if resource in ("walltime", "cput") and action == "kill":
        guesses[resource] = float(measured)
    return clue.set(fallbacks=guesses)


def _from_slurm(text: str) -> Clue | None:
    if match := _SLURM_CANCELLED.search(text):
        clue = Clue(match[2]).set(scheduler="slurm")
        cause = _SLURM_CAUSES.get((match[3] or "").strip())
        if match[1] == "JOB":
            return clue.set(state="finished", fallbacks={"outcome": cause or "cancelled"})
        return clue.set(step_outcome=cause)  # a step can have a time limit of its own
    if match := _SLURM_OOM.search(text):
        return Clue(match[2]).set(scheduler="slurm", oom_kills=int(match[1]))
    if match := _SLURM_OVER_MEMORY.search(text):
        return _over_slurms_memory_limit(match)
    if match := re.search(r"Exceeded (?:job|step) memory limit( at some point)?", text):
        doubt = (
            "Slurm says that it reached its memory limit at some point. Reading or writing large "
            "files does that too, harmlessly."
        )
        if match[1]:
            return Clue().set(scheduler="slurm", doubts=[doubt])
        return Clue(breaches=[Breach("mem", "kill")]).set(scheduler="slurm")
    if match := _SRUN_TASKS.search(text):
        host, tasks, what = match.groups()
        if what.startswith("Out Of Memory"):
            return Clue().set(scheduler="slurm", oom_kills=1)
        failure = f'{tasks} on {host} ended with "{what.strip()}"'
        return Clue().set(scheduler="slurm", failed_step=failure)
    if match := _SRUN_NO_STEP.search(text):
        failure = f'a step could not start, for "{match[2][:100].strip()}"'
        return Clue(match[1]).set(scheduler="slurm", failed_step=failure)
    if match := _SCRIPT_LINE.search(text):
        failure = f'the program in line {match[2]} of its script ended with "{match[3]}"'
        return Clue(match[1]).set(scheduler="slurm", failed_step=failure)
    if match := _SRUN_QUEUED.search(text):
        state = "queued" if match[2].startswith("queued") else None
        return Clue(match[1]).set(scheduler="slurm", fallbacks={"state": state})
    if (match := _SLURM_MAIL.search(text)) and (outcome := SLURM_STATES.get(match[2])):
        return Clue(match[1]).set(scheduler="slurm", state="finished", outcome=outcome)
    return None


def _over_slurms_memory_limit(match: re.Match[str]) -> Clue:
    """Read the figures, which are KiB in old releases, and since then whole pages in bytes."""
    is_new, jobid, virtual = match[1], match[2], match[3]
    used, limit = int(match[4]), int(match[5])
    are_bytes = is_new or (used % 1024 == limit % (1 << 20) == 0 and limit >= 1 << 26)
    used, limit = (used, limit) if are_bytes else (used << 10, limit << 10)
    breach = Breach("vmem" if virtual else "mem", "kill", match[0], used, limit)
    fallbacks = {} if virtual else {"memory_limit": limit}
    return Clue(jobid, breaches=[breach]).set(scheduler="slurm", fallbacks=fallbacks)


def _from_pbs(text: str) -> Clue | None:
    clue = Clue().set(likely_scheduler="pbs")
    if re.search(r"Cgroup mem(?:ory|sw)? limit exceeded", text):
        if re.search(r"Killed process|oom-kill|Out of memory", text):
            return clue.set(scheduler="pbs", oom_kills=1)
        doubt = (
            "PBS's cgroup hook says that the job reached its memory limit. Reading or writing "
            "large files does that too, harmlessly. The exit status tells if it was killed."
        )
        return clue.set(scheduler="pbs", doubts=[doubt], reached_memory_limit=True)
    if found := re.search(r"Job exceeded its (walltime|cpu time|memory) limit", text):
        rule = {"walltime": "walltime", "cpu time": "cput", "memory": "mem"}[found[1]]
        clue.breaches.append(Breach(rule, "kill"))
        return clue.set(scheduler="torque")
    if "Job exceeded a memory resource limit (vmem" in text:
        clue.breaches.append(Breach("vmem", "kill"))
        return clue.set(scheduler="torque")
    if found := re.search(r"exceeded MEM usage hard limit \((\d{1,12}) > (\d{1,12})\)", text):
        used, limit = (int(mib) << 20 for mib in found.groups())  # Moab's, beside a deletion
        clue.breaches.append(Breach("mem", "kill", found[0], used, limit))
        return clue.set(scheduler="torque", fallbacks={"memory_limit": limit})
    if "job exceeded wallclock limit" in text:  # Moab's or Maui's, beside a deletion
        clue.breaches.append(Breach("walltime", "kill"))
        return clue
    if found := re.search(r"\bp(vmem|cput) exceeded limit \d+", text):
        clue.breaches.append(Breach(found[1], "kill", found[0][:80]))
        return clue.set(scheduler="torque")
    if found := re.search(r"node \d+ \(([\w.-]{1,255})\) requested job die", text):
        return clue.set(doubts=[f"{found[1]} had the job ended. MoM's log on that host says why."])
    if found := re.search(r"Job exceeded resource (\w+(?: \(\w+\))?)", text):
        if resource := EXCEEDED_RESOURCES.get(found[1].replace(" ", "")):
            clue.breaches.append(Breach(resource, "kill"))
        return clue.set(scheduler="pbs")
    if re.search(r"Job (?:to be )?deleted at request of", text):
        return clue.set(deleted=deletion_in(text))
    return None
