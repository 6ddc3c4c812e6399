"""The vnodes of `pbsnodes -av`, from PBS or Torque. Each ValueError names place and cure."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from cputally.formats.stanzas import Stanza, read_stanzas
from cputally.placement.cluster import Cluster, Host, Place, Pool, Tenant, host_label
from cputally.placement.exec_vnode import parse_amount
from cputally.placement.request import ALWAYS_TEXT, PROPERTIES, normal_label
from cputally.placement.view import Amount
from cputally.util.cpulist import format_cpu_list, parse_cpu_list
from cputally.util.units import MAX_NCPUS, parse_duration

AVAILABLE, ASSIGNED = "resources_available.", "resources_assigned."
IS_SUMMARY = "is summary"  # a key that formats.pbs_listings adds
# In any other state, such as offline or down, no job's end would open the vnode.
WORKING = {"free", "busy", "job-busy", "job-exclusive", "job-sharing", "resv-exclusive"}
CLOSED = {"down", "offline", "stale", "unknown", "state-unknown", "maintenance", "unresolvable"}
WHOLLY_HELD = {"busy", "job-exclusive", "resv-exclusive"}  # busy is a load above MoM's limit
NEVER_SHARED = {"default_excl", "default_exclhost", "force_excl", "force_exclhost"}
VARIOUS = "<various>"  # without -v, pbsnodes gives this for what differs among a host's vnodes
# Torque has 0/ID, and since version 5 also 0-3,6/ID. PBS has ID/0.
_TORQUE_SLOTS = re.compile(r"(?:^|,)\s*([\d,-]{1,4096})/([^,\s]+)")


@dataclass
class Entry:
    """One vnode, in PBS's terms."""

    name: str
    line: int
    state: str
    host: str
    available: dict[str, str] = field(default_factory=dict)
    assigned: dict[str, str] = field(default_factory=dict)
    slots: Counter[str] = field(default_factory=Counter)  # by job
    free_slots: str | None = None
    sharing: str = ""
    queue: str = ""

    @property
    def states(self) -> set[str]:
        return {state.strip() for state in self.state.split(",")}

    def fault(self, message: str) -> ValueError:
        return ValueError(f"line {self.line}: {self.name[:80]}: {message}")


def read_seconds_left(qstat: str) -> dict[str, float]:
    """From `qstat -f`: how much of its walltime each running job has left."""
    stanzas = [stanza for stanza in read_stanzas(qstat) if stanza.heading.startswith("Job Id:")]
    if qstat.strip() and not stanzas:
        raise ValueError("it lists no jobs; save the output of `qstat -f -t`")
    left = {}
    for heading, line, values in stanzas:
        if values.get("job_state") in ("R", "E") and (
            limit := values.get("Resource_List.walltime")
        ):
            try:
                used = parse_duration(values.get("resources_used.walltime", 0))
                left[_sequence(heading.removeprefix("Job Id:"))] = max(
                    parse_duration(limit) - used, 0
                )
            except ValueError as error:
                raise ValueError(f"line {line}: {heading[:80]}: {str(error)[:200]}") from error
    return left


def _sequence(jobid: str) -> str:
    """The two commands may spell the server's name differently."""
    return jobid.strip().partition(".")[0]


def cluster_of_vnodes(stanzas: Iterable[Stanza], seconds_left: Mapping[str, float]) -> Cluster:
    cluster = Cluster(scheduler="pbs", sizes={"mem"})
    entries: dict[str, Entry] = {}
    for stanza in stanzas:
        if "np" in stanza.values:
            cluster.scheduler = "torque"
        entry = _torque_entry(stanza) if "np" in stanza.values else _pbs_entry(stanza)
        if not entry.state or "ncpus" not in entry.available:
            raise entry.fault(
                "it lacks state, or both resources_available.ncpus and np; is this all of the "
                "output of `pbsnodes -av`?"
            )
        if entries.setdefault(entry.name, entry) is not entry:
            raise entry.fault("it is listed twice; save the output once")
        _note_what_is_unclear(entry, IS_SUMMARY in stanza.values, cluster)

    texts = _text_resources(entries)
    cluster.untyped = _untyped_resources(entries)
    by_host: dict[str, list[Entry]] = {}
    drawing_on: dict[Pool, list[Entry]] = {}
    places = {name: _place(entry, entries, texts, cluster) for name, entry in entries.items()}
    for entry in entries.values():
        by_host.setdefault(entry.host, []).append(entry)
        for pool in places[entry.name].pools.values():
            if pool[0] != entry.name:
                drawing_on.setdefault(pool, [entries[pool[0]]]).append(entry)
    shared = {pool: _jobs_on(drawing) for pool, drawing in drawing_on.items()}
    for name, own in by_host.items():
        host, jobs_of_host = Host(name, [places[entry.name] for entry in own]), _jobs_on(own)
        for entry, place in zip(own, host.places, strict=True):
            held = _held(entry, place, cluster, shared)
            host.tenants += _tenants(entry, held, shared, jobs_of_host, seconds_left)
        cluster.hosts.append(host)
    return cluster


def _note_what_is_unclear(entry: Entry, is_summary: bool, cluster: Cluster) -> None:
    if entry.state == VARIOUS:
        cluster.add_doubt(
            f"A host whose state is {VARIOUS} may have room. `pbsnodes -av` lists its vnodes."
        )
    elif not (entry.states <= WORKING or entry.states & CLOSED):
        cluster.add_doubt(f"A vnode whose state is {entry.state[:40]} may come to have room.")
    if is_summary:
        cluster.add_doubt("`pbsnodes -S` rounds and leaves out figures; `pbsnodes -av` does not.")
        if not entry.assigned:
            entry.assigned = {name: n for name, n in entry.available.items() if name != "host"}
            cluster.use_not_listed.update(entry.assigned)


def _jobs_on(entries: Iterable[Entry]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(jobid for entry in entries for jobid in entry.slots))


def _text_resources(entries: Mapping[str, Entry]) -> set[str]:
    """A resource has one type, so if one vnode's card is `a100`, another's `4090` is text too."""
    texts, consumed = {*ALWAYS_TEXT, PROPERTIES}, {"ncpus", "mem"}
    for entry in entries.values():
        consumed.update(entry.assigned)
        for name, value in entry.available.items():
            if not (name in texts or value.startswith(("@", VARIOUS)) or parse_amount(value)):
                texts.add(name)
    return texts - consumed


def _untyped_resources(entries: Mapping[str, Entry]) -> set[str]:
    """A long number that no job has ever been assigned may be a model's name, as 4090 is."""
    assigned = {"ncpus", "mem", *(name for entry in entries.values() for name in entry.assigned)}
    values = (pair for entry in entries.values() for pair in entry.available.items())
    return {name for name, value in values if value.isdecimal() and len(value) > 2} - assigned


def _pbs_entry(stanza: Stanza) -> Entry:
    name, line, values = stanza
    name = name.removeprefix("Node ")  # as qmgr lists it
    host = values.get(f"{AVAILABLE}host") or values.get("Mom", name).partition("[")[0]
    entry = Entry(name, line, values.get("state", ""), host, sharing=values.get("sharing", ""))
    entry.queue = values.get("queue", "")
    for key, value in values.items():
        if key.startswith(AVAILABLE):
            entry.available[key.removeprefix(AVAILABLE)] = value
        elif key.startswith(ASSIGNED):
            entry.assigned[key.removeprefix(ASSIGNED)] = value
    if entry.assigned or entry.available:  # a vnode that was never up has no ncpus
        entry.available.setdefault("ncpus", "0")
    listed = (slot.partition("/")[0].strip() for slot in values.get("jobs", "").split(","))
    entry.slots.update(filter(None, listed))
    return entry


def _torque_entry(stanza: Stanza) -> Entry:
    name, line, values = stanza
    entry = Entry(name, line, values.get("state", ""), name, {"ncpus": values["np"]})
    if not re.fullmatch(r"\d{1,5}", values["np"], re.ASCII) or int(values["np"]) > MAX_NCPUS:
        raise entry.fault(f"np = {values['np'][:40]!r} is not a number of CPUs")
    free = set(range(int(values["np"])))
    for cpus, jobid in _TORQUE_SLOTS.findall(values.get("jobs", "")):
        entry.slots[jobid] += len(parse_cpu_list(cpus))
        free -= parse_cpu_list(cpus)
    if values.get("jobs") and not entry.slots:
        raise entry.fault("its jobs are not listed as 0/JOBID or 0-3/JOBID")
    entry.free_slots = format_cpu_list(free)
    if memory := re.search(r"\bphysmem=(\d+kb)", values.get("status", "")):
        entry.available["mem"] = memory[1]
    if PROPERTIES in values:
        entry.available[PROPERTIES] = values[PROPERTIES]
    if "gpus" in values:
        taken = re.findall(r"gpu_state=(?:Exclusive|Shared)", values.get("gpu_status", ""))
        entry.available["ngpus"], entry.assigned["ngpus"] = values["gpus"], str(len(taken))
    return entry


def _place(
    entry: Entry, entries: Mapping[str, Entry], texts: Container[str], cluster: Cluster
) -> Place:
    place = Place(entry.name, entry.state, entry.states <= WORKING, free_cpuset=entry.free_slots)
    place.exclusive = entry.sharing in NEVER_SHARED
    place.is_always_shared = entry.sharing == "ignore_excl"
    place.queues = frozenset(entry.queue.split())
    for name, value in entry.available.items():
        owner = entry
        if value.startswith("@"):
            if value[1:] not in entries or name not in entries[value[1:]].available:
                raise entry.fault(
                    f"its {name} is that of {value[1:80]}, which the file lacks; save all vnodes "
                    "with `pbsnodes -av`"
                )
            owner = entries[value[1:]]
            value = owner.available[name]
        if name not in texts and (amount := parse_amount(value)):
            place.pools[name] = owner.name, name
            cluster.capacity[owner.name, name] = amount[0]
            cluster.sizes.update([name] * amount[1])
            if name in cluster.untyped:
                place.labels[name] = frozenset({value})
        elif name in ("ncpus", "mem"):
            raise entry.fault(f"{AVAILABLE}{name} = {value[:40]!r} is not an amount")
        else:
            place.labels[name] = frozenset(normal_label(v.strip()) for v in value.split(","))
    place.labels |= {"host": host_label(entry.host), "vnode": frozenset({normal_label(entry.name)})}
    return place


def _held(
    entry: Entry, place: Place, cluster: Cluster, shared: Container[Pool]
) -> dict[Pool, Amount]:
    """How much of the resources that this vnode has, or draws on, it keeps from other jobs."""
    # A full vnode also shows as job-exclusive. Then each job frees its own CPUs when it ends.
    is_full = entry.slots.total() >= cluster.capacity.get((entry.name, "ncpus"), 0) > 0
    is_closed = entry.states & WHOLLY_HELD
    is_reserved = "resv-exclusive" in entry.states
    held: dict[Pool, Amount] = {}
    for name, pool in place.pools.items():
        given = entry.assigned.get(name, str(entry.slots.total() if name == "ncpus" else 0))
        # Use of a shared resource may be listed on the vnode that draws on it. PBS's scheduler
        # then counts it only while that vnode is free.
        is_listed_here = entry.state == "free" and not given.startswith("@")
        if pool[0] == entry.name or is_listed_here:
            if not (amount := parse_amount(given)):
                raise entry.fault(f"{ASSIGNED}{name} = {given[:40]!r} is not an amount")
            wholly = is_closed and (is_reserved or name == "ncpus" or not is_full)
            held[pool] = max(
                amount[0], cluster.capacity[pool] if wholly and pool not in shared else 0
            )
    return held


def _tenants(
    entry: Entry,
    held: dict[Pool, Amount],
    shared: Mapping[Pool, tuple[str, ...]],
    jobs_of_host: tuple[str, ...],
    seconds_left: Mapping[str, float],
) -> list[Tenant]:
    """pbsnodes names the job on each CPU. Other resources are held until the last job ends."""
    cpus = entry.name, "ncpus"
    holds: dict[tuple[str, ...], dict[Pool, Amount]] = {}
    tenants = []
    for jobid, slots in entry.slots.items():
        if share := min(slots, held.get(cpus, 0)):
            held[cpus] -= share
            tenants.append(Tenant((jobid,), seconds_left.get(_sequence(jobid)), {cpus: share}))
    own = () if "resv-exclusive" in entry.states else tuple(entry.slots) or jobs_of_host
    for pool, amount in held.items():
        if amount:
            holds.setdefault(shared.get(pool, own), {})[pool] = amount
    for jobids, rest in holds.items():
        times = [seconds_left[n] for n in map(_sequence, jobids) if n in seconds_left]
        tenants.append(Tenant(jobids, max(times) if 0 < len(times) == len(jobids) else None, rest))
    return tenants
