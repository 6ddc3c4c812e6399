"""Whether a request fits now, when it would, and what could run before it without delaying it."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cputally.placement.cluster import Cluster, Host, Pool, Tenant
from cputally.placement.exec_vnode import format_chunk
from cputally.placement.packing import Free, Packing, free_on, hardest_first, pack
from cputally.placement.pbs_quirks import (
    BUSY_VNODE_OVERLOOKED,
    PbsScheduler,
    Refusal,
    free_vnodes,
)
from cputally.placement.placer import rounded
from cputally.placement.question import as_read_by, doubts_about, free_for, open_hosts
from cputally.placement.request import Chunk, Request
from cputally.placement.shortage import Shortage, mismatch, shortages
from cputally.placement.view import Amount, Holdings

Verdict = Literal["fits", "waits", "cannot", "unknown"]


@dataclass
class Gap:
    vnode: str
    ncpus: Amount
    cpuset: str | None


@dataclass
class Backfill:
    """The CPUs that stand free, on the hosts that the request waits for, until it can start."""

    ncpus: Amount
    vnodes: list[Gap]
    spare_ncpus: Amount  # those of them that the request will not need
    walltime: float | None = None  # of the small job that was asked about
    would_delay: bool | None = None


@dataclass
class Fit:
    request: str
    verdict: Verdict
    fits: bool = False
    exec_vnode: str | None = None  # now, or once it can start
    placement: list[Holdings] = field(default_factory=list)  # one for each chunk
    chunks: int = 0
    chunks_placed: int = 0
    short: list[Shortage] = field(default_factory=list)
    mismatch: str | None = None
    start_in_seconds: float | None = None
    waits_for: list[str] = field(default_factory=list)  # in the order of their ends
    backfill: Backfill | None = None
    notes: list[str] = field(default_factory=list)
    not_weighed: list[str] = field(default_factory=list)  # parts of the request, as written
    verdict_on_the_rest: Verdict | None = None  # if the verdict is unknown: by what is known
    suggested_request: str | None = None

    def doubt(self, *reasons: str) -> None:
        if self.verdict != "unknown":
            self.verdict, self.verdict_on_the_rest, self.fits = "unknown", self.verdict, False
        self.notes += reasons


def fit(request: Request, cluster: Cluster, small_walltime: float | None = None) -> Fit:
    as_amounts = as_read_by(cluster, request)
    answer = _answer(as_amounts, cluster, small_walltime)
    if untyped := sorted(as_amounts.resources & cluster.untyped & cluster.counted):
        as_text = _answer(as_read_by(cluster, request, untyped), cluster, small_walltime)
        if as_text.verdict != answer.verdict:
            answer.doubt(f"The list does not say whether {untyped[0]} is an amount or a name.")
    return answer


def _answer(request: Request, cluster: Cluster, small_walltime: float | None) -> Fit:
    answer = Fit(request.text, "cannot", chunks=request.count, notes=_notes(request, cluster))
    if unread := sorted(request.resources & cluster.unknown.keys()):
        answer.verdict = "unknown"
        answer.notes += (f"How much {n} is free is unknown: {cluster.unknown[n]}." for n in unread)
    else:
        _weigh(answer, request, cluster, small_walltime)
    if answer.verdict == "cannot" and (doubts := doubts_about(request, cluster)):
        answer.doubt(*doubts)
    if request.not_weighed:
        answer.not_weighed = list(dict.fromkeys(request.not_weighed))
        answer.doubt(f"This was not weighed, and may matter: {', '.join(answer.not_weighed)}.")
    return answer


def _weigh(answer: Fit, request: Request, cluster: Cluster, small_walltime: float | None) -> None:
    hosts, capacity = open_hosts(request, cluster), cluster.capacity
    answer.mismatch = mismatch(request, hosts)
    if answer.mismatch:
        return
    assigned = cluster.assigned()
    free = {pool: rounded(amount - assigned[pool]) for pool, amount in capacity.items()}

    def best_packing(among: Sequence[Host], room: Free) -> Packing:
        room = free_for(request, among, room, capacity)
        packing = pack(request, among, room)
        return pack(hardest_first(request), among, room) if packing.stuck else packing

    now = best_packing(hosts, free)
    if not now.stuck:
        answer.verdict, answer.fits, answer.chunks_placed = "fits", True, request.count
        if (cluster.scheduler or request.scheduler) == "pbs":
            pbs = PbsScheduler(hosts, free_for(request, hosts, free, capacity), free)
            if isinstance(outcome := pbs.place(request, now), Refusal):
                answer.doubt(outcome.cause)
                answer.suggested_request = outcome.cure
            else:
                now = outcome
        _show_placement(answer, now, request)
        return
    # Of the hosts that would do, those with the most CPUs free are likeliest to be ready first.
    hosts = sorted(hosts, key=lambda host: -free_on(host.places, "ncpus", free))
    if (ever := best_packing(hosts, capacity)).stuck:
        _show_shortage(answer, request, hosts, cluster, capacity, ever)
        if not _is_impossible(request, hosts, capacity):
            answer.doubt("Its chunks were tried in only two orders. Another way may have room.")
    elif unlisted := sorted(request.resources & cluster.use_not_listed):
        answer.verdict = "unknown"
        answer.notes.append(
            "It would fit with no jobs, but the list does not say how much "
            f"{' or '.join(unlisted)} is in use. `pbsnodes -av` and `scontrol -d show node` do."
        )
    else:
        answer.verdict = "waits"
        _show_shortage(
            answer, request, hosts, cluster, free_for(request, hosts, free, capacity), now
        )
        _foresee(
            answer, request, hosts, free, lambda room: best_packing(hosts, room), small_walltime
        )
        is_exclhost = cluster.scheduler == "pbs" and request.exclusive == "host"
        if is_exclhost and not best_packing(free_vnodes(hosts), free).stuck:
            answer.doubt(BUSY_VNODE_OVERLOOKED)


def _is_impossible(request: Request, hosts: Sequence[Host], capacity: Free) -> bool:
    """First-fit is the best there is for chunks of one shape, but not for several.

    So this tries easier requests: each shape alone, and one that is no larger than any of them.
    """
    chunks = request.chunks
    if request.arrangement == "vscatter":  # PBS may yet split a chunk, if it has only one host
        request = replace(request, arrangement="free")
        if request.count > sum(len(host.places) for host in hosts):
            return True
    least = {name: min(c.amounts.get(name, 0) for c in chunks) for name in request.resources}
    easier = [*chunks, Chunk(request.count, least | {"ncpus": least.get("ncpus", 0)})]
    total = {name: sum(c.amounts.get(name, 0) * c.count for c in chunks) for name in least}
    if request.arrangement == "pack":
        named = [label for chunk in chunks for label in chunk.labels if label[0] == "host"]
        easier.append(Chunk(1, total, named))
    usable = [place for host in hosts for place in host.places if place.usable]
    return any(free_on(usable, name, capacity) < amount for name, amount in total.items()) or any(
        pack(replace(request, chunks=[chunk]), hosts, capacity).stuck
        for chunk in (chunks if len(chunks) == 1 else easier)
    )


def _notes(request: Request, cluster: Cluster) -> list[str]:
    notes = request.notes + cluster.notes
    closed = Counter(place.state for place in cluster.places if not place.usable)
    if closed:
        notes.append(f"Vnodes left out: {'; '.join(f'{n} {s}' for s, n in closed.items())}.")
    return notes


def _show_placement(answer: Fit, packing: Packing, request: Request) -> None:
    answer.placement = [placed.holds for placed in packing.placed]
    answer.exec_vnode = "+".join(format_chunk(holds, request.sizes) for holds in answer.placement)


def _show_shortage(
    answer: Fit, request: Request, hosts: list[Host], cluster: Cluster, free: Free, failed: Packing
) -> None:
    answer.short = shortages(request, hosts, free, failed)
    answer.chunks_placed = len(failed.placed)
    if not answer.short:
        answer.mismatch = "no one host can take all its chunks"
    for name in (each.resource for each in answer.short if each.resource in cluster.paths):
        answer.notes.append(
            f"{name} is what is free in {cluster.paths[name]} now. Removing files would add to it."
        )
    if request.exclusive and answer.verdict == "waits":
        answer.notes.append(f"It will not share, so a {request.exclusive} in use has nothing free.")


def _released(free: Free, tenants: Iterable[Tenant]) -> Free:
    given_back: Counter[Pool] = Counter()
    for tenant in tenants:
        given_back.update(tenant.holds)
    return free | {pool: rounded(free[pool] + n) for pool, n in given_back.items() if pool in free}


def _foresee(
    answer: Fit,
    request: Request,
    hosts: Sequence[Host],
    free: Free,
    packed: Callable[[Free], Packing],
    small_walltime: float | None,
) -> None:
    tenants = [tenant for host in hosts for tenant in host.tenants]
    ends = sorted({tenant.seconds_left for tenant in tenants if tenant.seconds_left is not None})

    def ended_by(among: Iterable[Tenant], moment: float | None) -> list[Tenant]:
        """A `moment` of None is after every job has ended, including those with no limit."""
        if moment is None:
            return list(among)
        return [t for t in among if t.seconds_left is not None and t.seconds_left <= moment]

    def packed_at(moment: float | None) -> Packing:
        return packed(_released(free, ended_by(tenants, moment)))

    first = bisect.bisect_left(ends, True, key=lambda moment: not packed_at(moment).stuck)
    start = answer.start_in_seconds = ends[first] if first < len(ends) else None
    packing = packed_at(start)
    _show_placement(answer, packing, request)
    chosen = list({placed.host.name: placed.host for placed in packing.placed}.values())
    awaited = ended_by((tenant for host in chosen for tenant in host.tenants), start)
    awaited.sort(key=lambda t: (t.seconds_left is None, t.seconds_left or 0, len(t.jobids)))
    answer.waits_for = list(dict.fromkeys(jobid for t in awaited if t.holds for jobid in t.jobids))
    answer.backfill = _backfill(chosen, free, packing.left)
    if request.exclusive:
        answer.backfill.spare_ncpus = 0
    answer.backfill.walltime = small_walltime
    if small_walltime is not None and start is not None and answer.backfill.ncpus:
        needed = answer.backfill.spare_ncpus < answer.backfill.ncpus
        answer.backfill.would_delay = needed and not 0 < small_walltime <= start


def _backfill(hosts: Sequence[Host], free: Free, left_at_start: Free) -> Backfill:
    backfill = Backfill(0, [], 0)
    for host in hosts:
        places = [place for place in host.places if place.usable]
        for place in places:
            if ncpus := free_on([place], "ncpus", free):
                backfill.vnodes.append(Gap(place.name, ncpus, place.free_cpuset))
        free_now = free_on(places, "ncpus", free)
        backfill.ncpus += free_now
        shared = [place for place in places if not place.exclusive]
        backfill.spare_ncpus += min(free_now, free_on(shared, "ncpus", left_at_start))
    return backfill
