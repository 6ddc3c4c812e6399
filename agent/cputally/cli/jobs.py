"""List the jobs on this node: those that the agent shows now, or the ledger's finished ones."""

import argparse

from cputally.cli import options
from cputally.cli.sources import node_sources, record_filter
from cputally.model.totals import add_up
from cputally.report.jobs import write_jobs
from cputally.report.totals import write_totals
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


def execute(arguments: argparse.Namespace) -> int:
    if arguments.totals and arguments.format == "pbs":
        raise UsageError("PBS has no form for totals; use --format table, json or csv")
    wanted = record_filter(arguments)
    if not arguments.finished and (wanted.since is not None or wanted.until is not None):
        raise UsageError("--since and --until choose by a job's end; add --finished")
    sources = node_sources(arguments)
    by, form = arguments.totals, arguments.format
    if arguments.finished and by:
        write_totals(sources.records.totals(wanted, by), by, form)
    elif arguments.finished:
        write_jobs(sources.records.finished(wanted), form, True, sources.has_several_agents)
    else:
        jobs = sorted(
            filter(wanted.matches, sources.agents.jobs()),
            key=lambda job: (job.state == "finished", job.start or 0),
        )
        if by:
            write_totals(add_up(jobs, by), by, form)
        else:
            write_jobs(jobs, form, False, sources.has_several_agents)
    return 0
