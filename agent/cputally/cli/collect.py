"""Gather the scheduler's and every node's records into one database, and answer questions.

SIGHUP reloads the config. The file of nodes is read again whenever it changes."""

import argparse
import logging
from functools import partial
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_database import database_url, make_file_for_service, need_extra
from cputally.config.files import Key
from cputally.config.load import load
from cputally.daemon.runtime.logs import log_in_background
from cputally.http.credentials import PARTS

EXAMPLES = """  cputally collect --scheduler slurm
  cputally collect --node 'n[001-200]'
  cputally collect --database postgresql:///cputally --nodes /etc/cputally/nodes
  cputally collect --once --node http://127.0.0.1:19306
  cputally collect --retire n007"""

KEYS = (
    "database",
    "scheduler",
    "nodes",
    "listen",
    "interval",
    *(f"agent_{part}" for part in PARTS),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--database", metavar="URL", help="postgresql://… or sqlite:///… (default: an SQLite file)")
    add("--scheduler", choices=("slurm", "pbs"), help="follow its records, and find its nodes")
    add("--node", action="append", default=[], metavar="URL", help="an agent, or a range of hosts")
    add("--nodes", type=Path, metavar="FILE", help="hosts and ranges, or a Prometheus file-SD list")
    add("--cluster", default="", metavar="NAME", help="of the nodes that name none")
    add("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:19307")
    add("--interval", metavar="T", help="between polls of a node (default: 60s)")
    add("--once", action="store_true", help="read every source to its end, and exit")
    add("--retire", metavar="HOST", help="stop waiting for a node that is gone for good, and exit")
    options.add_config(parser)
    options.add_credentials(parser)


def execute(arguments: argparse.Namespace) -> int:
    need_extra("`cputally collect`")
    from cputally.cluster import service

    flags: dict[Key, tuple[object, str]] = {
        ("cluster", key): (value, f"--{key.replace('_', '-')}")
        for key in KEYS
        if (value := getattr(arguments, key)) is not None
    }
    load_config = partial(load, arguments.config, flags, as_any_user=True)
    config = load_config().config
    url = database_url(arguments, config)
    if arguments.retire:
        for node in service.retire(url, config, arguments.retire):
            print(f"Retired {node.url}. Take it off the list of nodes, or it will come back.")
        return 0
    make_file_for_service(url)
    log_in_background()
    try:
        service.run(url, load_config, arguments.node, arguments.cluster, arguments.once)
    finally:
        logging.shutdown()
    return 0
