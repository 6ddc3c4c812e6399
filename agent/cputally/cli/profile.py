"""Give a job's CPU and memory over time, at the resolution of ledger.profile_interval."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cputally.cli import options
from cputally.cli.sources import chosen_run, node_sources
from cputally.model.job import Job, Rule
from cputally.model.profile import Row
from cputally.policy.job_policy import cpu_limits_of_record
from cputally.report.profile import write_profile
from cputally.util.errors import CputallyError, UsageError, missing_extra

EXAMPLES = """  cputally profile 4711 > 4711.csv
  cputally profile 4711 --plot 4711.png"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run_choice(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it, as .png or .svg")
    options.add_format(parser, default="csv")
    options.add_sources(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"--plot: {arguments.plot} must end in .png or .svg")
    sources = node_sources(arguments)
    job = chosen_run(sources, arguments)
    if not (rows := sources.profile(job)):
        raise CputallyError(
            f"job {job.jobid} has no profile: it has only just begun, ledger.profile_interval "
            "is 0, or the profile was dropped to keep within ledger.max_size"
        )
    if arguments.plot:
        _plot(job, rows, cpu_limits_of_record(job, sources.config), arguments.plot)
    else:
        write_profile(rows, arguments.format)
    return 0


def _plot(job: Job, rows: Sequence[Row], limits: dict[Rule, float], path: Path) -> None:
    try:
        from cputally.report.plot import plot
    except ModuleNotFoundError as error:
        raise missing_extra("--plot", "matplotlib", "plot") from error
    try:
        plot(job, rows, limits, path)
    except OSError as error:
        raise CputallyError(f"cannot write {path}: {error.strerror}") from error
