"""Tell what happened to a job and why, what to ask for next time, and what it used.

An array's id gives a line for each task. From the cluster service, with --prometheus, or with
several --agent, it covers every host of the job."""

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cputally.cli import cluster_sources, options
from cputally.cli.sources import load_config, node_sources
from cputally.config.schema import Config
from cputally.records import multi_host
from cputally.records.cluster import ClusterRecords
from cputally.records.lookup import find
from cputally.records.prometheus import PrometheusRecords, Scope
from cputally.records.promql import PrometheusClient
from cputally.report import cluster_job, one_job
from cputally.report.multi_host import write_multi_host_job
from cputally.report.output import note
from cputally.util.errors import CputallyError, UsageError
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
    "lookback",
    "stale_after",
    *(f"prometheus_{part}" for part in PARTS),
)
FOR_ONE_HOST = ("run", "agent", "state_dir")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run_choice(parser)
    options.add_format(parser)
    options.add_sources(parser)
    options.add_cluster(parser, or_local=True)
    add = parser.add_argument_group("a job on several hosts").add_argument
    add("--prometheus", metavar="URL", help="ask this server, which scrapes the agents")
    add("--token-file", type=Path, metavar="F", help="holds its bearer token")
    add("--ca-file", type=Path, metavar="F", help="the same as --prometheus-ca")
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
    config = load_config(arguments)
    if cluster_sources.wants_cluster(arguments, config):
        _from_cluster(arguments, config)
        return 0
    cluster_sources.refuse_cluster_flags(arguments)
    if arguments.cluster is not None and not across_hosts:
        raise UsageError("--cluster needs --prometheus, --server or --database")
    (_from_prometheus if across_hosts else _from_nodes)(arguments, config)
    return 0


def _from_cluster(arguments: argparse.Namespace, config: Config) -> None:
    form = arguments.format
    with cluster_sources.open_service(arguments, config) as service:
        records = ClusterRecords(service)
        found, _, limits = answer = cluster_sources.find_job(arguments, records)
        if one_job.shows_as_array(found, form) and arguments.run is None:
            one_job.write_array(found, form, "in the cluster")
            return
        job = answer.one_job()
        if arguments.run is not None:
            run = cluster_sources.chosen_run(arguments, job)
            told = job.told if job.measured else [job.told[run.run - 1]]
            job = job.model_copy(update={"runs": [run], "told": told})
        has_sparkline = form == "table" and cluster_job.is_on_one_host(job)
        rows = records.profile(job.runs[-1]) if has_sparkline else []
    cluster_job.write_cluster_job(job, rows, limits, form, one_job.array_json(found))


def _from_prometheus(arguments: argparse.Namespace, config: Config) -> None:
    limits = config.advice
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


def _from_nodes(arguments: argparse.Namespace, config: Config) -> None:
    sources, form = node_sources(arguments, config), arguments.format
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
