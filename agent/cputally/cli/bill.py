"""Give each account's statement for a month, with what its idle CPUs cost.

A closed month never changes: what arrives late is an adjustment in the next open one. Other
--rates on a closed month are a trial, and change nothing."""

import argparse
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters
from cputally.cli.sources import load_config
from cputally.config.files import MAX_BYTES
from cputally.output.bill import write_bill
from cputally.util.files import read_text
from cputally.util.text import decode

EXAMPLES = """  cputally bill 2026-11 --rates rates.toml
  cputally bill 2026-11 --close
  cputally bill 2026-11 --account physics --format csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("month", metavar="MONTH", help="as in 2026-11, in the site's time zone")
    add("--rates", type=Path, metavar="FILE", help="default: the service's cluster.rates")
    add("--close", action="store_true", help="fix the month, for every account and for ever")
    add("--account", type=decode, metavar="A", help="show only this account's statement")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    asked = parameters(arguments, "month account")
    if path := arguments.rates:
        asked |= {"rates": read_text(path, MAX_BYTES), "rates_name": decode(str(path))[-200:]}
    with open_service(arguments, load_config(arguments)) as service:
        bill = service.ask("close" if arguments.close else "bill", asked)
    write_bill(bill, arguments.format)
    return 0
