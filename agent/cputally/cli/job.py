"""Tell what one job asked for and used on this host, and why it was throttled or killed."""

import argparse
from contextlib import suppress

from cputally.cli import options
from cputally.cli.sources import Sources
from cputally.errors import CputallyError
from cputally.report import output, story
from cputally.report.jobs import write_jobs

EXAMPLES = """  cputally job 4711
  cputally job 4711 --run 1 --format json"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run_choice(parser)
    options.add_format(parser)
    options.add_sources(parser)


def execute(arguments: argparse.Namespace) -> int:
    sources = Sources(arguments)
    job = sources.find_run(arguments)
    if arguments.format == "json":
        output.write_json(job.model_dump(mode="json"))
    elif arguments.format == "csv":
        write_jobs([job], "csv", job.final)
    else:
        rows = []
        with suppress(CputallyError):  # the report stands without its sparkline
            rows = sources.profile(job)
        print(story.tell(job, rows))
    return 0
