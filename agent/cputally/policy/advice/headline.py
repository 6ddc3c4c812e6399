"""An answer's first line. It uses only what every source knows, so that all give the same one."""

import signal

from cputally.model.attempt import Attempt
from cputally.util.units import count, format_number, format_size, format_span

_ENDINGS = {
    "completed": "completed",
    "cancelled": "was cancelled by its owner or an administrator",
    "requeued": "was stopped and put back in the queue, to start again",
    "preempted": "was stopped to make room for a job of higher priority",
    "node_failure": "was lost when a machine that it ran on failed",
}
_STATES = {
    "queued": "is waiting in the queue",
    "running": "is running",
    "suspended": "is suspended",
    "finished": "has ended, but nothing here says how",
}
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_SHELL_STATUSES = {126: "a command could not be run", 127: "a command was not found"}


def headline(facts: Attempt) -> str:
    return f"{f'Job {facts.jobid}' if facts.jobid else 'This job'} {_what_happened(facts)}."


def _what_happened(facts: Attempt) -> str:
    asked = f"the {format_number(facts.ncpus)} that " if facts.ncpus else ""
    match facts.outcome:
        case None if facts.refusal:
            return "was not accepted by the scheduler"
        case "failed":
            return f"failed{_cause_of_failure(facts.exit_status)}"
        case "timeout" if facts.kill and facts.kill.rule == "cput":
            limit = facts.cput_limit and format_span(facts.cput_limit)
            return f"ran out of CPU time{_limit(limit)}"
        case "timeout":
            limit = facts.walltime_limit and format_span(facts.walltime_limit)
            return f"ran out of time{_limit(limit)}"
        case "out_of_memory":
            is_virtual = facts.kill and facts.kill.rule == "vmem"
            limit = not is_virtual and facts.memory_limit and format_size(facts.memory_limit)
            return f"ran out of memory{_limit(limit)}"
        case "killed_by_policy" if facts.kill and facts.kill.rule == "gpuidle":
            return "was killed for leaving its GPUs idle"
        case "killed_by_policy":
            return f"was killed for using more CPUs than {asked}it asked for"
        case None if facts.state:
            return _STATES[facts.state]
        case None if facts.failed_step:
            return f"went wrong: {facts.failed_step}"
        case None if any(breach.is_about_cpus for breach in facts.breaches):
            return f"used more CPUs than {asked}it asked for, and may have been killed for that"
        case None if facts.walltime and facts.ncpus:
            return f"held {count(facts.ncpus, 'CPU')}, and nothing here says whether it has ended"
        case None:
            return "may or may not have ended: nothing here says"
    return _ENDINGS[facts.outcome]


def _limit(limit: object) -> str:
    return f": its limit was {limit}" if limit else ""


def _cause_of_failure(status: int | None) -> str:
    if not status:
        return ""
    if status - 128 in range(1, 32):
        cause = signal.Signals(status - 128)
        what = "crashed" if cause in _CRASHES else "was stopped by a signal"
        return f": its program {what} ({cause.name}, exit status {status})"
    return (
        f": {_SHELL_STATUSES.get(status, 'its program reported an error')} (exit status {status})"
    )
