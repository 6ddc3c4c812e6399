"""Add up what the cluster's jobs used and held in a period, and say what the total lacks.

A period holds what happened in it: a job that crosses its start or end is split. With no period,
it is all time. You see your own jobs, and those of the accounts that you manage."""

import argparse

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters
from cputally.cli.sources import load_config
from cputally.report.usage import write_usage
from cputally.util.text import decode

EXAMPLES = """  cputally usage --month 2026-11
  cputally usage --since 30d --by user --sort idle_cpu_seconds --top 10
  cputally usage --month 2026-11 --by account,user --format csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_period(parser)
    add = parser.add_argument
    add("--by", metavar="LIST", help="any of account,user,queue,host (default: account)")
    add("--sort", metavar="COLUMN", help="by its name in CSV, the worst first (default: cput)")
    add("--top", type=int, metavar="N", help="only the first N rows")
    add("--user", type=decode, metavar="U", help="only this user's jobs")
    add("--account", type=decode, metavar="A", help="only this account's jobs")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    asked = parameters(arguments, "month since until by sort top user account")
    with open_service(arguments, load_config(arguments)) as service:
        report = service.ask("usage", asked)
    write_usage(report, arguments.format)
    return 0
