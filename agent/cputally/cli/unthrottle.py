"""Lift the caps that were written by an agent that is no longer running.

The shipped unit runs this whenever the agent stops. It leaves a running agent's caps alone, and
works even if the config does not load or state_dir is lost."""

import argparse

from cputally.cli import options
from cputally.daemon.enforce.unthrottle import unthrottle
from cputally.util.errors import CputallyError
from cputally.util.text import printable

EXAMPLES = """  cputally unthrottle
  cputally unthrottle --state-dir /srv/cputally"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--state-dir", metavar="DIR", help="default: the config's")
    parser.add_argument("--cgroup-root", metavar="DIR", help="default: the whole cgroup2 mount")


def execute(arguments: argparse.Namespace) -> int:
    found = list(unthrottle(arguments.config, arguments.state_dir, arguments.cgroup_root))
    for path in (path for path, error in found if not error):
        print(f"lifted the cap on {printable(path)}")
    if failures := [f"cannot lift the cap on {path}: {e.strerror}" for path, e in found if e]:
        raise CputallyError("\n".join(failures))
    if not found:
        print("no cap was left behind")
    return 0
