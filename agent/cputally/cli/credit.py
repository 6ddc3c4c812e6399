"""Refund a job, or credit an account with an amount, on the bill of an open month.

It is for admins. The entry says who made it, when and why, and is never removed: a negative
--amount puts a wrong one right."""

import argparse
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters, rates_parameters
from cputally.cli.sources import load_config
from cputally.output.bill import write_entries
from cputally.util.text import decode

EXAMPLES = """  cputally credit --job 4711 --reason 'the file system was down'
  cputally credit --account physics --amount 250 --reason 'a course' --month 2026-12"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--job", type=decode, metavar="ID", help="refund what this job, or this array, cost")
    add("--account", type=decode, metavar="A", help="credit this account with --amount")
    add = parser.add_argument
    add("--amount", type=decode, metavar="N", help="in the bill's currency")
    add("--reason", type=decode, metavar="TEXT", required=True, help="is shown on the statement")
    add("--month", metavar="YYYY-MM", help="default: the first open month after the last closed")
    add("--rates", type=Path, metavar="FILE", help="of open months (default: cluster.rates)")
    add("--cluster", type=decode, metavar="NAME", help="if two clusters have the same id")
    add("--before", type=options.moment, metavar="WHEN", help="if the id was used again")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    asked = parameters(arguments, "job account amount reason month cluster before")
    with open_service(arguments, load_config(arguments)) as service:
        answer = service.ask("credit", asked | rates_parameters(arguments))
    write_entries(answer, arguments.format)
    return 0
