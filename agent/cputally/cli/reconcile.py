"""Compare the cluster's records with the scheduler's, and each host's with its kernel's counters.

It is for admins. `cputally import` brings in the scheduler's records."""

import argparse

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters
from cputally.cli.sources import load_config
from cputally.output.reconcile import write_reconciliation

EXAMPLES = """  cputally reconcile --month 2026-11
  cputally reconcile --since 7d --format csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_period(parser)
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    with open_service(arguments, load_config(arguments)) as service:
        report = service.ask("reconcile", parameters(arguments, "month since until"))
    write_reconciliation(report, arguments.format)
    return 0
