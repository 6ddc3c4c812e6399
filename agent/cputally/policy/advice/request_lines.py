"""A suggestion in the scheduler's own syntax."""

import math
import re

from cputally.model.attempt import Attempt
from cputally.policy.advice.cpus import task_count
from cputally.policy.advice.finding import Suggestion
from cputally.policy.advice.memory import GIB, MIB
from cputally.util.units import count, format_hms, format_size, format_span


def request_lines(facts: Attempt, suggestion: Suggestion) -> list[str]:
    """What cannot be written safely in that syntax is given as a comment, in words."""
    write = {"slurm": _slurm, "pbs": _pbs, "torque": _torque, "run": _run}.get(
        facts.scheduler or ""
    )
    return write(facts, suggestion) if write else _in_words(facts, suggestion)


def _size(size: float, suffixes: tuple[str, str]) -> str:
    mebibytes = math.ceil(size / MIB)
    if mebibytes * MIB % GIB:
        return f"{mebibytes}{suffixes[0]}"
    return f"{mebibytes * MIB // GIB}{suffixes[1]}"


def _pbs_size(size: float) -> str:
    return _size(size, ("mb", "gb"))


def _in_words(facts: Attempt, suggestion: Suggestion) -> list[str]:
    parts = (
        suggestion.ncpus and count(suggestion.ncpus, "CPU"),
        suggestion.gpus and count(suggestion.gpus, "GPU"),
        suggestion.mem_bytes and f"{format_size(suggestion.mem_bytes)} of memory",
        suggestion.walltime and format_span(suggestion.walltime),
        suggestion.cput and f"{format_span(suggestion.cput)} of CPU time",
    )
    words = ", ".join(part for part in parts if part)
    where = "in all" if facts.covers_every_host else "on this host"
    return [f"# {where}: {words}"] if words else []


def _slurm(facts: Attempt, suggestion: Suggestion) -> list[str]:
    flags, tasks = [], task_count(facts)
    is_one_task = facts.task_count is None or tasks > (suggestion.ncpus or tasks)
    if suggestion.ncpus:
        flags.append(f"--cpus-per-task={math.ceil(suggestion.ncpus / tasks)}")
    if suggestion.gpus:
        flags.append(f"--gres=gpu:{suggestion.gpus}")
    if suggestion.mem_bytes:
        hosts = len(facts.hosts) or facts.host_count or 1  # --mem is for each node
        flags.append(f"--mem={_size(suggestion.mem_bytes / hosts, ('M', 'G'))}")
    if suggestion.walltime:
        days, rest = divmod(suggestion.walltime, 86400)
        clock = format_hms(rest)
        flags.append(f"--time={f'{days}-{clock}' if days else clock.removeprefix('0')}")
    if suggestion.ncpus and is_one_task:  # or the CPUs would be multiplied by the tasks
        flags.append("--ntasks=1")
    return [f"#SBATCH {' '.join(flags)}"] if flags else []


def _time_lines(suggestion: Suggestion) -> list[str]:
    limits = {"walltime": suggestion.walltime, "cput": suggestion.cput}
    return [f"#PBS -l {name}={format_hms(limit)}" for name, limit in limits.items() if limit]


def _pbs(facts: Attempt, suggestion: Suggestion) -> list[str]:
    lines = []
    if suggestion.ncpus or suggestion.mem_bytes or suggestion.gpus:
        select = _select(facts, suggestion)
        size = Suggestion(suggestion.ncpus, suggestion.mem_bytes, gpus=suggestion.gpus)
        lines = [f"#PBS -l select={select}"] if select else _in_words(facts, size)
    return lines + _time_lines(suggestion)


def _select(facts: Attempt, suggestion: Suggestion) -> str | None:
    """The job's own select with new amounts, since a new one replaces all of it."""
    if facts.select:
        match = re.fullmatch(r"(?:([1-9]\d{0,8}):)?(\w+=[\w.-]+(?::\w+=[\w.-]+)*)", facts.select)
        if not match or not facts.covers_every_host:
            return None
        chunks = int(match[1] or 1)
        chunk = dict(pair.split("=") for pair in match[2].split(":"))
    elif facts.has_several_hosts or not (suggestion.ncpus or facts.ncpus):
        return None
    else:
        chunks, chunk = 1, {"ncpus": str(math.ceil(facts.ncpus or 1))}
        chunk |= {"ngpus": str(facts.gpu_count)} if facts.gpu_count else {}
    if suggestion.ncpus:
        if suggestion.ncpus < chunks:
            chunks = 1
        ncpus = math.ceil(suggestion.ncpus / chunks)
        chunk["ncpus"] = str(ncpus)
        for name in ("mpiprocs", "ompthreads"):
            if chunk.get(name, "").isdecimal() and len(chunk[name]) < 10:
                chunk[name] = str(min(int(chunk[name]), ncpus))
    if suggestion.gpus:
        chunk["ngpus"] = str(math.ceil(suggestion.gpus / chunks))
    if memory := suggestion.mem_bytes or facts.memory_limit:
        chunk["mem"] = _pbs_size(memory / chunks)
    return ":".join([str(chunks), *(f"{name}={value}" for name, value in chunk.items())])


def _torque(facts: Attempt, suggestion: Suggestion) -> list[str]:
    lines = []
    if suggestion.ncpus:
        is_plain = re.fullmatch(r"1((?::[\w.=-]+)*)", facts.select or "1")
        others = re.sub(r":ppn=\d+", "", is_plain[1]) if is_plain else ""
        lines.append(f"#PBS -l nodes=1:ppn={suggestion.ncpus}{others}")
    if suggestion.mem_bytes and facts.covers_every_host:
        lines.append(f"#PBS -l mem={_pbs_size(suggestion.mem_bytes)}")
    elif suggestion.mem_bytes:
        lines += _in_words(facts, Suggestion(mem_bytes=suggestion.mem_bytes))
    lines += _in_words(facts, Suggestion(gpus=suggestion.gpus))
    return lines + _time_lines(suggestion)


def _run(facts: Attempt, suggestion: Suggestion) -> list[str]:
    flags = {
        "--ncpus": suggestion.ncpus,
        "--mem": suggestion.mem_bytes and _pbs_size(suggestion.mem_bytes),
        "--walltime": suggestion.walltime and format_hms(suggestion.walltime),
        "--cput": suggestion.cput and format_hms(suggestion.cput),
    }
    given = " ".join(f"{flag} {value}" for flag, value in flags.items() if value)
    return [f"cputally run {given}"] if given else []
