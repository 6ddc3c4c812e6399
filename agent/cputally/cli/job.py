"""Tell what happened to a job and why, what to ask for next time, and what it used.

An array's id gives a line for each task. With --prometheus, or several --agent, it covers every
host of the job."""

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cputally.cli import options
from cputally.cli.sources import node_sources
from cputally.config.load import load
from cputally.records import multi_host
from cputally.records.lookup import find
from cputally.records.prometheus import PrometheusRecords, Scope
from cputally.records.promql import PrometheusClient
from cputally.report import one_job
from cputally.report.multi_host import write_multi_host_job
from cputally.report.output import note
from cputally.util.errors import CputallyError, UsageError
from cputally.util.text import decode
from cputally.web.credentials import PARTS, Credentials

EXAMPLES = """  cputally job 4711
  cputally job 4711_3
  cputally job 4711 --run 1 --format json
  cputally job 4711 --agent http://node1:19306 --agent http://node2:19306
  cputally job 4711 --prometheus https://prometheus:9090 --token-file ~/.token"""

LOOKBACK = 30 * 86400.0
STALE_AFTER = 150.0
FOR_PROMETHEUS = (
    "token_file",
    "ca_file",
    "cluster",
    "lookback",
    "stale_after",
    *(f"prometheus_{part}" for part in PARTS),
)
FOR_ONE_HOST = ("run", "agent", "state_dir")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run_choice(parser)
    options.add_format(parser)
    options.add_sources(parser)
    add = parser.add_argument_group("a job on several hosts").add_argument
    add("--prometheus", metavar="URL", help="ask this server, which scrapes the agents")
    add("--token-file", type=Path, metavar="F", help="holds its bearer token")
    add("--ca-file", type=Path, metavar="F", help="the same as --prometheus-ca")
    add("--cluster", type=decode, metavar="NAME", help="the value of the label `cluster`")
    add("--lookback", type=options.duration, metavar="T", help="how far back (default: 30d)")
    add(
        "--stale-after",
        type=options.duration,
        metavar="T",
        help="the age at which a host's data is stale (default: 150s)",
    )
    options.add_credentials(parser, "prometheus")


def execute(arguments: argparse.Namespace) -> int:
    across_hosts = arguments.prometheus is not None
    for name in FOR_ONE_HOST if across_hosts else FOR_PROMETHEUS:
        if getattr(arguments, name) is not None:
            cure = "is for one host, and not for" if across_hosts else "needs"
            raise UsageError(f"--{name.replace('_', '-')} {cure} --prometheus")
    (_from_prometheus if across_hosts else _from_nodes)(arguments)
    return 0


def _from_prometheus(arguments: argparse.Namespace) -> None:
    limits = load(arguments.config, as_any_user=True).config.advice
    credentials = Credentials.from_flags(arguments, "prometheus")
    credentials = replace(credentials, ca=credentials.ca or arguments.ca_file)
    server = PrometheusClient(arguments.prometheus, arguments.token_file, credentials)
    scope = Scope(arguments.scheduler, arguments.cluster, arguments.lookback or LOOKBACK)
    records = PrometheusRecords(server, scope)
    if not (found := find(records.runs_of, arguments.jobid, arguments.scheduler, note)):
        raise multi_host.no_such_job(records, arguments.jobid)
    every_run = [run for runs in (found.job, *found.tasks) for run in runs]
    multi_host.check_one_cluster(every_run, found.asked)
    if one_job.shows_as_array(found, arguments.format):
        one_job.write_array(found, arguments.format, "in Prometheus")
    else:
        job = multi_host.gather(records, found.job, arguments.stale_after or STALE_AFTER)
        write_multi_host_job(job, found.job, limits, arguments.format, one_job.array_json(found))


def _from_nodes(arguments: argparse.Namespace) -> None:
    sources, form = node_sources(arguments), arguments.format
    found, limits = sources.find(arguments.jobid, arguments.scheduler), sources.config.advice
    if one_job.shows_as_array(found, form) and arguments.run is None:
        one_job.write_array(found, form, "on these hosts" if sources.has_several_agents else "here")
    elif sources.has_several_agents:
        if arguments.run is not None:
            raise UsageError("each host numbers its own runs, so --run needs a single --agent")
        job = multi_host.gather_records(found.job)
        write_multi_host_job(job, found.job, limits, form, one_job.array_json(found))
    else:
        run, rows = found.one_run(arguments.run), []
        with suppress(CputallyError):  # without a profile, only the sparkline is missing
            rows = sources.profile(run) if form == "table" else []
        one_job.write_run(run, found, rows, limits, form)
