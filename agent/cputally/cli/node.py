"""Show this node's vnodes and who holds them, or tell why a request will not start.

This is advice about nodes: it schedules nothing, and cannot see the queue."""

import argparse
import io
import os
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from cputally.cli import options
from cputally.cli.sources import node_sources
from cputally.formats.node_lists import read_nodes
from cputally.formats.pbsnodes import read_seconds_left
from cputally.formats.request import MAX_SCRIPT, parse_request
from cputally.formats.saved.lines import LineReader
from cputally.http.client import Unreachable
from cputally.model.site import Site
from cputally.output.fit import write_fit
from cputally.output.node import write_node, write_saved_vnodes
from cputally.output.render import note
from cputally.placement.cluster import Cluster, cluster_of
from cputally.placement.fit import Fit, fit
from cputally.placement.request import Request, Scheduler
from cputally.placement.this_node import survey_without_agent
from cputally.placement.view import NodeView
from cputally.policy.waiting.explain import closed_nodes
from cputally.util.errors import UsageError
from cputally.util.files import read_text
from cputally.util.text import decode

EXAMPLES = """  cputally node
  cputally node --format pbs
  cputally node --fit select=1:ncpus=20:scratch=10g
  cputally node --fit nodes=1:ppn=8 --walltime 30m
  cputally node --fit select=4:ncpus=32 --from pbsnodes.txt --qstat qstat.txt
  scontrol -d show node | cputally node --from - --fit job.sh"""

MAX_FILE_BYTES = 64 << 20

Parsed = TypeVar("Parsed")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fit",
        type=decode,
        metavar="REQUEST",
        help="place this request or job script (a file, or -), or name what is short",
    )
    parser.add_argument(
        "--walltime",
        type=options.duration,
        metavar="T",
        help="would a small job this long delay the request?",
    )
    parser.add_argument(
        "--from",
        dest="saved",
        type=Path,
        metavar="FILE",
        help="read a saved list of nodes (or -), from PBS, Torque or Slurm, in place of this node",
    )
    parser.add_argument(
        "--qstat",
        type=Path,
        metavar="FILE",
        help="with --from: saved `qstat -f -t`, for time limits",
    )
    options.add_format(parser, "pbs")
    options.add_sources(parser)


def execute(arguments: argparse.Namespace) -> int:
    _check(arguments)
    if arguments.fit is not None:
        if arguments.saved:
            answer = _read(arguments.saved, partial(_fit_saved, arguments))
        else:
            request = _request(arguments.fit, None)
            answer = fit(request, cluster_of(_this_node(arguments)), arguments.walltime)
        write_fit(answer, arguments.format)
    elif arguments.saved:
        write_saved_vnodes(_saved(arguments), arguments.format)
    else:
        write_node(_this_node(arguments), arguments.format)
    return 0


def _check(arguments: argparse.Namespace) -> None:
    if arguments.walltime is not None and not arguments.fit:
        raise UsageError("--walltime asks whether a small job would delay a request; add --fit")
    if arguments.qstat and not arguments.saved:
        raise UsageError("--qstat gives the time limits of the jobs in a file; add --from")
    if [str(arguments.saved), str(arguments.qstat), arguments.fit].count("-") > 1:
        raise UsageError("only one of --from, --qstat and --fit can read standard input")
    if arguments.saved and arguments.agent:
        raise UsageError("give either --from or --agent")
    if arguments.saved and arguments.format == "pbs" and not arguments.fit:
        raise UsageError(
            "a saved list cannot be shown in PBS's form; use --format table, json or csv"
        )


def _request(given: str, scheduler: Scheduler | None) -> Request:
    is_list = "=" in given or given.isdecimal()  # even if a file has that name
    if given == "-" or (not is_list and os.path.exists(given)):
        return _read(Path(given), lambda text: parse_request(text, scheduler), MAX_SCRIPT)
    try:
        return parse_request(given, scheduler)
    except ValueError as error:
        raise UsageError(f"--fit: {error}") from error


def _fit_saved(arguments: argparse.Namespace, text: str) -> Fit:
    site = Site()
    if "NODELIST" in text or "Reason=" in text:
        deque(LineReader(lambda number, why: None, site).read(io.StringIO(text)), maxlen=0)
    closed = closed_nodes(site.nodes)
    try:
        saved = read_nodes(text, _seconds_left(arguments))
    except ValueError:
        # Plain `sinfo` lacks the nodes' sizes, which do not matter if none is in service.
        if not (site.lists_every_node and closed and all(n.is_closed for n in site.nodes.values())):
            raise
        request = _request(arguments.fit, "slurm")
        return Fit(request.text, "waits", mismatch="no node is in service", notes=[closed])
    answer = fit(_request(arguments.fit, saved.scheduler), saved, arguments.walltime)
    if answer.backfill and saved.scheduler != "slurm" and not arguments.qstat:
        answer.notes.append("pbsnodes has no time limits. Give `qstat -f -t` with --qstat.")
    if not answer.fits and any(node.reason for node in site.nodes.values()):
        answer.notes.append(closed)
    return answer


def _seconds_left(arguments: argparse.Namespace) -> Mapping[str, float]:
    return _read(arguments.qstat, read_seconds_left) if arguments.qstat else {}


def _saved(arguments: argparse.Namespace) -> Cluster:
    return _read(arguments.saved, lambda text: read_nodes(text, _seconds_left(arguments)))


def _read(path: Path, parse: Callable[[str], Parsed], limit: int = MAX_FILE_BYTES) -> Parsed:
    try:
        # Comments and job names come in any encoding, and are not used.
        return parse(read_text(path, limit, errors="replace"))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error


def _this_node(arguments: argparse.Namespace) -> NodeView:
    sources = node_sources(arguments)
    try:
        return sources.agent.get("/api/v1/node", TypeAdapter(NodeView).validate_json)
    except Unreachable:
        if arguments.agent:
            raise
    if arguments.format != "table":
        note("no agent answers, so jobs are unknown")
    return survey_without_agent(sources.config.node)
