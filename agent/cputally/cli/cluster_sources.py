"""Turns the flags and the config into the cluster service, or its database."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cputally.cli.cluster_database import database_url, default_file, need_extra
from cputally.config.files import MAX_BYTES
from cputally.config.schema import Advice, Config
from cputally.host.user_names import user_name
from cputally.output.render import note
from cputally.sources.cluster import ClusterRecords
from cputally.sources.lookup import Found
from cputally.sources.server import ServerClient, Service
from cputally.util.errors import UsageError
from cputally.util.files import read_text
from cputally.util.text import decode

NODE_FLAGS = ("agent", "state_dir", "prometheus", "local")


def wants_cluster(arguments: argparse.Namespace, config: Config) -> bool:
    """For the commands that also work on one node."""
    of_node = [name for name in NODE_FLAGS if getattr(arguments, name, None)]
    if not (arguments.server or arguments.database):
        return bool(config.client.server) and not of_node
    if of_node:
        given = "--server" if arguments.server else "--database"
        raise UsageError(f"give either {given} or --{of_node[0].replace('_', '-')}")
    return True


def server_url(arguments: argparse.Namespace, config: Config) -> str:
    return arguments.server or configured_server(config)


def configured_server(config: Config) -> str:
    """With none given, the service on this host."""
    listen = config.cluster.listen.from_this_host()
    return config.client.server or f"http{'s' * bool(config.cluster.tls_cert)}://{listen}"


@contextmanager
def open_service(arguments: argparse.Namespace, config: Config) -> Iterator[Service]:
    has_database = config.cluster.database or os.access(default_file(config), os.W_OK)
    if not arguments.database and (arguments.server or config.client.server or not has_database):
        yield ServerClient(server_url(arguments, config), config.client)
        return
    need_extra("--database")
    from cputally.cluster.reports.catalog import Reports
    from cputally.cluster.reports.context import Viewer
    from cputally.cluster.store.database import Database

    with Database.open(database_url(arguments, config), config.cluster.time_zone) as database:
        # Whoever can open the database can read all of it anyway.
        yield Reports(database, config, Viewer(user_name(os.getuid()), is_admin=True))


def parameters(arguments: argparse.Namespace, names: str) -> dict[str, object]:
    return {name: getattr(arguments, name) for name in names.split()}


def rates_parameters(arguments: argparse.Namespace) -> dict[str, object]:
    if not (path := arguments.rates):
        return {}
    return {"rates": read_text(path, MAX_BYTES), "rates_name": decode(str(path))[-200:]}


def cluster_records(arguments: argparse.Namespace, service: Service) -> ClusterRecords:
    return ClusterRecords(service, arguments.since, arguments.until)


def find_job(arguments: argparse.Namespace, records: ClusterRecords) -> tuple[Found, Advice]:
    names = "scheduler", "cluster", "host", "before"
    return records.find(arguments.jobid, note, **{name: getattr(arguments, name) for name in names})


def refuse_cluster_flags(arguments: argparse.Namespace) -> None:
    for name in "host", "before":
        if getattr(arguments, name):
            raise UsageError(f"--{name} needs --server or --database")
