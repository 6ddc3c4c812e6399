"""On the cluster service's host: its database, its nodes, its rates and its files."""

import os
import pwd
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cputally.config.cluster import Cluster
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.service import LOG
from cputally.model.units import ISO_DATE
from cputally.util.errors import CputallyError
from cputally.util.text import MOST_NAMED, some_of
from cputally.util.units import count

DATABASE, NODES, RATES, FILES = Check("database"), Check("nodes"), Check("rates"), Check("files")
START = "`systemctl restart cputally-collect`"
# By words in the error. The last fits any.
_DATABASE_CURES = {
    "from a newer cputally": "Install that version again, or restore a backup from before it.",
    "older format": f"Back it up, then run {START}.",
    "is empty": f"Run {START}, which makes the tables.",
    "makes it": f"Run {START}.",
    "time_zone": "Correct cluster.time_zone.",
    "": "Check cluster.database. PostgreSQL must be running, with that database and a role for "
    'this user: see "The cluster service" in deployment.md.',
}


@dataclass(frozen=True)
class ServiceHost:
    """The service's own readers, which doctor may not import. Each raises CputallyError."""

    database: str  # with no password
    database_file: Path | None
    uid: int | None  # that the packaged service runs as
    read_status: Callable[[], dict[str, Any]]
    read_nodes: Callable[[Path], tuple[int, list[str]]]  # how many it names, and its bad entries
    read_rates: Callable[[Path], object]


def check_service_host(config: Cluster, host: ServiceHost) -> Iterator[CheckResult]:
    if host.uid is not None and os.geteuid() not in (0, host.uid):
        message = "the database, the nodes and the rates are closed to this user"
        yield DATABASE.found("note", message, "Run doctor as root.")
        return
    if host.uid and os.geteuid() == 0:
        yield from _check_files(config, host.database_file, pwd.getpwuid(host.uid))
    status = None
    try:
        status = host.read_status()
        zone = status["time_zone"]
        yield DATABASE.ok(f"{host.database} has this version's format, and its months in {zone}")
    except CputallyError as error:
        cure = next(cure for words, cure in _DATABASE_CURES.items() if words in str(error))
        yield DATABASE.found("fault", str(error), cure)
    if config.nodes:
        yield from _check_list(config.nodes, host)
    if status:
        yield from _check_coverage(status, config)
    yield _check_rates(config.rates, host)


def _passes(user: pwd.struct_passwd, test: str, path: Path) -> bool:
    """Asks the kernel as that user, so that every folder on the way and every ACL counts."""
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    done = subprocess.run(
        ["/bin/sh", "-c", 'test "$@"', "test", test, path],
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=groups,
        cwd="/",
        env={},
    )
    return done.returncode == 0


def _check_files(
    config: Cluster, database: Path | None, user: pwd.struct_passwd
) -> Iterator[CheckResult]:
    name = user.pw_name
    faults = [
        FILES.found(
            "fault",
            f"the user {name} cannot read cluster.{key}, {path}",
            f"Run chgrp {name} {path} && chmod g+r {path}, and check the folders above it.",
        )
        for key, path in config
        if isinstance(path, Path) and path.exists() and not _passes(user, "-r", path)
    ]
    if database and database.exists() and not _passes(user, "-w", database):
        message = f"the user {name} cannot write {database}"
        faults.append(FILES.found("fault", message, f"Run chown {name}: {database}*"))
    yield from faults or [FILES.ok(f"the user {name} may open the files that the config names")]


def _check_list(path: Path, host: ServiceHost) -> Iterator[CheckResult]:
    advice = "Correct the file. The service reads it again by itself."
    try:
        named, complaints = host.read_nodes(path)
    except CputallyError as error:
        yield NODES.found("fault", str(error), "Correct the file, or cluster.nodes.")
        return
    if complaints:
        yield NODES.found("fault", some_of(complaints), advice)
    elif not named:
        yield NODES.found("warning", f"{path} names no node", "Add hosts, as in n[001-200].")


def _check_coverage(status: dict[str, Any], config: Cluster) -> Iterator[CheckResult]:
    if config.scheduler and (read_until := status["scheduler_read_until"]):
        yield NODES.ok(f"it has read the scheduler's records until {ISO_DATE.show(read_until)}")
    elif config.scheduler:
        yield NODES.found("warning", "the scheduler's records have not been read", f"Read {LOG}.")
    if config.scheduler and not status["nodes"]:
        yield NODES.found("note", "no node has an agent", "Install it to learn what jobs used.")
        return
    if not status["nodes"]:
        advice = "Name the nodes in a file, give it as cluster.nodes, and reload the service."
        if config.nodes:
            advice = f"Once {config.nodes} names them, run {START}."
        yield NODES.found("warning", "the service knows of no node", advice)
        return
    unread = [gap for gap in status["gaps"] if gap["reason"] in ("unreachable", "not_read")]
    if not unread:
        yield NODES.ok(f"it reads {count(status['nodes'], 'node')}")
    if failing := [gap for gap in unread if gap["reason"] == "unreachable"]:
        yield NODES.found(
            "warning",
            f"nothing can be read from {_hosts(failing)}. {failing[0]['host']}: "
            + failing[0]["text"],
            "Run doctor there, and check exporter.listen, which is loopback by default. For a "
            "node that is gone for good, run `cputally collect --retire HOST`.",
        )
    if late := [gap for gap in unread if gap["reason"] == "not_read"]:
        yield NODES.found(
            "warning",
            f"nothing has been read lately from {_hosts(late)}",
            f"The service must be running, with these in its list of nodes. Read {LOG}.",
        )
    if others := [gap for gap in status["gaps"] if gap not in unread]:
        message = f"the last 24 hours have gaps on {_hosts(others)}"
        yield NODES.found("note", message, "`cputally usage --since 1d` says what they are.")


def _hosts(gaps: list[dict[str, Any]]) -> str:
    """With no count of the rest, since the report lists only its first gaps."""
    hosts = sorted({gap["host"] or "the scheduler" for gap in gaps})
    return ", ".join(hosts[:MOST_NAMED]) + " and others" * (len(hosts) > MOST_NAMED)


def _check_rates(path: Path | None, host: ServiceHost) -> CheckResult:
    if not path:
        return RATES.found("note", "there are no rates", "To bill, set cluster.rates.")
    try:
        host.read_rates(path)
    except CputallyError as error:
        return RATES.found(
            "fault", str(error), "Correct it. No open month can be billed till then."
        )
    return RATES.ok(f"read {path}")
