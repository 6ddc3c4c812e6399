"""Slurm's lists of nodes: `scontrol show node`, its JSON, and `sinfo`'s tables."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from cputally.formats.sbatch import gres_names
from cputally.placement.cluster import Cluster, Host, Place, Tenant, host_label
from cputally.placement.request import PROPERTIES, normal_label
from cputally.placement.view import Amount
from cputally.util.hostlist import MAX_NODES, host_names
from cputally.util.text import text_of_json

MIB = 1 << 20
_OPEN = """
    idle mixed mix allocated alloc completing comp planned plnd cloud dynamic dynamic_norm power
    powered_down powering_up powering_down power_up reserved resv blocked
"""
_CLOSED = """
    down drain drained draining drng fail failing failg future futr dynamic_future maint maintenance
    inval invalid_reg not_responding no_respond unknown unk power_down pow_dn reboot
    reboot_requested reboot_issued boot perfctrs npc error
"""
OPEN, CLOSED = set(_OPEN.split()), set(_CLOSED.split())
_PAIR = re.compile(r"(?<!\S)([A-Za-z_]+)=(\S*)")
_FREE_TEXT = re.compile(r"(?<!\S)(?:Reason|Comment|Extra)=.*")
_GRES = re.compile(r"([\w.-]+)(?::(?!no_consume)([\w.-]+))?:(\d{1,15})([KMG]?)", re.ASCII)
_TRES = re.compile(r"gres/([\w.-]+)(?::([\w.-]+))?=(\d{1,15})", re.ASCII)
_JSON_NAMES = {
    "NodeName": "name",
    "CPUTot": "cpus",
    "CPUEfctv": "effective_cpus",
    "CPUAlloc": "alloc_cpus",
    "RealMemory": "real_memory",
    "AllocMem": "alloc_memory",
    "MemSpecLimit": "specialized_memory",
    "Gres": "gres",
    "GresUsed": "gres_used",
    "AvailableFeatures": "features",
    "Partitions": "partitions",
}
_SINFO_NAMES = {
    "STATE": "State",
    "CPUS": "CPUTot",
    "MEMORY": "RealMemory",
    "ALLOCMEM": "AllocMem",
    "GRES": "Gres",
    "GRES_USED": "GresUsed",
    "AVAIL_FEATURES": "AvailableFeatures",
    "FEATURES": "AvailableFeatures",
}

Node = dict[str, str]  # by scontrol's names


class _Use(NamedTuple):
    available: dict[str, Amount]
    assigned: dict[str, Amount]  # without what the list does not say


def from_scontrol(text: str) -> Cluster:
    records = re.split(r"(?<!\S)(?=NodeName=)", _FREE_TEXT.sub("", text))[1:]
    return _cluster(dict(_PAIR.findall(record)) for record in records)


def from_json(nodes: Iterable[Mapping[str, Any]]) -> Cluster:
    def joined(value: Any) -> str:
        return text_of_json(value or "")

    return _cluster(
        {name: joined(node[key]) for name, key in _JSON_NAMES.items() if key in node}
        | {"State": f"{joined(node.get('state'))},{joined(node.get('state_flags'))}".strip(",")}
        for node in nodes
    )


def from_sinfo(text: str) -> Cluster:
    header, *rows = text.split("\n")
    separator = "|" if "|" in header else None
    names = [name.strip() for name in header.split(separator)]
    nodes: dict[str, Node] = {}
    is_vague = False
    # Another table may follow, such as that of `sinfo -R`.
    for row in itertools.takewhile(lambda row: not re.search(r"\bNODELIST\b|^\s*\$ ", row), rows):
        cells = [cell.strip() for cell in row.split(separator, len(names) - 1)]
        if len(cells) == len(names):
            is_vague = is_vague or any(re.fullmatch(r"\d+\+", cell) for cell in cells)
            for node in _sinfo_nodes(dict(zip(names, cells, strict=True))):
                partitions = nodes.get(node["NodeName"], {}).get("Partitions")
                if partitions and "Partitions" in node:
                    node["Partitions"] += f",{partitions}"
                nodes[node["NodeName"]] = node
            if len(nodes) > MAX_NODES:
                raise ValueError(f"it names more than {MAX_NODES} nodes")
    cluster = _cluster(nodes.values())
    if is_vague or any(name.startswith("AVAIL_F") and name not in _SINFO_NAMES for name in names):
        cluster.doubts.append(
            "sinfo has grouped or cut some figures; `scontrol show node` does not."
        )
    return cluster


def _sinfo_nodes(row: Mapping[str, str]) -> Iterator[Node]:
    hosts = host_names(row.get("NODELIST") or row.get("HOSTNAMES", ""))
    node = {
        name: cell.rstrip("+")
        for column, cell in row.items()
        if (name := _SINFO_NAMES.get("AVAIL_FEATURES" if column.startswith("AVAIL_F") else column))
    }
    if "PARTITION" in row:
        node["Partitions"] = row["PARTITION"].rstrip("*")
    if cpus := re.fullmatch(r"(\d{1,9})/\d+/\d+/(\d{1,9})", row.get("CPUS(A/I/O/T)", "")):
        if len(hosts) == 1:
            node["CPUAlloc"], node["CPUTot"] = cpus.groups()
        else:
            node.setdefault("CPUTot", str(int(cpus[2]) // max(len(hosts), 1)))
    return (node | {"NodeName": host} for host in hosts)


def _cluster(nodes: Iterable[Node]) -> Cluster:
    cluster, seen = Cluster(scheduler="slurm", sizes={"mem"}), set()
    for node in nodes:
        name = node.get("NodeName", "")
        if name in seen:
            raise ValueError(f"{name[:80]}: it is listed twice; save the output once")
        seen.add(name)
        try:
            cluster.hosts.append(_host(name, node, cluster))
        except ValueError as error:
            raise ValueError(f"{name[:80]}: {error}") from error
    return cluster


def _host(name: str, node: Node, cluster: Cluster) -> Host:
    state = node.get("State", "").lower()
    states = set(re.findall(r"[a-z_]+", state))
    if "powering_up" in states:  # and so silent for now
        states.discard("not_responding")
    if not state or "CPUTot" not in node:
        raise ValueError("it lacks its state or its CPUs; save `scontrol -d show node`")
    if strange := states - OPEN - CLOSED:
        cluster.add_doubt(f"The state {min(strange)[:40]} is not understood.")
    # sinfo marks a node that is silent, in maintenance, or about to power down or reboot.
    place = Place(name, state, states <= OPEN and not re.search(r"[*$!@^]", state))
    place.labels = {"host": host_label(name), "vnode": host_label(name)}
    if features := node.get("AvailableFeatures", node.get("Features")):
        place.labels[PROPERTIES] = frozenset(map(normal_label, features.split(",")))
    place.queues = frozenset(filter(None, node.get("Partitions", "").split(",")))
    use, held = _use(node), {}
    for resource, amount in use.available.items():
        pool = place.pools[resource] = name, resource
        cluster.capacity[pool] = amount
        if states & {"reserved", "resv"}:
            held[pool] = amount
        elif resource in use.assigned or "idle" in states:
            held[pool] = use.assigned.get(resource, 0)
        else:
            held[pool] = amount
            if resource != "ncpus" or not states & {"allocated", "alloc"}:
                cluster.use_not_listed.update([resource] * place.usable)
    if "Gres" not in node:
        cluster.lists_gpus = False
    return Host(name, [place], [Tenant((), None, held)])


def _use(node: Node) -> _Use:
    def number(name: str) -> int:
        if not re.fullmatch(r"\d{1,15}", text := node.get(name) or "0", re.ASCII):
            raise ValueError(f"{name}={text[:40]!r} is not a number")
        return int(text)

    use = _Use({"ncpus": number("CPUEfctv") or number("CPUTot"), **_gres(node.get("Gres"))}, {})
    if "GresUsed" in node:
        use.assigned.update(dict.fromkeys(_gres(node.get("Gres")), 0) | _gres(node["GresUsed"]))
    else:  # Slurm lists here only what the site accounts for
        allocated = _tres(node.get("AllocTRES", ""))
        use.assigned.update(
            {name: allocated.get(name, 0) for name in _tres(node.get("CfgTRES", ""))}
        )
        kinds = [name for name in use.available if name.startswith("gpu:")]
        if len(kinds) == 1 and "ngpus" in use.assigned:
            use.assigned[kinds[0]] = use.assigned["ngpus"]
    if "CPUAlloc" in node:
        use.assigned["ncpus"] = number("CPUAlloc")
    if "RealMemory" in node:
        use.available["mem"] = max(number("RealMemory") - number("MemSpecLimit"), 0) * MIB
    if "AllocMem" in node:
        use.assigned["mem"] = number("AllocMem") * MIB
    return use


def _gres(text: str | None) -> dict[str, Amount]:
    amounts: Counter[str] = Counter()
    for word in re.sub(r":?\(null\)|\([^()]*\)", "", text or "").split(","):
        if match := _GRES.fullmatch(word):
            amount = int(match[3]) << 10 * " KMG".index(match[4] or " ")
            amounts.update(dict.fromkeys(gres_names(match[1], match[2]), amount))
    return dict(amounts)


def _tres(text: str) -> dict[str, Amount]:
    return {gres_names(name, kind)[-1]: int(n) for name, kind, n in _TRES.findall(text)}
