"""Finds the agent's directories without pydantic, for the commands that a scheduler waits for."""

import argparse
from pathlib import Path

from cputally.cli import options
from cputally.config.files import Layers, default_run_dir, default_state_dir, read_layers
from cputally.host.registry import Registry
from cputally.util.errors import UsageError


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--run-dir", type=Path, metavar="DIR", help="default: the config's run_dir")


def registry(arguments: argparse.Namespace) -> Registry:
    """With --run-dir no config is read. The agent still makes the directories private if due."""
    if arguments.run_dir:
        return Registry(arguments.run_dir)
    layers = read_layers(arguments.config)
    exporter = layers.values.get("exporter")
    private = isinstance(exporter, dict) and exporter.get("socket_access") == "owner"
    return Registry(_path(layers, "run_dir", default_run_dir()), private)


def state_dir(arguments: argparse.Namespace) -> Path:
    given: Path | None = arguments.state_dir
    return given or _path(read_layers(arguments.config), "state_dir", default_state_dir())


def _path(layers: Layers, key: str, default: Path) -> Path:
    path = layers.values.get(key, str(default))
    if not isinstance(path, str) or not path:
        origin = layers.origin_of((key,))
        raise UsageError(f"{origin}: {key}: {path!r} is not a path; write one in quotes")
    return Path(path)
