"""Check the config, and print every value in force with where it came from.

The exit status is 2 if the agent would refuse it."""

import argparse
import json
import sys
from functools import partial

from cputally.cli import options
from cputally.config.load import load
from cputally.config.settings import DEFAULT, settings
from cputally.doctor.config import check_web_config
from cputally.host.cgroupfs import find_root
from cputally.model.table import Table, data_columns, shown_column
from cputally.output import render
from cputally.util.errors import UsageError
from cputally.util.text import printable, shown

EXAMPLES = """  cputally config check
  cputally config check --changed
  cputally config check --config new.toml --format json"""

COLUMNS = (
    *data_columns(["key", "value", "origin"]),
    shown_column("Key", "key"),
    shown_column("Value", lambda row: shown(row["value"], partial(json.dumps, ensure_ascii=False))),
    shown_column("From", "origin"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "print the config in force, and where each value came from"
    check = options.add_action(actions, "check", summary, EXAMPLES)
    options.add_config(check)
    check.add_argument("--changed", action="store_true", help="leave out what nothing has set")
    for flag, metavar in (
        ("--listen", "HOST:PORT"),
        ("--cgroup-root", "DIR"),
        ("--state-dir", "DIR"),
        ("--interval", "T"),
    ):
        check.add_argument(flag, metavar=metavar, help="as given to `cputally serve`")
    options.add_format(check)


def execute(arguments: argparse.Namespace) -> int:
    loaded = load(arguments.config, options.config_flags(arguments), as_any_user=True)
    warnings = [*loaded.warnings, *check_web_config(loaded.config)]
    if loaded.config.cgroup_root:
        try:
            find_root(loaded.config.cgroup_root)
        except UsageError as error:  # the config may be meant for another host
            warnings.append(f"on this host, {error}")
    chosen = [s for s in settings(loaded) if not arguments.changed or s.origin != DEFAULT]
    for warning in warnings:
        print(f"cputally: warning: {printable(warning)}", file=sys.stderr)
    rows = [setting._asdict() for setting in chosen]
    nested = {"files": list(map(str, loaded.layers.files)), "settings": rows, "warnings": warnings}
    render.write(Table(COLUMNS, rows), arguments.format, nested=nested)
    return 0
