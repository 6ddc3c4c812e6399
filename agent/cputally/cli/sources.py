"""Turns the flags that say where to read, and what, into a source and a filter."""

import argparse

from cputally.cli import options
from cputally.config.load import load
from cputally.model.job import Job
from cputally.model.records import RecordFilter
from cputally.records.node_sources import NodeSources
from cputally.report.output import note
from cputally.web.credentials import Credentials


def node_sources(arguments: argparse.Namespace) -> NodeSources:
    loaded = load(arguments.config, options.config_flags(arguments), as_any_user=True)
    credentials = Credentials.from_flags(arguments)
    state_dir_given = arguments.state_dir is not None
    return NodeSources(loaded.config, arguments.agent, credentials, state_dir_given, note)


def chosen_run(sources: NodeSources, arguments: argparse.Namespace) -> Job:
    return sources.find_run(arguments.jobid, arguments.scheduler, arguments.run)


def record_filter(arguments: argparse.Namespace) -> RecordFilter:
    names = RecordFilter.model_fields.keys() - {"jobid"}
    return RecordFilter(**{name: getattr(arguments, name) for name in names})
