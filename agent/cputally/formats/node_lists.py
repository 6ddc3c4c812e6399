"""A saved list of nodes, from PBS, Torque or Slurm. Each ValueError names the cause."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cputally.formats import pbs_listings, slurm_nodes
from cputally.formats.pbsnodes import cluster_of_vnodes
from cputally.formats.saved.qstat_json import decode_leniently
from cputally.formats.stanzas import read_stanzas
from cputally.placement.cluster import Cluster
from cputally.util.text import as_printed

NO_NODES = "it lists no nodes; save the output of `pbsnodes -av` or `scontrol -d show node`"


def read_nodes(text: str, seconds_left: Mapping[str, float]) -> Cluster:
    """`seconds_left` is by PBS's job number."""
    cluster = _read("\n".join(map(as_printed, text.split("\n"))), seconds_left)
    if not cluster.hosts:
        raise ValueError(NO_NODES)
    return cluster


def _read(text: str, seconds_left: Mapping[str, float]) -> Cluster:
    def start_of(pattern: str) -> int | None:
        found = re.search(rf"^[ \t]*(?={pattern})", text, re.MULTILINE)
        return found.end() if found else None

    if (start := start_of(r'\{\s*"')) is not None:
        nodes = _json_nodes(text[start:])
        if isinstance(nodes, list):
            return slurm_nodes.from_json(nodes)
        return cluster_of_vnodes(pbs_listings.from_json(nodes), seconds_left)
    if start_of("NodeName=") is not None:
        return slurm_nodes.from_scontrol(text)
    if (start := start_of(r".{0,200}\b(?:NODELIST|HOSTNAMES)\b")) is not None:
        return slurm_nodes.from_sinfo(text[start:])
    if (start := start_of(r"<(?:\?xml|Data>)")) is not None:
        stanzas = pbs_listings.from_xml(text[start:])
    elif start_of(r"(?:Name|vnode)=\S") is not None:
        stanzas = pbs_listings.from_dsv(text)
    elif (start := start_of(r"vnode +state +")) is not None:
        stanzas = pbs_listings.from_table(text[start:])
    else:
        stanzas = read_stanzas(text)
    return cluster_of_vnodes(stanzas, seconds_left)


def _json_nodes(text: str) -> Any:
    try:
        document, _ = decode_leniently(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"bad JSON: {error}") from error
    nodes = document.get("nodes")
    each = nodes.values() if isinstance(nodes, dict) else nodes
    if not (isinstance(nodes, dict | list) and all(isinstance(node, dict) for node in each or ())):
        raise ValueError(NO_NODES)
    return nodes
