"""Findings and advice on a job's CPUs."""

import math
from typing import TYPE_CHECKING

from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Answer
from cputally.policy.advice.history import History
from cputally.util.text import some_of
from cputally.util.units import count, format_cpus, format_number, format_share, format_span

if TYPE_CHECKING:
    from cputally.config.schema import Advice

SERIAL = (0.5, 1.1)  # the average CPUs of a program that has one busy thread
NEARLY_FULL = 0.8
MOST_THREADS_IN_A_CORE = 4
JITTER = 0.1  # CPUs that a scheduler's helpers and the kernel's ticks add to a peak


def advise_on_cpus(facts: Attempt, history: History, answer: Answer, may_lower: bool) -> None:
    limits = history.limits
    throttled = _note_throttling(facts, limits, answer)
    if not facts.ncpus or _advise_on_overuse(facts, facts.ncpus, limits, answer):
        return
    if throttled or facts.average_cpus is None or (facts.walltime or 0) < limits.min_walltime:
        return
    if not _note_waiting(facts, limits, answer) and not _note_idle_hosts(facts, limits, answer):
        _advise_on_underuse(facts, _usable(facts), facts.average_cpus, history, answer, may_lower)


def _usable(facts: Attempt) -> float:
    """Return its CPUs. Slurm counts every thread of a core, of which a job may want only one."""
    held, asked = facts.ncpus or 0, facts.ncpus_requested or 0
    return asked if held <= MOST_THREADS_IN_A_CORE * asked else held


def _note_throttling(facts: Attempt, limits: "Advice", answer: Answer) -> bool:
    by_us = any(breach.action == "throttle" for breach in facts.breaches)
    held = facts.throttled or 0
    if by_us:
        answer.add("throttled", "It was slowed down to the CPUs that it asked for.")
    elif held >= 1 and held > limits.throttled * (facts.walltime or 0):
        answer.add(
            "throttled",
            f"A cap on its CPU use held its threads back for {format_span(held)} in all. "
            "With more CPUs it would run faster.",
        )
    else:
        return False
    return True


def _advise_on_overuse(facts: Attempt, ncpus: float, limits: "Advice", answer: Answer) -> bool:
    threads = facts.threads or ncpus
    breaches = [breach for breach in facts.breaches if breach.is_about_cpus]
    # Schedulers give whole seconds, so a short job's average is taken at its lowest.
    is_timed = not facts.walltime_is_lower_bound
    average = (facts.cput or 0) / (facts.walltime + 1) if facts.walltime and is_timed else 0
    busy = max(average, (facts.cpupercent or 0) / 100, *(b.measured or 0 for b in breaches))
    if not breaches and busy <= limits.overuse * threads + JITTER:
        return False
    busy = max(busy, min(facts.average_cpus or 0, average * 1.1))
    per_task = max(int(ncpus / max(facts.tasks, facts.host_count or 1)), 1)
    cure = f"have the program start fewer threads, as with `export OMP_NUM_THREADS={per_task}`"
    if busy <= threads:
        answer.add("more_threads_than_cpus", f"It used too many CPUs. Ask for more, or {cure}.")
        return True
    answer.add(
        "more_threads_than_cpus",
        f"It kept {format_cpus(busy)} busy, but asked for {format_number(ncpus)}. Many programs "
        f"start a thread for every CPU of the machine. Ask for more CPUs, or {cure}."
        + " Fewer threads is usually the better cure."
        * (busy > 2 * threads),
    )
    if not facts.has_several_hosts:
        # The moving average lags behind a job that was stopped early; its peak does not.
        need = max(busy, (facts.peak_cpus or 0) * is_timed - JITTER)
        answer.suggestion.ncpus = math.ceil(round(need * ncpus / threads, 2))
    return True


def _note_waiting(facts: Attempt, limits: "Advice", answer: Answer) -> bool:
    """A cpuset hides overuse, but the surplus threads still show as waiting."""
    share = (facts.waiting or 0) / (facts.walltime or 1)
    if share <= limits.waiting:
        return False
    waited = format_share(min(share, 1))
    cpus = facts.threads or facts.ncpus or 0
    # A job with more threads than CPUs need not fill them all the time to get in its own way.
    is_crowded = any(each.threads > cpus for each in facts.programs)
    if ((is_crowded and facts.peak_cpus) or facts.average_cpus or 0) >= NEARLY_FULL * cpus:
        answer.add(
            "more_threads_than_cpus",
            f"It had more threads than CPUs: for {waited} of its time, some had to wait "
            "their turn. Ask for more CPUs, or have the program start fewer threads.",
        )
    else:
        answer.add(
            "waited_for_cpus",
            f"For {waited} of its time it had to wait for a CPU, although it used few. "
            "Other work had its CPUs, or its threads are all tied to the same ones.",
        )
    return True


def _note_idle_hosts(facts: Attempt, limits: "Advice", answer: Answer) -> bool:
    if facts.gpu_count or not facts.has_several_hosts:
        return False
    cure = "A program runs on other hosts only if it is started there, as with mpirun or srun."
    idle = [each.host for each in facts.hosts if each.average_cpus < limits.idle_host * each.ncpus]
    if idle and len(idle) < len(facts.hosts):
        answer.add("idle_host", f"It left {count(len(idle), 'host')} idle: {some_of(idle)}. {cure}")
        return True
    one_host = (facts.ncpus or 0) / (facts.host_count or 1)
    if not facts.hosts and (facts.average_cpus or 0) <= limits.overuse * one_host:
        answer.add(
            "idle_host",
            f"It had {facts.host_count} hosts, but all of its work would fit on one. Either the "
            f"others were idle, or the scheduler did not see their work. {cure}",
        )
        return True
    return False


def _advise_on_underuse(
    facts: Attempt, ncpus: float, average: float, history: History, answer: Answer, may_lower: bool
) -> None:
    limits = history.limits
    if average >= limits.underuse * ncpus or ncpus - max(average, 1) < limits.min_idle_cpus:
        return
    if facts.cput_is_lower_bound and not 0.9 <= average <= SERIAL[1]:
        return
    had = f"{format_number(ncpus)} that it {'held' if ncpus == facts.ncpus else 'asked for'}"
    used = f"It used {format_cpus(average)} on average, of the {had}."
    # Where no peak is known, PBS's moving average is a level that the job has reached.
    peak = ((facts.cpupercent or 0) / 100 if facts.peak_cpus is None else facts.peak_cpus) - JITTER
    if facts.gpu_count:
        why = " It holds GPUs, and such a job's CPUs often wait for them."
        answer.add("holds_gpus", used if facts.gpus_used == 0 else used + why)
        return
    if peak >= limits.underuse * ncpus and peak > SERIAL[1]:
        answer.add(
            "uneven_cpus",
            f"{used} At its busiest it used {format_cpus(peak + JITTER)}, so only a part of the "
            "program runs in parallel. That part could be a job of its own.",
        )
        return
    busiest = max(average, history.average_cpus)
    need = 1 if busiest <= SERIAL[1] else math.ceil(busiest * limits.cpu_margin)
    need = max(need, math.ceil(max(peak, history.peak_cpus - JITTER)))
    if busiest >= limits.underuse * ncpus:
        answer.add(
            "other_runs_used_more",
            f"{used} But another run used {format_cpus(busiest)}, so keep them.",
        )
        return
    if average < SERIAL[0]:
        answer.add("mostly_idle", f"{used} It mostly waited, perhaps for files or the network.")
    elif average <= SERIAL[1]:
        answer.add(
            "serial_program",
            f"{used} That is the pattern of a serial program, which does one thing at a time: "
            "more CPUs do not make it faster.",
        )
    else:
        answer.add("idle_cpus", f"{used} The rest stood idle, and no other job could have them.")
    # Fewer CPUs than tasks is another program, unless only one of them ever worked.
    keeps_its_tasks = need >= facts.tasks or (need == 1 and average >= SERIAL[0])
    is_fewer = need < (facts.ncpus_requested or ncpus)
    if may_lower and is_fewer and keeps_its_tasks and not facts.has_several_hosts:
        answer.suggestion.ncpus = need
