"""The options of Slurm's sbatch, salloc and srun."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from cputally.formats.select import PLACEHOLDER
from cputally.placement.request import MAX_CHUNKS, PROPERTIES, Chunk, Request, Spread
from cputally.placement.view import Amount
from cputally.util.hostlist import host_names
from cputally.util.units import parse_size

Value = TypeVar("Value")

_HARMLESS_FLAGS = """
    -- -H -I -k -l -Q -u -v -W --exact --get-user-env --hold --ignore-pbs --immediate
    --kill-on-bad-exit --label --nice --no-kill --no-requeue --no-shell --parsable --propagate --pty
    --quiet --requeue --test-only --unbuffered --verbose --wait --x11
"""
_HARMLESS_OPTIONS = """
    -a -A -b -d -D -e -i -J -o -t --account --acctg-freq --array --begin --chdir --comment
    --cpu-bind --cpu-freq --deadline --dependency --error --export --export-file --gpu-bind --input
    --job-name --kill-on-invalid-dep --mail-type --mail-user --mem-bind --mpi --open-mode --output
    --priority --profile --signal --time --time-min --wait-all-nodes --wckey --workdir --wrap
"""
_OTHER_FLAGS = "-O -s --contiguous --exclusive --overcommit --oversubscribe --spread-job"
FLAGS = frozenset(f"{_HARMLESS_FLAGS} {_OTHER_FLAGS}".split())
_HARMLESS = frozenset(f"{_HARMLESS_FLAGS} {_HARMLESS_OPTIONS}".split())
_LONG_NAMES = {
    "-C": "--constraint",
    "-c": "--cpus-per-task",
    "-G": "--gpus",
    "-N": "--nodes",
    "-n": "--ntasks",
    "-p": "--partition",
    "-w": "--nodelist",
    "-x": "--exclude",
    "--tasks-per-node": "--ntasks-per-node",
}
_GRES = re.compile(r"(?:gres[:/])?([\w.-]+)(?::(?!\d+$)([\w.-]+))?(?::(\d{1,9}))?", re.ASCII)


def gres_names(name: str, kind: str | None) -> list[str]:
    """A GPU of some type counts as a GPU too."""
    return ["ngpus" if name == "gpu" else name, *([f"{name}:{kind.lower()}"] if kind else [])]


def read_options(options: Iterable[tuple[str, str]], request: Request) -> str:
    """Fills the request in, and returns the part of the options that bears on it."""
    given = {_LONG_NAMES.get(name, name): value for name, value in options if name not in _HARMLESS}
    shown = " ".join(_written(*option) for option in given.items())

    def take(name: str, parse: Callable[[str], Value], default: Value) -> Value:
        """What is left in `given` is not understood."""
        if name not in given or PLACEHOLDER.search(given[name]):
            return default
        try:
            value = parse(given[name])
        except ValueError:
            return default
        del given[name]
        return value

    request.scheduler, request.sizes = "slurm", {"mem"}
    request.queues = take("--partition", lambda text: text.split(","), [])
    request.excluded = set(take("--exclude", host_names, list[str]()))
    if given.get("--exclusive") == "":
        del given["--exclusive"]
        request.exclusive = "host"
    required = take("--nodelist", host_names, list[str]())
    fewest, most = take("--nodes", _range, (0, MAX_CHUNKS))
    on_a_host, tasks = take("--ntasks-per-node", _count, 0), take("--ntasks", _count, 0)
    _set_aside_what_releases_read_differently(given, request, tasks, on_a_host)
    if tasks and required and not fewest:
        fewest = most = len(required)
        request.doubts.append("Only the hosts of --nodelist were tried. Slurm may add others.")
    elif tasks and on_a_host and not fewest:
        fewest = most = math.ceil(tasks / on_a_host)
    if not tasks:
        fewest = most = fewest or len(required) or 1
        tasks = fewest * (on_a_host := on_a_host or 1)
    fewest, most = min(fewest or 1, tasks), min(most, tasks)
    if len(required) > most:  # any of them will do
        labels, required = [("host", "|".join(required))], []
    else:
        labels = []
    labels += take("--constraint", _features, [])
    per_host = take("--gres", _gres, Counter[str]()) + take(
        "--gpus-per-node", _gpus, Counter[str]()
    )
    per_task = take("--gpus-per-task", _gpus, Counter[str]())
    if most == 1:
        per_host += take("--gpus", _gpus, Counter[str]())
    per_task["ncpus"] = take("--cpus-per-task", _count, 1)
    if per_task["ngpus"]:
        per_task["ncpus"] = (
            take("--cpus-per-gpu", _count, 0) * per_task["ngpus"] or per_task["ncpus"]
        )
    elif per_host["ngpus"] and tasks == fewest:
        per_task["ncpus"] = (
            take("--cpus-per-gpu", _count, 0) * per_host["ngpus"] or per_task["ncpus"]
        )
    per_gpu = take("--mem-per-gpu", _size, 0)
    per_host["mem"] = take("--mem", _size, 0) or per_gpu * per_host["ngpus"]
    per_task["mem"] = (
        take("--mem-per-cpu", _size, 0) * per_task["ncpus"] or per_gpu * per_task["ngpus"]
    )
    request.not_weighed += (_written(*option) for option in given.items())

    if tasks > most * (on_a_host := on_a_host or tasks):
        raise ValueError(f"{tasks} tasks are more than its nodes and --ntasks-per-node allow")
    fewest = max(fewest, len(required), math.ceil(tasks / on_a_host))
    if fewest == most and tasks in (fewest, fewest * on_a_host):  # every host gets the same
        of_tasks = Counter({name: n * tasks // fewest for name, n in per_task.items()})
        amounts: dict[str, Amount] = dict(of_tasks + per_host)
        named = [Chunk(1, amounts, [("host", host), *labels]) for host in required]
        others = [Chunk(fewest - len(named), amounts, labels)] * (fewest > len(named))
        request.chunks, request.arrangement = named + others, "scatter"
    else:
        request.chunks = [Chunk(tasks, dict(+per_task), labels)]
        request.spread = Spread(fewest, most, on_a_host, dict(+per_host), required)
    return shown


def _set_aside_what_releases_read_differently(
    given: dict[str, str], request: Request, tasks: int, on_a_host: int
) -> None:
    if tasks and on_a_host and tasks % on_a_host:
        request.not_weighed.append(f"--ntasks-per-node={on_a_host}")
    unclear = ["--mem-per-cpu"] * bool(request.exclusive)  # it may be for all of a node's CPUs
    unclear += ["--gpus-per-task"] * (not tasks and not on_a_host)
    request.not_weighed += (_written(name, given.pop(name)) for name in unclear if name in given)


def _written(name: str, value: str) -> str:
    return f"{name}{'=' if name.startswith('--') else ' '}{value}" if value else name


def _count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text, re.ASCII):
        raise ValueError(text)
    return int(text)


def _range(text: str) -> tuple[int, int]:
    fewest, _, most = text.partition("-")
    if _count(fewest) > _count(most or fewest):
        raise ValueError(text)
    return _count(fewest), _count(most or fewest)


def _size(text: str) -> int:
    """0, which means all of a node's memory, is not understood."""
    if not (size := parse_size(f"{text}m" if text.isdecimal() else text)):
        raise ValueError(text)
    return size


def _features(text: str) -> list[tuple[str, str]]:
    """All of `a&b`, or any of `a|b`."""
    if not re.fullmatch(r"[\w.:=&,-]+|[\w.:=|-]+", text):
        raise ValueError(text)
    return [(PROPERTIES, feature) for feature in re.split("[&,]", text)]


def _gres(text: str) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for word in text.split(",") if text.lower() != "none" else ():
        if not (match := _GRES.fullmatch(word)):
            raise ValueError(text)
        amounts.update(dict.fromkeys(gres_names(match[1], match[2]), int(match[3] or 1)))
    return amounts


def _gpus(text: str) -> Counter[str]:
    return _gres(",".join(f"gpu:{word}" for word in text.split(",")))
