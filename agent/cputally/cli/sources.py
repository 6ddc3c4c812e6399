"""Turns the flags that say where to read, and what, into a source and a filter."""

import argparse
import time

from cputally.cli import options
from cputally.config.load import load
from cputally.config.schema import Config
from cputally.http.credentials import Credentials
from cputally.model.records import RecordFilter
from cputally.output.render import note
from cputally.sources.node_sources import NodeSources
from cputally.util.dates import parse_moment


def load_config(arguments: argparse.Namespace) -> Config:
    return load(arguments.config, options.config_flags(arguments), as_any_user=True).config


def node_sources(arguments: argparse.Namespace, config: Config | None = None) -> NodeSources:
    credentials = Credentials.from_flags(arguments)
    state_dir_given = arguments.state_dir is not None
    config = config or load_config(arguments)
    return NodeSources(config, arguments.agent or (), credentials, state_dir_given, note)


def record_filter(arguments: argparse.Namespace) -> RecordFilter:
    names = RecordFilter.model_fields.keys() - {"jobid"}
    given = {name: getattr(arguments, name) for name in names}
    for name in "since", "until":
        given[name] = given[name] and parse_moment(given[name], time.time()).timestamp()
    return RecordFilter(**given)
