"""List the jobs on this node: those that the agent shows now, or the ledger's finished ones.

From the cluster service, each job is one line, and those of the last 24 hours are shown now."""

import argparse
from collections.abc import Iterable

from cputally.cli import options
from cputally.cli.cluster_sources import cluster_records, open_service, wants_cluster
from cputally.cli.sources import load_config, node_sources, record_filter
from cputally.model.run import Run
from cputally.model.totals import totals_by
from cputally.output import render
from cputally.output.jobs import write_jobs
from cputally.output.totals import totals_table
from cputally.util.errors import UsageError

EXAMPLES = """  cputally jobs
  cputally jobs --finished --user alice --since 7d
  cputally jobs --finished --since 2026-03-01 --until 2026-04-01 --totals account --format csv
  cputally jobs --finished --format pbs"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--finished", action="store_true", help="read the ledger, with the agent up or down"
    )
    options.add_record_filter(parser)
    parser.add_argument("--totals", choices=("user", "account"), help="add the jobs up by this")
    options.add_format(parser, "pbs")
    options.add_sources(parser)
    options.add_cluster(parser, or_local=True)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.totals and arguments.format == "pbs":
        raise UsageError("PBS has no form for totals; use --format table, json or csv")
    wanted = record_filter(arguments)
    if not arguments.finished and (wanted.since is not None or wanted.until is not None):
        raise UsageError("--since and --until choose by a job's end; add --finished")
    config, by, form = load_config(arguments), arguments.totals, arguments.format
    if wants_cluster(arguments, config):
        with open_service(arguments, config) as service:
            records = cluster_records(arguments, service)
            if arguments.finished and by:
                render.write(totals_table(records.totals(wanted, by), by), form)
            else:
                _write(records.whole_jobs(wanted, arguments.finished), arguments, True)
        return 0
    sources = node_sources(arguments, config)
    if arguments.finished and by:
        render.write(totals_table(sources.records.totals(wanted, by), by), form)
    elif arguments.finished:
        _write(sources.records.finished(wanted), arguments, sources.has_several_agents)
    else:
        _write(filter(wanted.matches, sources.agents.jobs()), arguments, sources.has_several_agents)
    return 0


def _write(runs: Iterable[Run], arguments: argparse.Namespace, with_host: bool) -> None:
    if not arguments.finished:
        runs = sorted(runs, key=lambda run: (run.state == "finished", run.start or 0))
    if by := arguments.totals:
        render.write(totals_table(totals_by(runs, by), by), arguments.format)
    else:
        write_jobs(runs, arguments.format, arguments.finished, with_host)
