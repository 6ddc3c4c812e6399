"""Finds the cluster's database, and the libraries that open it."""

import argparse
import os
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from cputally.config.schema import Config
from cputally.util.errors import missing_extra

PACKAGED_STATE = Path("/var/lib/cputally-cluster")
SQLITE = "sqlite:///"


def has_extra() -> bool:
    return all(map(find_spec, ("sqlalchemy", "psycopg", "uvicorn", "jinja2")))


def need_extra(feature: str) -> None:
    if not has_extra():
        raise missing_extra(feature, "the cluster service's libraries", "cluster")


def default_file(config: Config) -> Path:
    """The packaged service's own, for its user and for root."""
    is_packaged = "state_dir" not in config.model_fields_set and os.access(PACKAGED_STATE, os.W_OK)
    return (PACKAGED_STATE if is_packaged else config.state_dir) / "cluster.sqlite"


def configured_database(config: Config) -> str:
    return config.cluster.database or f"{SQLITE}{default_file(config)}"


def database_url(arguments: argparse.Namespace, config: Config) -> str:
    return arguments.database or configured_database(config)


def file_of(url: str) -> Path | None:
    return Path(url.removeprefix(SQLITE)) if url.startswith(SQLITE) else None


def make_file_for_service(url: str) -> None:
    """A database that root starts in the packaged service's folder must be that service's.

    SQLite then gives its other files the same owner."""
    if os.geteuid() == 0 and (path := file_of(url)) and path.parent == PACKAGED_STATE:
        # If it cannot be made, opening the database says why.
        with suppress(OSError), open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            owner = PACKAGED_STATE.stat()
            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
