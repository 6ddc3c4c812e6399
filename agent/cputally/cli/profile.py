"""Give a job's CPU and memory over time, at the resolution of ledger.profile_interval."""

import argparse
from pathlib import Path

from cputally.cli import cluster_sources, options
from cputally.cli.sources import load_config, node_sources
from cputally.config.schema import Config
from cputally.model.profile import Trace
from cputally.model.run import Run
from cputally.output import render
from cputally.output.profile import parts_table, profile_table
from cputally.policy.job_policy import cpu_limits_of_record
from cputally.sources.cluster import ClusterRecords
from cputally.util.errors import CputallyError, UsageError, missing_extra

EXAMPLES = """  cputally profile 4711 > 4711.csv
  cputally profile 4711 --plot 4711.png
  cputally profile 4711 --by task --format table"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run_choice(parser)
    parser.add_argument("--by", choices=("step", "task"), help="give the CPU use of each")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it, as .png or .svg")
    options.add_format(parser, default="csv")
    options.add_sources(parser)
    options.add_cluster(parser, or_local=True)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"--plot: {arguments.plot} must end in .png or .svg")
    config = load_config(arguments)
    job, trace = _read(arguments, config)
    if not (trace and (rows := trace.rows(job))):
        raise CputallyError(
            f"job {job.jobid} has no profile: it has only just begun, ledger.profile_interval "
            "is 0, or the profile was dropped for ledger.max_size or cluster.keep_profiles"
        )
    by_task = arguments.by == "task"
    parts = trace.part_rows(job, by_task) if arguments.by else []
    if arguments.by and not parts:
        raise CputallyError(
            f"job {job.jobid} has no profile by {arguments.by}: the agent saw no cgroup of a "
            f"{arguments.by} in it. Slurm makes them, and PBS does not"
        )
    if not arguments.plot:
        render.write(
            parts_table(parts, by_task) if parts else profile_table(rows), arguments.format
        )
        return 0
    try:
        from cputally.output.plot import plot, plot_parts
    except ModuleNotFoundError as error:
        raise missing_extra("--plot", "matplotlib", "plot") from error
    try:
        if parts:
            plot_parts(job, parts, arguments.plot)
        else:
            plot(job, rows, cpu_limits_of_record(job, config), arguments.plot)
    except OSError as error:
        raise CputallyError(f"cannot write {arguments.plot}: {error.strerror}") from error
    return 0


def _read(arguments: argparse.Namespace, config: Config) -> tuple[Run, Trace | None]:
    if cluster_sources.wants_cluster(arguments, config):
        with cluster_sources.open_service(arguments, config) as service:
            records = ClusterRecords(service)
            found, _ = cluster_sources.find_job(arguments, records)
            if not (runs := found.one_run(arguments.run, arguments.host).runs):
                raise CputallyError(f"job {found.asked} has no profile, as no node recorded it")
            return runs[0], records.trace(runs[0].key)
    cluster_sources.refuse_cluster_flags(arguments)
    if arguments.cluster is not None:
        raise UsageError("--cluster needs --server or --database")
    sources = node_sources(arguments, config)
    (run,) = sources.find(arguments.jobid, arguments.scheduler).one_run(arguments.run).runs
    return run, sources.records.trace(run.key)
