"""Give each account's statement for a month, with what its idle CPUs cost.

A closed month never changes: what arrives late is an adjustment in the next open one. Other
--rates on a closed month are a trial, and change nothing unless you add --rerate."""

import argparse
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters, rates_parameters
from cputally.cli.sources import load_config
from cputally.output.bill import write_bill, write_entries
from cputally.util.errors import UsageError
from cputally.util.text import decode

EXAMPLES = """  cputally bill 2026-11 --rates rates.toml
  cputally bill 2026-11 --close
  cputally bill 2026-11 --rates corrected.toml --rerate --reason 'the GPUs had the wrong price'
  cputally bill 2026-11 --account physics --format csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("month", metavar="MONTH", help="as in 2026-11, in the site's time zone")
    add("--rates", type=Path, metavar="FILE", help="default: the service's cluster.rates")
    add("--close", action="store_true", help="fix the month, for every account and for ever")
    add("--force", action="store_true", help="close it although a gap could still change it")
    add("--rerate", action="store_true", help="put what new rates change in the next open month")
    add("--reason", type=decode, metavar="TEXT", help="of --rerate; is shown on the statements")
    add("--account", type=decode, metavar="A", help="show only this account's statement")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.force and not arguments.close:
        raise UsageError("--force is for --close")
    if arguments.rerate != bool(arguments.reason):
        raise UsageError("--rerate and --reason go together")
    if arguments.rerate and (arguments.close or arguments.account):
        raise UsageError("--rerate is for every account of a month that is closed already")
    name, names = "bill", "month account"
    if arguments.close or arguments.rerate:
        name, names = ("close", f"{names} force") if arguments.close else ("rerate", "month reason")
    with open_service(arguments, load_config(arguments)) as service:
        answer = service.ask(name, parameters(arguments, names) | rates_parameters(arguments))
    (write_entries if arguments.rerate else write_bill)(answer, arguments.format)
    return 0
