"""Findings that name the step, task or program behind a job's use of its CPUs.

They sharpen the findings of cpus.py, or take their place. None of them is used by enforcement.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from cputally.model.attempt import Attempt
from cputally.model.steps import OTHER, STANDING_STEPS, Program, Step
from cputally.policy.advice.cpus import SERIAL
from cputally.policy.advice.finding import Answer, Finding
from cputally.util.units import count, format_number, format_share, format_size, format_span

if TYPE_CHECKING:
    from cputally.config.schema import Advice

WORTH_NAMING = 0.3  # of the job's walltime
# Each of these guesses at why CPUs were idle, and gives way to a finding that knows.
GUESSES = ("waited_for_cpus", "serial_program", "idle_cpus", "uneven_cpus", "mostly_idle")


def name_the_causes(facts: Attempt, limits: "Advice", answer: Answer) -> None:
    """Call after `advise_on_cpus`."""
    programs = [each for each in facts.programs if each.name != OTHER]
    _name_the_overuser(facts, programs, answer)
    if not facts.walltime or facts.walltime < limits.min_walltime:
        return
    if pinned := _pinned_threads(facts, programs, limits):
        answer.suggestion.ncpus = None  # it would use them, if it could
        _replace(answer, GUESSES, Finding("pinned_threads", pinned))
    elif waited := _waited_for_io(facts, programs, limits):
        _replace(answer, ("mostly_idle",), Finding("waited_for_io", waited))
    elif uneven := _uneven_tasks(facts, limits):
        _replace(answer, ("serial_program", "uneven_cpus"), Finding("uneven_tasks", uneven))
    elif _has(answer, "serial_program"):
        if programs and programs[0].cput > (facts.cput or 0) / 2:
            _extend(answer, "serial_program", f"Most of its work was by {_named(programs[0])}.")
    elif serial := _serial_part(facts, programs, limits):
        _replace(answer, ("uneven_cpus",), Finding("serial_part", serial))
    elif not _has(answer, "idle_host") and (uneven := _uneven_hosts(facts, limits)):
        answer.add("uneven_hosts", uneven)


def _has(answer: Answer, code: str) -> bool:
    return any(finding.code == code for finding in answer.findings)


def _replace(answer: Answer, codes: Sequence[str], finding: Finding) -> None:
    answer.findings = [*(each for each in answer.findings if each.code not in codes), finding]


def _extend(answer: Answer, code: str, sentence: str) -> None:
    answer.findings = [
        Finding(code, f"{each.text} {sentence}") if each.code == code else each
        for each in answer.findings
    ]


def _named(program: Program) -> str:
    if program.children_cput > program.cput / 2:
        return f'the short programs that "{program.name}" ran'
    return f'"{program.name}"'


def _step_named(step: Step) -> str:
    return f"step {step.id}" if step.name == step.id else f'step {step.id} ("{step.name}")'


def _cpus_on_a_host(facts: Attempt) -> float:
    return (facts.ncpus or 0) / (facts.host_count or 1)


def _name_the_overuser(facts: Attempt, programs: Sequence[Program], answer: Answer) -> None:
    judged = [each.program for each in facts.breaches if each.is_about_cpus]
    suspects = [each for each in programs if each.name in judged] or [
        each
        for each in programs
        # Many programs have threads that only wait.
        if each.threads > _cpus_on_a_host(facts) and each.cput > (facts.cput or 0) / 5
    ]
    if not (program := next(iter(suspects or programs), None)):
        return
    what = "process" if program.processes == program.threads else "thread"
    is_many = program.threads > max(_cpus_on_a_host(facts), 1)
    number = f"{program.threads} {what}{'es' if what == 'process' else 's'} at once"
    sentence = f"The work was mostly by {_named(program)}."
    if is_many:
        sentence = f'It ran {number} of "{program.name}".'
    _extend(answer, "more_threads_than_cpus", sentence)


def _matters(facts: Attempt, limits: "Advice", seconds: float, cput: float) -> bool:
    """Tell whether a part of the job took much of its time, or did most of its work."""
    is_most_of_the_work = seconds >= limits.min_walltime and cput > (facts.cput or 0) / 2
    return is_most_of_the_work or seconds >= WORTH_NAMING * (facts.walltime or 0)


def _pinned_threads(facts: Attempt, programs: Sequence[Program], limits: "Advice") -> str | None:
    program = max(programs, key=lambda each: each.pinned_seconds, default=Program(""))
    seconds = program.pinned_seconds
    if not (seconds and _matters(facts, limits, seconds, seconds * program.pinned_cpus)):
        return None
    return (
        f"For {format_span(seconds)}, {program.pinned_threads} busy threads of "
        f'"{program.name}" were tied to {count(program.pinned_cpus, "CPU")} and took turns, while '
        "the job's other CPUs stood idle. Look for `taskset`, OMP_PROC_BIND or mpirun's binding"
        + (", and give srun the job's `--cpus-per-task`." if facts.scheduler == "slurm" else ".")
    )


def _waited_for_io(facts: Attempt, programs: Sequence[Program], limits: "Advice") -> str | None:
    share = (facts.io_waiting or 0) / (facts.walltime or 1)
    if share <= limits.waiting or (facts.average_cpus or 0) >= limits.underuse * (facts.ncpus or 1):
        return None
    text = f"For {format_share(min(share, 1))} of its time it waited for files."
    program = max(programs, key=lambda each: each.syscall_bytes, default=None)
    if program and program.syscall_bytes >= 1 << 20:
        size = format_size(program.syscall_bytes)
        text += f' "{program.name}" read and wrote the most: at least {size}.'
    return f"{text} More CPUs would not help. Fewer and larger files, or a local disk, may."


def _uneven_tasks(facts: Attempt, limits: "Advice") -> str | None:
    for step in sorted(facts.steps, key=lambda step: -(step.walltime or 0)):
        if len(step.tasks) < 2 or not _matters(facts, limits, step.walltime or 0, step.cput or 0):
            continue
        *others, busiest = sorted(step.tasks, key=lambda task: task.cput)
        average = fmean(task.cput for task in others)
        if busiest.cput > WORTH_NAMING * (step.walltime or 0) and (
            average < limits.underuse * busiest.cput
        ):
            rest = f"task {others[0].id} for {_span(average)}"
            if len(others) > 1:
                rest = f"the other {len(others)} for {_span(average)} on average"
            return (
                f"In {_step_named(step)}, task {busiest.id} worked for {_span(busiest.cput)}, and "
                f"{rest}. Their CPUs are held until the last one ends, so share the work more "
                "evenly, or use fewer tasks."
            )
    return None


def _span(seconds: float) -> str:
    return format_span(seconds) if seconds >= 1 else "under a second"


def _serial_part(facts: Attempt, programs: Sequence[Program], limits: "Advice") -> str | None:
    if facts.gpu_count or _cpus_on_a_host(facts) - 1 < limits.min_idle_cpus:
        return None
    shortest = WORTH_NAMING * (facts.walltime or 0)
    program = max(programs, key=lambda each: each.serial_seconds, default=None)
    if (step := _serial_step(facts)) and (step.walltime or 0) >= shortest:
        what, seconds = _step_named(step), step.walltime or 0
    elif program and program.serial_seconds >= shortest and not facts.has_several_hosts:
        what, seconds = _named(program), program.serial_seconds
    else:
        return None
    return (
        f"For {format_span(seconds)}, only one of its {format_number(facts.ncpus or 0)} CPUs was "
        f"at work, on {what}. That part could be a job of its own, with one CPU."
    )


def _serial_step(facts: Attempt) -> Step | None:
    """Return the longest step that used one CPU while nothing else of the job can have run."""
    walltime = facts.walltime or 0
    steps = [each for each in facts.steps if each.id not in STANDING_STEPS]
    lengths = [each.walltime or 0 for each in steps]
    if not steps or steps[-1].id == OTHER or sum(lengths) > walltime * 1.05 + len(steps):
        return None
    in_the_script = (facts.cput or 0) - sum(each.cput or 0 for each in steps)
    serial = (
        step
        for step, length in zip(steps, lengths, strict=True)
        if SERIAL[0] * length <= (step.cput or 0) <= SERIAL[1] * length
        and in_the_script < WORTH_NAMING * length
    )
    return max(serial, key=lambda step: step.walltime or 0, default=None)


def _uneven_hosts(facts: Attempt, limits: "Advice") -> str | None:
    if facts.gpu_count or len(hosts := facts.hosts) < 2:
        return None
    *others, (most, busiest) = sorted((each.average_cpus / each.ncpus, each.host) for each in hosts)
    if most < WORTH_NAMING or (rest := fmean(use for use, _ in others)) >= limits.underuse * most:
        return None
    elsewhere = others[0][1] if len(others) == 1 else f"the other {len(others)} hosts"
    return (
        f"Its CPUs were busy {format_share(most)} of the time on {busiest}, and "
        f"{format_share(rest)} on {elsewhere}. Share the work more evenly, or use fewer hosts."
    )
