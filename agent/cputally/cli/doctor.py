"""Check this node, the config and the agent, and say what to do about each finding.

On a login node it checks the way to the cluster service, and on that service's host its database,
nodes and rates.

It only reads, and needs neither root nor a running agent. The exit status is 0 unless there is a
fault: then 1, or 2 if the fault is in the config."""

import argparse
from dataclasses import asdict, fields

from cputally.cli import options
from cputally.cli.cluster_sources import configured_server
from cputally.cli.service_host import find_service_host
from cputally.cli.sources import node_sources
from cputally.doctor import config
from cputally.doctor.agent import AgentState, ask
from cputally.doctor.check import CheckResult
from cputally.doctor.examine import examine
from cputally.doctor.service import check_service
from cputally.doctor.service_host import check_service_host
from cputally.doctor.text import write_findings
from cputally.model.table import Table, data_columns
from cputally.output import render
from cputally.util.errors import UsageError

EXAMPLES = """  cputally doctor
  cputally doctor --config new.toml
  cputally doctor --format json"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_sources(parser)
    parser.add_argument("--cgroup-root", metavar="DIR", help="default: the config's, or the mount")
    options.add_format(parser)


def execute(arguments: argparse.Namespace) -> int:
    findings = _find(arguments)
    table = Table(data_columns(field.name for field in fields(CheckResult)), map(asdict, findings))
    render.write(table, arguments.format, lambda: write_findings(findings))
    faulty = {finding.check for finding in findings if finding.status == "fault"}
    return UsageError.exit_status if config.CHECK.name in faulty else int(bool(faulty))


def _find(arguments: argparse.Namespace) -> list[CheckResult]:
    loaded, findings = config.read(arguments.config, options.config_flags(arguments))
    if not loaded:
        return findings
    sources = node_sources(arguments)

    if sources.has_several_agents:
        raise UsageError("doctor checks one node, so give --agent only once")

    def ask_agent() -> AgentState:
        return ask(lambda: sources.agent, arguments.agent and arguments.agent[0], sources.state_dir)

    host = find_service_host(loaded.config)
    has_service = bool(host or loaded.config.client.server)
    findings += examine(loaded.config, ask_agent, may_run_no_jobs=has_service)
    if host:
        findings += check_service_host(loaded.config.cluster, host)
    if has_service:
        findings += check_service(loaded.config, configured_server(loaded.config), bool(host))
    return findings
