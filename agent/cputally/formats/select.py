"""A request, from PBS's `select=2:ncpus=8+ncpus=1` or Torque's `nodes=2:ppn=8`."""

import re

from cputally.placement.exec_vnode import parse_amount
from cputally.placement.request import Arrangement, Chunk, Request
from cputally.placement.view import Amount
from cputally.util.units import parse_duration

ARRANGEMENTS: tuple[Arrangement, ...] = ("free", "scatter", "pack")
MAX_LENGTH = 4096
MAX_CHUNKS = 100_000
PROPERTIES = "properties"
ALWAYS_TEXT = ("host", "vnode")
FOR_THE_LAUNCHER = ("mpiprocs", "ompthreads")  # no node is asked for these
FORMS = "write select=1:ncpus=8:mem=4gb, or nodes=1:ppn=8"
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_GPU_MODES = ("default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr")


def parse_request(text: str) -> Request:
    """Takes what follows `qsub -l`. Each ValueError names the cure."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a request has at most {MAX_LENGTH} characters")
    request = Request(text.strip())
    parts = _parts(text)
    if ("select" in parts) == ("nodes" in parts):
        raise ValueError(f"give one of select= and nodes=; {FORMS}")
    torque = "nodes" in parts
    for spec in parts.pop("nodes" if torque else "select").split("+"):
        request.chunks.append((_torque_chunk if torque else _pbs_chunk)(spec, request))
    count = sum(chunk.count for chunk in request.chunks)
    if count > MAX_CHUNKS:
        raise ValueError(f"{count} chunks are more than the limit of {MAX_CHUNKS}")
    if "walltime" in parts:  # ignored, since it does not affect when the request can start
        parse_duration(parts.pop("walltime"))
    if torque and parts.keys() & {"mem", "pmem"}:  # for the whole job, and for each process
        whole, each = (_memory(name, parts.pop(name, "0")) for name in ("mem", "pmem"))
        request.sizes.add("mem")
        for chunk in request.chunks:
            chunk.amounts["mem"] = max(-(-whole // count), each * chunk.amounts["ncpus"])
    place = parts.pop("place", "scatter" if torque else "free").removesuffix(":shared")
    if place not in ARRANGEMENTS:
        raise ValueError(
            f"place={place} is not modelled; choose from {', '.join(ARRANGEMENTS)}, and for a "
            "whole node ask for all its CPUs"
        )
    request.arrangement = place
    if parts and torque:
        raise ValueError(f"{next(iter(parts))} is not modelled; leave it out")
    if parts:
        raise ValueError(
            f"{next(iter(parts))} belongs in a chunk, after a colon, if vnodes have it. If not, "
            f"leave it out; {FORMS}"
        )
    return request


def _memory(name: str, value: str) -> Amount:
    parsed = parse_amount(value)
    if not parsed or (parsed[0] and not parsed[1]):
        raise ValueError(f"{name}={value} needs a number and a unit, as in {name}=4gb")
    return parsed[0]


def _parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for word in filter(None, re.split(r"[,\s]+", text)):
        name, _, value = word.partition("=")
        if word == "-l":
            continue
        if (
            not parts
            and name not in ("select", "nodes", "place", "walltime")
            and "nodes=" not in text
        ):
            name, value = "select", word
        if name in parts:
            raise ValueError(f"{name} is given twice")
        parts[name] = value
    return parts


def _count(word: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", word, re.ASCII):
        raise ValueError(f"{word!r} is not a count of 1 or more; {FORMS}")
    return int(word)


def _pbs_chunk(spec: str, request: Request) -> Chunk:
    words = spec.split(":")
    chunk = Chunk(1 if "=" in words[0] else _count(words.pop(0)))
    names = [word.partition("=")[0] for word in words]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"{twice} is given twice in one chunk")
    for name, _, value in (word.partition("=") for word in words):
        _add(chunk, name, value, request)
    return chunk


def _torque_chunk(spec: str, request: Request) -> Chunk:
    first, *words = spec.split(":")
    is_host = "=" not in first and re.search("[A-Za-z]", first)
    chunk = Chunk(1, labels=[("host", first)]) if is_host else Chunk(_count(first))
    for name, equals, value in (word.partition("=") for word in words):
        if name in _GPU_MODES and not equals and "ngpus" in chunk.amounts:
            continue
        if name and not equals:
            chunk.labels.append((PROPERTIES, name))
        else:
            _add(chunk, {"ppn": "ncpus", "gpus": "ngpus"}.get(name, name), value, request)
    return chunk


def _add(chunk: Chunk, name: str, value: str, request: Request) -> None:
    if not (_NAME.fullmatch(name) and value):
        raise ValueError(f"{f'{name}={value}'.strip('=')!r} is not name=value; {FORMS}")
    parsed = None if name in ALWAYS_TEXT else parse_amount(value)
    amount, is_size = parsed or (None, False)
    if name == "ncpus" and (is_size or not isinstance(amount, int)):
        raise ValueError(f"{value!r} is not a whole number of CPUs")
    if name == "mem":
        amount, is_size = _memory(name, value), True
    if name in FOR_THE_LAUNCHER:
        return
    if amount is None:
        chunk.labels.append((name, value))
    else:
        chunk.amounts[name], chunk.written[name] = amount, value
        request.sizes.update([name] * is_size)
