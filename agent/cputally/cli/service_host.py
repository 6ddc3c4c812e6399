"""Tells whether this is the cluster service's host, and hands doctor the service's readers."""

import os
from pathlib import Path
from typing import Any

from cputally.cli import cluster_database
from cputally.config.schema import Config
from cputally.doctor.service_host import ServiceHost
from cputally.host.user_names import user_name
from cputally.util.files import read_text
from cputally.util.text import without_password


def find_service_host(config: Config) -> ServiceHost | None:
    """One config may serve a whole cluster, so its keys count only beside the libraries."""
    packaged, url = cluster_database.PACKAGED_STATE, cluster_database.configured_database(config)
    file = cluster_database.file_of(url)
    uid = packaged.stat().st_uid if packaged.is_dir() else None
    is_set_up = (
        config.cluster.database
        or config.cluster.nodes
        or config.cluster.scheduler
        or (file and os.path.exists(file))
    )
    if not (is_set_up or uid is not None) or not cluster_database.has_extra():
        return None
    from cputally.cluster.accounting import rates
    from cputally.cluster.collect.node_list import NodeList
    from cputally.cluster.reports.catalog import Reports
    from cputally.cluster.reports.context import Viewer
    from cputally.cluster.store.database import Database

    def read_status() -> dict[str, Any]:
        with Database.open(url, config.cluster.time_zone) as database:
            viewer = Viewer(user_name(os.getuid()), is_admin=True)
            return Reports(database, config, viewer).ask("status", {})

    def read_nodes(path: Path) -> tuple[int, list[str]]:
        complaints: list[str] = []
        listed = NodeList(complaints.append, "", secure=False)
        listed.add_file(path)
        return len(listed.targets), complaints

    def read_rates(path: Path) -> object:
        return rates.Rates.parse(read_text(path, rates.MAX_BYTES), str(path))

    return ServiceHost(without_password(url), file, uid, read_status, read_nodes, read_rates)
