"""Gives each run its share of one poll of the GPUs. docs/resources.md states the rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cputally.model.device_use import DeviceUse, GpuUse, sum_known
from cputally.model.gpu_sample import GpuProcess, GpuSample


class Claim(NamedTuple):
    """A run that holds GPUs, or may have a process on one."""

    use: DeviceUse
    uuids: Sequence[str]  # of the GPUs that it is known to hold
    held: int  # how many, identified or not
    is_by_number: bool  # the scheduler gave numbers, which may have been misread
    is_running: bool
    # It ran, holding the same GPUs, ever since the poll before. Otherwise some of the interval's
    # work and energy may be another job's.
    was_there: bool


class Interval(NamedTuple):
    gpus: Sequence[GpuSample]
    run_of: Mapping[int, int]  # by pid, the key of its run
    joules: Mapping[str, float]  # by UUID, since the poll before
    seconds: float  # 0 if that poll was too long ago for the utilisation to stand for it


class Share(NamedTuple):
    use: DeviceUse
    is_idle: bool  # beyond doubt: on all of its GPUs, for the whole interval


class _Part(NamedTuple):
    """One run's part of one GPU."""

    usage: float | None
    idle: float
    memory: int | None
    joules: float | None
    is_shared: bool


def share_out(interval: Interval, claims: Mapping[int, Claim]) -> dict[int, Share]:
    """For the runs that have anything to do with a GPU."""
    processes: dict[str, dict[int | None, list[GpuProcess]]] = {}
    users: dict[str, set[int]] = defaultdict(set)
    for gpu in interval.gpus:
        by_run = processes[gpu.uuid] = defaultdict(list)
        for process in gpu.processes or ():
            by_run[interval.run_of.get(process.pid)].append(process)
    claims = {key: _checked(key, claim, processes) for key, claim in claims.items()}
    for key, claim in claims.items():
        for uuid in _held(claim) if claim.is_running else ():
            users[uuid].add(key)
    parts: dict[int, dict[str, _Part]] = defaultdict(dict)
    for gpu in interval.gpus:
        on_it = users[gpu.uuid] | {key for key in processes[gpu.uuid] if key and key in claims}
        for key, part in _split(gpu, on_it, processes[gpu.uuid], interval.joules).items():
            parts[key][gpu.uuid] = part
    has_stray_work = any(
        not gpu.is_partitioned
        and (gpu.utilization is None or (gpu.utilization and _is_stray(processes[gpu.uuid])))
        for gpu in interval.gpus
    )
    return {
        key: _add(claim, parts[key], interval, has_stray_work or not interval.gpus)
        for key, claim in claims.items()
        if claim.held or parts[key] or claim.use.gpus
    }


def _is_stray(by_run: Mapping[int | None, list[GpuProcess]]) -> bool:
    """Work by a process outside every job, such as an MPS server, may be any job's."""
    return None in by_run or not by_run


def _checked(key: int, claim: Claim, processes: Mapping[str, Mapping[int | None, object]]) -> Claim:
    """A run that turns up on another GPU shows that its numbers were misread."""
    use = claim.use
    if not claim.is_by_number or not claim.uuids:
        return claim
    if not use.has_wrong_numbers:
        if not any(key in by_run and uuid not in claim.uuids for uuid, by_run in processes.items()):
            return claim
        kept = tuple(gpu for gpu in use.gpus if key in processes.get(gpu.uuid or "", ()))
        use = replace(use, gpus=kept, gpu_memory_peak=None, has_wrong_numbers=True)
    return claim._replace(use=use, uuids=())


def _held(claim: Claim) -> list[str]:
    """GPUs that were not identified are taken to be the first that it was seen on."""
    seen = [gpu.uuid for gpu in claim.use.gpus if gpu.uuid and gpu.uuid not in claim.uuids]
    return [*claim.uuids, *seen[: max(claim.held - len(claim.uuids), 0)]]


def _split(
    gpu: GpuSample,
    keys: set[int],
    by_run: Mapping[int | None, list[GpuProcess]],
    energies: Mapping[str, float],
) -> dict[int, _Part]:
    joules, idle = energies.get(gpu.uuid), 1 - (gpu.utilization or 0)
    if len(keys) == 1:
        return dict.fromkeys(keys, _Part(gpu.utilization, idle, gpu.memory, joules, False))
    fractions = {key: _fraction(gpu, key, by_run) for key in keys}
    parts = {}
    for key, fraction in fractions.items():
        usage = None if fraction is None or gpu.utilization is None else fraction * gpu.utilization
        sizes = [process.memory for process in by_run.get(key, ())]
        memory = None if gpu.processes is None or None in sizes else sum_known([0, *sizes])
        of_energy = 1 / len(keys) if gpu.utilization == 0 else fraction
        own_joules = None if joules is None or of_energy is None else of_energy * joules
        parts[key] = _Part(usage, idle / len(keys), memory, own_joules, True)
    return parts


def _fraction(
    gpu: GpuSample, key: int, by_run: Mapping[int | None, list[GpuProcess]]
) -> float | None:
    """How much of a shared GPU's work was this run's."""
    if not gpu.utilization:
        return gpu.utilization
    if len(by_run) == 1 and None not in by_run:
        return float(key in by_run)
    work = {run: sum(each.work or 0 for each in own) for run, own in by_run.items()}
    if not any(work.values()) or (work.get(None) and not work.get(key)):
        return None
    return work.get(key, 0) / sum(work.values())


def _add(claim: Claim, parts: dict[str, _Part], interval: Interval, is_unclear: bool) -> Share:
    seconds = interval.seconds if claim.was_there else 0
    before = {gpu.uuid: gpu for gpu in claim.use.gpus}
    gpus = {uuid: replace(gpu, usage=None, memory=None) for uuid, gpu in before.items()}
    for gpu in interval.gpus:
        if part := parts.get(gpu.uuid):
            part = part if claim.was_there else part._replace(joules=None)
            so_far = before.get(gpu.uuid) or GpuUse(gpu.uuid, gpu.position, gpu.model)
            gpus[gpu.uuid] = _with_part(so_far, part, seconds)
    usages = [part.usage for part in parts.values()]
    unidentified = claim.held - len({*claim.uuids, *filter(None, gpus)})
    if unidentified > 0 and claim.is_running:
        # Wherever they are, no process of this run is on them.
        usages += [None if is_unclear else 0.0] * unidentified
        nothing = _Part(usages[-1], 1, None, None, False)
        gpus[None] = _with_part(before.get(None) or GpuUse(), nothing, seconds * unidentified)
    known = [usage for usage in usages if usage is not None and seconds]
    memory = sum_known([part.memory for part in parts.values()])
    use = replace(
        claim.use,
        gpus=tuple(gpus.values()),
        gpu_usage=round(sum(known) / len(known), 4) if known else None,
        gpu_memory_peak=_highest(claim.use.gpu_memory_peak, memory),
    )
    is_certain = (
        seconds > 0 and 0 < claim.held == len(claim.uuids) and parts.keys() == {*claim.uuids}
    )
    # Loading data into a GPU runs no kernel, but it is use.
    is_idle = is_certain and all(
        part.usage == 0
        and not part.is_shared
        and uuid in before
        and part.memory is not None
        and part.memory == before[uuid].memory
        for uuid, part in parts.items()
    )
    # Its work could be on another GPU, unseen.
    may_be_elsewhere = (claim.is_by_number and is_unclear) or any(
        gpu.processes is None and not gpu.is_partitioned for gpu in interval.gpus
    )
    return Share(use, is_idle and not may_be_elsewhere)


def _with_part(so_far: GpuUse, part: _Part, seconds: float) -> GpuUse:
    measured = 0 if part.usage is None else seconds
    return replace(
        so_far,
        measured=so_far.measured + measured,
        busy=so_far.busy + measured * (part.usage or 0),
        idle=so_far.idle + measured * part.idle,
        shared=so_far.shared + seconds * part.is_shared,
        usage=round(part.usage or 0, 4) if measured else None,
        memory=part.memory,
        memory_peak=_highest(so_far.memory_peak, part.memory),
        joules=sum_known([so_far.joules, part.joules]),
    )


def _highest(one: int | None, other: int | None) -> int | None:
    return other if one is None else max(one, other or 0)
