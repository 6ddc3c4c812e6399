"""Give an account, or a department, an amount to spend between two days.

It is for admins. The grant that expires soonest is spent first. An entry is never removed: a
negative --amount with the same days reduces one."""

import argparse

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters
from cputally.cli.sources import load_config
from cputally.model.table import Table
from cputally.output import render
from cputally.util.text import decode

EXAMPLES = "  cputally grant --account physics --amount 5000 --since 2027-01-01 --until 2028-01-01"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--account", type=decode, metavar="A", required=True, help="or a department")
    add("--amount", type=decode, metavar="N", required=True, help="in the bills' currency")
    add("--since", metavar="DAY", required=True, help="its first day, as in 2027-01-01")
    add("--until", metavar="DAY", required=True, help="the day after its last")
    add("--reason", type=decode, metavar="TEXT", help="is kept with it")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    with open_service(arguments, load_config(arguments)) as service:
        answer = service.ask("grant", parameters(arguments, "account amount since until reason"))
    render.write(Table.from_json(answer), arguments.format)
    return 0
