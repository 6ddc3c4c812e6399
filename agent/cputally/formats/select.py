"""qsub's options: PBS's `select=2:ncpus=8+ncpus=1`, Torque's `nodes=2:ppn=8`, and their like."""

import re
from collections.abc import Iterable

from cputally.placement.exec_vnode import parse_amount
from cputally.placement.request import (
    ALWAYS_TEXT,
    HOST_OR_PROPERTY,
    PROPERTIES,
    Arrangement,
    Chunk,
    Request,
)
from cputally.placement.view import Amount

FLAGS = frozenset({"--", "-I", "-V", "-X", "-G", "-f", "-h", "-n", "-x", "-z"})
FORMS = "write select=1:ncpus=8:mem=4gb, nodes=1:ppn=8 or --cpus-per-task=8"
# What a shell or a template has yet to fill in.
PLACEHOLDER = re.compile(r"[$`{<%@]|\.\.\.|[=:](?:[A-Z_]+|[XYZN]+[kmg]b?)(?:[:+]|$)")
ARRANGEMENTS: tuple[Arrangement, ...] = ("free", "scatter", "vscatter", "pack")
FOR_THE_LAUNCHER = ("mpiprocs", "ompthreads")  # no node is asked for these
# None of these has a say in where or when the job can start.
_LIMITS = ("walltime", "cput", "pcput", "nice", "min_walltime", "max_walltime", "soft_walltime")
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_BARE_CHUNK = re.compile(r"\d|(?!(?:select|nodes|place)=)\w+=[^:+]*[:+](?:\w+=|\d+:\w+=)")
_GPU_MODES = ("default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr")


def read_options(options: Iterable[tuple[str, str]], request: Request) -> str:
    """Fills the request in, and returns the part of the options that bears on it."""
    parts: dict[str, str] = {}
    for option, value in options:
        if option == "-l":
            for word in filter(None, re.split(r"[,\s]+", value)):
                name, _, given = f"{'select=' * bool(_BARE_CHUNK.match(word))}{word}".partition("=")
                parts[name] = given
        elif option == "-q":
            request.queues = [value.partition("@")[0]]
        elif option == "-n":
            request.exclusive = "host"
        elif option == "-L" or (option == "-W" and value.lower().startswith("x=")):
            request.not_weighed.append(f"{option} {value}")
    if len(parts) == 1 and not any(parts.values()):
        raise ValueError(
            f"{next(iter(parts))[:80]!r} is not a request, and no file has that name; {FORMS}"
        )
    shown = ",".join(_written(*part) for part in parts.items())
    _read_list({name: value for name, value in parts.items() if name not in _LIMITS}, request)
    return shown


def _written(name: str, value: str) -> str:
    return f"{name}={value}" if value else name


def _read_list(parts: dict[str, str], request: Request) -> None:
    for name, value in list(parts.items()):
        if name not in ("select", "nodes") and PLACEHOLDER.search(
            name + "=" * (name == "mem") + value
        ):
            request.not_weighed.append(_written(name, parts.pop(name)))
    place = parts.pop("place", "")
    if "select" in parts:
        request.chunks = [_pbs_chunk(spec, request) for spec in parts.pop("select").split("+")]
        if misplaced := [name for name in ("nodes", "ncpus", "mem", "ngpus") if name in parts]:
            request.notes.append(
                f"PBS refuses {misplaced[0]}= beside select=. What a host must have goes in a "
                "chunk, after a colon."
            )
    else:
        _read_without_select(parts, request)
    for word in filter(None, place.split(":")):
        if word in ARRANGEMENTS:
            request.arrangement = word
        elif word in ("excl", "exclhost"):
            request.exclusive = "vnode" if word == "excl" else "host"
        elif word != "shared":
            request.not_weighed.append(f"place={word}")
    request.not_weighed += (_written(*part) for part in parts.items())


def _read_without_select(parts: dict[str, str], request: Request) -> None:
    """Takes out of `parts` what it understands."""
    is_one_chunk = not parts.keys() & {"nodes", "procs"}
    if "nodes" in parts:
        nodes, _, sharing = parts.pop("nodes").partition("#")
        request.chunks = [_torque_chunk(spec, request) for spec in nodes.split("+")]
        named = [label for chunk in request.chunks for label in chunk.labels[:1]]
        named = [label for label in named if label[0] == HOST_OR_PROPERTY]
        request.scheduler = "torque"
        request.arrangement = "scatter" if len(set(named)) == len(named) else "free"
        if sharing == "excl":
            request.exclusive = "vnode"
        elif sharing not in ("", "shared"):
            request.not_weighed.append(f"#{sharing}")
    elif "procs" in parts:
        request.scheduler, request.chunks = "torque", [Chunk(_count(parts.pop("procs"), request))]
    else:
        request.chunks = [Chunk(1)]
        for name in sorted(parts.keys() & {"ncpus", "ngpus", "gpus", "host"}):
            _add(request.chunks[0], {"gpus": "ngpus"}.get(name, name), parts.pop(name), request)
    if parts.keys() & {"mem", "pmem"}:  # for the whole job, and for each process
        whole, each = (_memory(name, parts.pop(name, "0"), request) for name in ("mem", "pmem"))
        for chunk in request.chunks:
            chunk.amounts["mem"] = max(-(-whole // request.count), each * chunk.amounts["ncpus"])
    if features := parts.pop("feature", ""):
        request.perhaps_on_nodes["feature"] = features
    if parts.get("naccesspolicy", "").lower() == "singlejob":
        request.exclusive = "host"
        del parts["naccesspolicy"]
    for name in [name for name in parts if is_one_chunk and parts[name]]:
        request.perhaps_on_nodes[name] = parts.pop(name)


def _memory(name: str, value: str, request: Request) -> Amount:
    if not (parsed := parse_amount(value)):
        raise ValueError(f"{name}={value} needs a number and a unit, as in {name}=4gb")
    if parsed[0] and not parsed[1]:
        request.notes.append(f"{name}={value} has no unit, so the scheduler reads it as bytes.")
    request.sizes.add("mem")
    return parsed[0]


def _count(word: str, request: Request) -> int:
    if PLACEHOLDER.search(f"={word}"):
        request.not_weighed.append(word)
        return 1
    if not re.fullmatch(r"0*[1-9]\d{0,8}", word, re.ASCII):
        raise ValueError(f"{word!r} is not a count of 1 or more; {FORMS}")
    return int(word)


def _pbs_chunk(spec: str, request: Request) -> Chunk:
    words = spec.split(":")
    chunk = Chunk(1 if "=" in words[0] else _count(words.pop(0), request))
    names = [word.partition("=")[0] for word in words]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"{twice} is given twice in one chunk")
    for name, _, value in (word.partition("=") for word in words):
        _add(chunk, name, value, request)
    return chunk


def _torque_chunk(spec: str, request: Request) -> Chunk:
    first, *words = spec.split(":")
    if re.fullmatch(r"[\w.-]*[A-Za-z][\w.-]*", first):
        chunk = Chunk(1, labels=[(HOST_OR_PROPERTY, first)])
    elif "=" in first:
        chunk, words = Chunk(1), [first, *words]
    else:
        chunk = Chunk(_count(first, request))
    for name, equals, value in (word.partition("=") for word in words):
        if name in _GPU_MODES and not equals and "ngpus" in chunk.amounts:
            continue
        if name and not equals and not PLACEHOLDER.search(name):
            chunk.labels.append((PROPERTIES, name))
        else:
            _add(chunk, {"ppn": "ncpus", "gpus": "ngpus"}.get(name, name), value, request)
    return chunk


def _add(chunk: Chunk, name: str, value: str, request: Request) -> None:
    is_amount = name in ("ncpus", "mem", "ngpus")
    if PLACEHOLDER.search(name + "=" * is_amount + value):
        request.not_weighed.append(_written(name, value))
        return
    if not (_NAME.fullmatch(name) and value):
        raise ValueError(f"{_written(name, value)!r} is not name=value; {FORMS}")
    parsed = None if name in ALWAYS_TEXT else parse_amount(value)
    amount, is_size = parsed or (None, False)
    if name == "ncpus" and (is_size or not isinstance(amount, int)):
        raise ValueError(f"{value!r} is not a whole number of CPUs")
    if name == "mem":
        amount = _memory(name, value, request)
    if name in FOR_THE_LAUNCHER:
        return
    if amount is None:
        chunk.labels.append((name, value))
    else:
        chunk.amounts[name], chunk.written[name] = amount, value
        request.sizes.update([name] * is_size)
