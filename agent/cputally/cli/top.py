"""Watch this node's jobs live: use against request, memory, verdicts, and a map of the CPUs.

Keys: arrows move, Enter opens a job, / filters, s sorts, r reverses, m hides the map, q quits."""

import argparse
import importlib.util
import sys

from cputally.cli import options
from cputally.cli.sources import node_sources
from cputally.top.feed import Feed
from cputally.top.selection import ORDERS, Selection
from cputally.util.errors import UsageError, missing_extra
from cputally.util.text import decode

EXAMPLES = """  cputally top
  cputally top --sort request --filter alice
  cputally top --agent http://node1:19306 --refresh 5s"""

SHORTEST_REFRESH = 0.1
LONGEST_REFRESH = 3600


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--refresh", type=options.duration, default=2.0, metavar="T", help="default: 2s"
    )
    parser.add_argument("--sort", choices=ORDERS, default="used", help="default: used")
    parser.add_argument(
        "--filter", type=decode, default="", metavar="WORDS", help="only jobs that have them all"
    )
    options.add_sources(parser)


def execute(arguments: argparse.Namespace) -> int:
    if not SHORTEST_REFRESH <= arguments.refresh <= LONGEST_REFRESH:
        raise UsageError("--refresh: choose from 100ms to 1h")
    if not importlib.util.find_spec("textual"):
        raise missing_extra("top", "Textual", "top")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("top needs a terminal; for a pipe or a file, use `cputally jobs`")
    sources = node_sources(arguments)
    feed = Feed(sources.agent, arguments.refresh)
    first = feed.fetch()

    from cputally.top.app import Top

    app = Top(feed, first, Selection(arguments.sort, words=arguments.filter), sources.config.advice)
    app.run()
    return app.return_code or 0
