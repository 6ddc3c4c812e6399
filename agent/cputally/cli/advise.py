"""Learn from past jobs what each kind should ask for, and what that would save.

Jobs are of one kind if they have the same user, and the same name but for counters and sample
ids; or if they are one array, Nextflow process or Snakemake rule. With files it reads saved
scheduler output, as `explain` does, and needs no agent. Otherwise it reads what `jobs` does.

The exit status is 1 if some lines could not be read."""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase

from cputally.cli import options
from cputally.cli.cluster_sources import cluster_records, open_service, wants_cluster
from cputally.cli.sources import load_config, node_sources, record_filter
from cputally.config.schema import Advice, Config
from cputally.formats.saved.reader import SavedText
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.model.join import one_job
from cputally.model.records import RecordFilter
from cputally.output import render
from cputally.output.advice import backtest_table, write_advice
from cputally.policy.advice.backtest import Backtest
from cputally.policy.advice.by_kind import Kinds
from cputally.policy.advice.kinds import kind_of
from cputally.util.errors import CputallyError, UsageError
from cputally.util.text import decode
from cputally.util.units import count

FIELDS = "JobID,User,JobName,State,ExitCode,Submit,End,Elapsed,Timelimit,TotalCPU,AllocTRES,MaxRSS"
EXAMPLES = """  sacct -P -S now-30days -o ALL | cputally advise -
  cputally advise /var/spool/pbs/server_priv/accounting/202611* --user alice
  cputally advise --name align --since 30d
  sacct -aP -S now-90days -o ALL | cputally advise - --backtest"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="saved sacct or PBS text; - is standard input")
    add("--name", type=decode, metavar="NAME", help="only this kind, or that of this job's name")
    add("--backtest", action="store_true", help="count what following the advice would have done")
    options.add_record_filter(parser)
    options.add_format(parser)
    options.add_sources(parser)
    options.add_cluster(parser, or_local=True)


def execute(arguments: argparse.Namespace) -> int:
    config, wanted = load_config(arguments), record_filter(arguments)
    with ExitStack() as stack:
        text = stack.enter_context(closing(SavedText(render.note))) if arguments.files else None
        jobs = _saved(text, arguments, wanted) if text else _kept(arguments, config, wanted, stack)
        if arguments.name is not None:
            jobs = _named(jobs, arguments.name)
        (_backtest if arguments.backtest else _advise)(jobs, config.advice, arguments.format)
        return int(bool(text and text.problems))


def _saved(text: SavedText, arguments: argparse.Namespace, wanted: RecordFilter) -> Iterable[Job]:
    for name in "agent", "state_dir", "server", "database", "local":
        if getattr(arguments, name):
            raise UsageError(f"give either files or --{name.replace('_', '-')}")
    text.read(arguments.files)
    text.say_how_many_more()
    if not wanted.model_dump(exclude_none=True):
        return text.jobs()
    return (job for job in text.jobs() if wanted.matches(job.latest))


def _kept(
    arguments: argparse.Namespace, config: Config, wanted: RecordFilter, stack: ExitStack
) -> Iterable[Job]:
    if wants_cluster(arguments, config):
        service = stack.enter_context(open_service(arguments, config))
        return cluster_records(arguments, service).finished_jobs(wanted)
    try:
        records = node_sources(arguments, config).records
    except CputallyError as error:
        command = EXAMPLES.split("\n")[0].strip()
        raise CputallyError(f"{error}\nWith no agent, use the scheduler's: {command}") from error
    return (one_job([run]) for run in records.finished(wanted))


def _named(jobs: Iterable[Job], name: str) -> Iterator[Job]:
    like = kind_of(Attempt(name=name))
    for job in jobs:
        if (kind := kind_of(job.latest)) and (
            kind.name == (like and like.name)
            or name in (kind.name, kind.name.strip("*_-. "))
            or (kind.workflow and kind.name.endswith(f"_{name.replace(':', '_')}"))
            or fnmatchcase(kind.name, name)
        ):
            yield job


def _advise(jobs: Iterable[Job], limits: Advice, form: str) -> None:
    kinds = Kinds(jobs, limits)
    if kinds.unnamed:
        render.note(
            f"left out {count(kinds.unnamed, 'job')} with no name that tells of the work. Name "
            "your jobs, and give sacct's JobName; for Snakemake, also its Comment"
        )
    if not (advice := kinds.advice()) and form == "table":
        raise CputallyError("there is no such finished job to learn from")
    write_advice(advice, form)


def _backtest(jobs: Iterable[Job], limits: Advice, form: str) -> None:
    result = Backtest(jobs, limits)
    if result.undated:
        render.note(f"left out {count(result.undated, 'job')} with no dates")
    if not result.jobs:
        raise CputallyError(f"there is no finished job with dates. From sacct, ask for {FIELDS}")
    render.write(backtest_table(result), form)
