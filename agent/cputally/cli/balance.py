"""Show what is left of each account's grants, and when it will run out at the present rate.

It counts closed bills, open months, credits and running jobs. A department's grants pay for all
beneath it, and bind beside an account's own. You see the accounts that you use or manage.

--check prints each account that has spent its grants, and then exits 1. In any doubt, and after 5
seconds, it exits 0."""

import argparse
import threading
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_sources import open_service, parameters, rates_parameters
from cputally.cli.sources import load_config
from cputally.model.table import Json, Table
from cputally.output import render
from cputally.util.text import decode, printable

EXAMPLES = """  cputally balance
  cputally balance --account physics --check"""

CHECK_WITHIN = 4.5  # seconds, which leaves some for Python's start


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--account", type=decode, metavar="A", help="only this one, and its departments")
    add("--rates", type=Path, metavar="FILE", help="of open months (default: cluster.rates)")
    add("--check", action="store_true", help="for a script that decides whether to take a job")
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def _ask(arguments: argparse.Namespace) -> Json:
    asked = parameters(arguments, "account") | rates_parameters(arguments)
    with open_service(arguments, load_config(arguments)) as service:
        return service.ask("balance", asked)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.check:
        return _check(arguments)
    render.write(Table.from_json(_ask(arguments)), arguments.format)
    return 0


def _check(arguments: argparse.Namespace) -> int:
    spent: list[str] = []

    def find() -> None:
        try:
            spent.extend(_ask(arguments)["spent_accounts"])
        except Exception as error:  # whatever it is, the job is let in
            render.note(f"the balance is not known: {error}")

    asker = threading.Thread(target=find, daemon=True)
    asker.start()
    asker.join(CHECK_WITHIN)
    if asker.is_alive():
        render.note("the balance is not known: no answer came in time")
        return 0
    for account in spent:
        print(printable(account))
    return int(bool(spent))
