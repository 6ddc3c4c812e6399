"""Show this node's vnodes and who holds them, or tell why a request will not start.

This is advice about nodes: it schedules nothing, and cannot see the queue."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from cputally.cli import options
from cputally.cli.sources import node_sources
from cputally.formats.node_lists import read_nodes
from cputally.formats.pbsnodes import read_seconds_left
from cputally.formats.request import MAX_SCRIPT, parse_request
from cputally.http.client import Unreachable
from cputally.output.fit import write_fit
from cputally.output.node import write_node, write_saved_vnodes
from cputally.output.render import note
from cputally.placement.cluster import Cluster, cluster_of
from cputally.placement.fit import fit
from cputally.placement.request import Request, Scheduler
from cputally.placement.this_node import survey_without_agent
from cputally.placement.view import NodeView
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
        saved = _saved(arguments) if arguments.saved else None
        request = _request(arguments.fit, saved.scheduler if saved else None)
        answer = fit(request, saved or cluster_of(_this_node(arguments)), arguments.walltime)
        if answer.backfill and saved and saved.scheduler != "slurm" and not arguments.qstat:
            answer.notes.append("pbsnodes has no time limits. Give `qstat -f -t` with --qstat.")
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


def _saved(arguments: argparse.Namespace) -> Cluster:
    seconds_left = _read(arguments.qstat, read_seconds_left) if arguments.qstat else {}
    return _read(arguments.saved, lambda text: read_nodes(text, seconds_left))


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
