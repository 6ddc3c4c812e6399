"""Tell what happened to a job and why, what to ask for next time, and what it used.

An array's id gives a line for each task. From the cluster service, with --prometheus, or with
several --agent, it covers every host of the job. If there is no record of the job, as while it
waits, the scheduler's own commands are asked."""

import argparse
import io
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from cputally.cli import cluster_sources, options
from cputally.cli.sources import load_config, node_sources
from cputally.config.schema import Advice, Config
from cputally.http.credentials import PARTS, Credentials
from cputally.model.job import Job
from cputally.model.profile import Row
from cputally.model.run import Run
from cputally.output.answer import render
from cputally.output.job import NOT_MEASURED, write_array, write_job
from cputally.output.render import note
from cputally.policy.advice.use import Use
from cputally.sources import freshness
from cputally.sources.cluster import ClusterRecords
from cputally.sources.lookup import Found, find, jobs_of
from cputally.sources.prometheus import PrometheusRecords, Scope
from cputally.sources.promql import PrometheusClient
from cputally.util.errors import CputallyError, NotFound, UsageError
from cputally.util.units import count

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
NOT_FOR_THE_SCHEDULER = ("run", "cluster", "host", "before")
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
    from_records = _from_cluster
    if not cluster_sources.wants_cluster(arguments, config):
        cluster_sources.refuse_cluster_flags(arguments)
        if arguments.cluster is not None and not across_hosts:
            raise UsageError("--cluster needs --prometheus, --server or --database")
        from_records = _from_prometheus if across_hosts else _from_nodes
    try:
        from_records(arguments, config)
    except UsageError:
        raise
    except CputallyError as error:
        if not _from_scheduler(arguments, config):
            raise
        if not isinstance(error, NotFound):
            note(f"this answer is the scheduler's, since {error}")
    return 0


def _from_scheduler(arguments: argparse.Namespace, config: Config) -> bool:
    """Print what the scheduler's own commands say of the job. Tell whether they knew it."""
    if any(getattr(arguments, name) is not None for name in NOT_FOR_THE_SCHEDULER):
        return False
    # A job that has a record is spared the time that these take to import.
    from cputally.formats.saved.reader import SavedText
    from cputally.output.explained import explain_all
    from cputally.sources.scheduler import SchedulerCommands

    commands = SchedulerCommands(arguments.jobid, arguments.scheduler)
    with closing(SavedText(note, in_memory=True)) as text:
        for output in commands.ask():
            with suppress(UsageError):  # as in "No reservations in the system"
                text.read_text("the scheduler's output", io.StringIO(output))
        text.site.now = time.time()
        explained = [pair for pair in explain_all(text, config) if pair[0].latest.jobid]
    for problem in commands.problems:
        note(problem)
    if len(explained) > 1:
        tasks = [job for job, _ in explained]
        write_array(arguments.jobid, tasks, arguments.format, "in the scheduler")
        waiting = {given.wait: given for _, given in explained if given.wait}
        for given in waiting.values() if arguments.format == "table" else ():
            print(f"\n{render(given)}")
    elif explained:
        ((job, given),) = explained
        if not given.wait:
            given.add_detail("no_record", NOT_MEASURED)
        write_job(job, config.advice, arguments.format, given=given)
    return bool(explained)


def _from_cluster(arguments: argparse.Namespace, config: Config) -> None:
    with cluster_sources.open_service(arguments, config) as service:
        records = ClusterRecords(service)
        found, limits = cluster_sources.find_job(arguments, records)
        # Why a job waits changes by the minute, and only the scheduler knows it now.
        is_waiting = found.jobs and not found.tasks and found.jobs[-1].latest.state == "queued"
        if is_waiting and _from_scheduler(arguments, config):
            return
        _write(arguments, found, limits, "in the cluster", records.profile, records.like_jobs)


def _from_prometheus(arguments: argparse.Namespace, config: Config) -> None:
    credentials = Credentials.from_flags(arguments, "prometheus")
    credentials = replace(credentials, ca=credentials.ca or arguments.ca_file)
    server = PrometheusClient(arguments.prometheus, arguments.token_file, credentials)
    scope = Scope(arguments.scheduler, arguments.cluster, arguments.lookback or LOOKBACK)
    records = PrometheusRecords(server, scope)

    def jobs_named(jobid: str) -> list[Job]:
        if runs := records.runs_of(jobid):
            freshness.check_one_cluster(runs, jobid)
        return jobs_of(runs)

    if not (found := find(jobs_named, arguments.jobid, arguments.scheduler, note)):
        raise freshness.no_such_job(records, arguments.jobid)
    if found.jobs:
        freshness.add_doubts(records, found.jobs, arguments.stale_after or STALE_AFTER)
    _write(arguments, found, config.advice, "in Prometheus")


def _from_nodes(arguments: argparse.Namespace, config: Config) -> None:
    sources = node_sources(arguments, config)
    found = sources.find(arguments.jobid, arguments.scheduler)
    if not sources.has_several_agents:
        _write(arguments, found, config.advice, "here", sources.profile, sources.like_jobs)
    elif arguments.run is None:
        _write(arguments, found, config.advice, "on these hosts")
    else:
        raise UsageError("each host numbers its own runs, so --run needs a single --agent")


def _write(
    arguments: argparse.Namespace,
    found: Found,
    limits: Advice,
    where: str,
    profile_of: Callable[[Run], list[Row]] | None = None,
    like_jobs: Callable[[Job], list[Use]] = lambda job: [],
) -> None:
    """Print what was found. A source without profiles gives each host's share in their place."""
    form, number = arguments.format, arguments.run
    # An array's id is also the raw id of its last task, and programs are given that task.
    if found.tasks and number is None and (form == "table" or not found.jobs):
        write_array(found.asked, found.tasks, form, where)
        return
    job = found.one_job() if number is None else found.one_run(number, arguments.host)
    if number is None and (earlier := len(found.jobs) - 1) > 0:
        note(f"this is the latest; {count(earlier, 'earlier job')} had the same id")
    profile: list[Row] = []
    if profile_of and form == "table" and len(job.latest.runs) == 1:
        with suppress(CputallyError):  # without a profile, only the sparkline is missing
            profile = profile_of(job.latest.runs[0])
    write_job(job, limits, form, found.tasks, profile, not profile_of, like_jobs(job))
