"""A suggestion in the scheduler's own syntax."""

import math
import re
from dataclasses import replace

from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Suggestion
from cputally.policy.advice.history import GIB, MIB
from cputally.util.units import count, format_hms, format_size, format_span


def request_lines(facts: Attempt, suggestion: Suggestion) -> list[str]:
    """What cannot be written safely in that syntax is given as a comment, in words."""
    write = {"slurm": _slurm, "pbs": _pbs, "torque": _torque, "run": _run}.get(
        facts.scheduler or ""
    )
    return write(facts, suggestion) if write else _in_words(facts, suggestion)


def keep_the_memory(facts: Attempt, suggestion: Suggestion) -> None:
    """Add the job's memory to a suggestion of fewer CPUs, as memory is often given by the CPU."""
    has_fewer_cpus = suggestion.ncpus and suggestion.ncpus < (facts.ncpus or 0)
    if has_fewer_cpus and facts.scheduler in ("slurm", "torque") and not suggestion.mem_bytes:
        suggestion.mem_bytes = facts.memory_limit


def remark_on(facts: Attempt, lines: list[str]) -> str | None:
    """Return what to watch for in pasting the lines, where the job's own request is not known."""
    text = " ".join(lines)
    if " --mem=" in text and "--mem" not in facts.request_flags:
        return "If its request has `--mem-per-cpu`, remove that: sbatch refuses it beside `--mem`."
    if facts.scheduler == "pbs" and "-l mem=" in text:
        return "If its request has a `select`, put the `mem` in that, as in `select=1:mem=…`."
    if not facts.select and "select=" in text:
        return "Keep the rest of your `select`, such as its `mem`."
    return None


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
    flags, tasks = [], facts.tasks
    is_one_task = facts.task_count is None or tasks > (suggestion.ncpus or tasks)
    used, gpus = facts.request_flags, suggestion.gpus or facts.gpu_count
    # sbatch refuses two flags for the same thing, so each keeps to the one that the job used.
    if suggestion.ncpus and gpus and "--cpus-per-gpu" in used:
        flags.append(f"--cpus-per-gpu={math.ceil(suggestion.ncpus / gpus)}")
    elif suggestion.ncpus:
        flags.append(f"--cpus-per-task={math.ceil(suggestion.ncpus / tasks)}")
    if suggestion.gpus:
        models = [name for name in facts.gpu_types or () if re.fullmatch(r"[\w.-]+", name)]
        amount = f"{models[0]}:{gpus}" if len(models) == 1 else gpus
        flag = next((f"{name}=" for name in ("--gpus", "--gpus-per-node") if name in used), None)
        flags.append(f"{flag or '--gres=gpu:'}{amount}")
    if suggestion.mem_bytes:
        flag, shares = _memory_flag(facts, suggestion)
        flags.append(f"{flag}={_size(suggestion.mem_bytes / shares, ('M', 'G'))}")
    if suggestion.walltime:
        days, rest = divmod(suggestion.walltime, 86400)
        clock = format_hms(rest)
        flags.append(f"--time={f'{days}-{clock}' if days else clock.removeprefix('0')}")
    if suggestion.ncpus and is_one_task:  # or the CPUs would be multiplied by the tasks
        flags.append("--ntasks=1")
    return [f"#SBATCH {' '.join(flags)}"] if flags else []


def _memory_flag(facts: Attempt, suggestion: Suggestion) -> tuple[str, float]:
    """Return the flag by which the job asks for memory, and how many times that is given."""
    is_whole_job = facts.record and facts.record.memory_limit
    hosts = (None if is_whole_job else len(facts.hosts)) or facts.host_count or 1
    if "--mem-per-cpu" in facts.request_flags and (cpus := suggestion.ncpus or facts.ncpus):
        return "--mem-per-cpu", min(cpus, facts.ncpus_requested or cpus)
    if "--mem-per-gpu" in facts.request_flags and (gpus := suggestion.gpus or facts.gpu_count):
        return "--mem-per-gpu", gpus
    return "--mem", hosts


def _job_wide_lines(suggestion: Suggestion) -> list[str]:
    limits = {
        "vmem": suggestion.vmem_bytes and _pbs_size(suggestion.vmem_bytes),
        "walltime": suggestion.walltime and format_hms(suggestion.walltime),
        "cput": suggestion.cput and format_hms(suggestion.cput),
    }
    return [f"#PBS -l {name}={limit}" for name, limit in limits.items() if limit]


def _pbs(facts: Attempt, suggestion: Suggestion) -> list[str]:
    lines = []
    if suggestion.ncpus or suggestion.mem_bytes or suggestion.gpus:
        select = _select(facts, suggestion)
        size = Suggestion(suggestion.ncpus, suggestion.mem_bytes, gpus=suggestion.gpus)
        lines = [f"#PBS -l select={select}"] if select else _in_words(facts, size)
        if suggestion.mem_bytes and not (select or facts.select or facts.has_several_hosts):
            lines = [f"#PBS -l mem={_pbs_size(suggestion.mem_bytes)}"]
    if suggestion.vmem_bytes and facts.select:  # qsub refuses a job-wide vmem beside a select
        lines.append(f"# in its select: vmem={_pbs_size(suggestion.vmem_bytes)}")
        suggestion = replace(suggestion, vmem_bytes=None)
    return lines + _job_wide_lines(suggestion)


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
    return lines + _job_wide_lines(suggestion)


def _run(facts: Attempt, suggestion: Suggestion) -> list[str]:
    flags = {
        "--ncpus": suggestion.ncpus,
        "--mem": suggestion.mem_bytes and _pbs_size(suggestion.mem_bytes),
        "--walltime": suggestion.walltime and format_hms(suggestion.walltime),
        "--cput": suggestion.cput and format_hms(suggestion.cput),
    }
    given = " ".join(f"{flag} {value}" for flag, value in flags.items() if value)
    return [f"cputally run {given}"] if given else []
