"""Tell what one job asked for and used on this host, and why it was throttled or killed.

With --prometheus, show its share on every host, their total and the imbalance."""

import argparse
from contextlib import suppress
from pathlib import Path

from cputally.cli import options
from cputally.cli.sources import chosen_run, node_sources
from cputally.records.multi_host import gather
from cputally.records.prometheus import PrometheusRecords, Scope
from cputally.records.promql import PrometheusClient
from cputally.report import job_summary, output
from cputally.report.jobs import write_jobs
from cputally.report.multi_host import write_multi_host_job
from cputally.util.errors import CputallyError, UsageError
from cputally.util.text import decode

EXAMPLES = """  cputally job 4711
  cputally job 4711 --run 1 --format json
  cputally job 4711 --prometheus https://prometheus:9090 --token-file ~/.token"""

LOOKBACK = 30 * 86400.0
STALE_AFTER = 150.0
FOR_PROMETHEUS = ("token_file", "ca_file", "cluster", "lookback", "stale_after")
FOR_ONE_HOST = ("run", "agent", "state_dir")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run_choice(parser)
    options.add_format(parser)
    options.add_sources(parser)
    add = parser.add_argument_group("a job on several hosts").add_argument
    add("--prometheus", metavar="URL", help="ask this server, which scrapes the agents")
    add("--token-file", type=Path, metavar="F", help="holds its bearer token")
    add("--ca-file", type=Path, metavar="F", help="the authority of its certificate, as PEM")
    add("--cluster", type=decode, metavar="NAME", help="the value of the label `cluster`")
    add("--lookback", type=options.duration, metavar="T", help="how far back (default: 30d)")
    add(
        "--stale-after",
        type=options.duration,
        metavar="T",
        help="the age at which a host's data is stale (default: 150s)",
    )


def execute(arguments: argparse.Namespace) -> int:
    across_hosts = arguments.prometheus is not None
    for name in FOR_ONE_HOST if across_hosts else FOR_PROMETHEUS:
        if getattr(arguments, name) is not None:
            cure = "is for one host, and not for" if across_hosts else "needs"
            raise UsageError(f"--{name.replace('_', '-')} {cure} --prometheus")
    return _on_every_host(arguments) if across_hosts else _on_this_host(arguments)


def _on_every_host(arguments: argparse.Namespace) -> int:
    server = PrometheusClient(arguments.prometheus, arguments.token_file, arguments.ca_file)
    scope = Scope(arguments.scheduler, arguments.cluster, arguments.lookback or LOOKBACK)
    stale_after = arguments.stale_after or STALE_AFTER
    job = gather(PrometheusRecords(server, scope), arguments.jobid, stale_after)
    write_multi_host_job(job, arguments.format)
    return 0


def _on_this_host(arguments: argparse.Namespace) -> int:
    sources = node_sources(arguments)
    job = chosen_run(sources, arguments)
    if arguments.format == "json":
        output.write_json(job.model_dump(mode="json"))
    elif arguments.format == "csv":
        write_jobs([job], "csv", job.final)
    else:
        rows = []
        with suppress(CputallyError):  # without a profile, only the sparkline is missing
            rows = sources.profile(job)
        print(job_summary.render(job, rows))
    return 0
