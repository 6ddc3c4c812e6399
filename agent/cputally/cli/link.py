"""Print a link that signs your browser in to the cluster's pages.

It works once, within 10 minutes. Whoever opens it sees what you see, so keep it to yourself."""

import argparse
from urllib.parse import urlencode

from cputally.cli import options
from cputally.cli.cluster_sources import server_url
from cputally.cli.sources import load_config
from cputally.sources.server import ServerClient
from cputally.util.text import decode, printable

EXAMPLES = """  cputally link
  cputally link 4711"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobid", nargs="?", type=decode, metavar="ID", help="open this job's page")
    options.add_config(parser)
    options.add_cluster(parser, or_database=False)


def execute(arguments: argparse.Namespace) -> int:
    config = load_config(arguments)
    url = server_url(arguments, config)
    link = ServerClient(url, config.client).ask("link", {})["link"]
    if link.startswith("/"):  # the service has no cluster.url
        link = url.rstrip("/") + link
    print(
        printable(link + (f"&{urlencode({'jobid': arguments.jobid})}" if arguments.jobid else ""))
    )
    return 0
