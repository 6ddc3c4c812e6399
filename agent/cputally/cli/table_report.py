"""The command of a report in cluster/reports that returns a Table. Its question gives the flags."""

import argparse

from cputally.cli import options
from cputally.cli.cluster_sources import open_service
from cputally.cli.sources import load_config
from cputally.cluster.reports.question import REPORTS
from cputally.model.table import Table
from cputally.output import render
from cputally.util.text import decode


def configure(parser: argparse.ArgumentParser) -> None:
    for name, field in REPORTS[parser.get_default("command")].question.model_fields.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=decode, metavar=field.title, help=field.description)
    options.add_format(parser)
    options.add_config(parser)
    options.add_cluster(parser)


def execute(arguments: argparse.Namespace) -> int:
    names = REPORTS[arguments.command].question.model_fields
    with open_service(arguments, load_config(arguments)) as service:
        answer = service.ask(arguments.command, {name: getattr(arguments, name) for name in names})
    render.write(Table.from_json(answer), arguments.format)
    return 0
