"""Run a command in a cgroup of its own, and print its resources_used on stderr, as PBS would.

It needs no scheduler and no agent. --mem, --cput and --walltime always hold, and the CPU rules
follow the config. When the command ends, whatever it left running is killed.

The exit status is the command's, or 128 + the signal that ended it. It is 125 if no cgroup is to
be had, 126 if the command cannot be run, and 127 if it is not found."""

import argparse
import logging
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from cputally.cli import options
from cputally.config.load import load
from cputally.daemon.standalone.supervisor import Supervisor, for_one_job
from cputally.daemon.standalone.user_scope import find_parent
from cputally.model.registration import MAX_LENGTH, Registration
from cputally.output.pbs import qstat_lines
from cputally.output.profile import profile_table
from cputally.output.render import write_csv
from cputally.util.errors import UsageError
from cputally.util.text import decode

log = logging.getLogger(__name__)

EXAMPLES = """  cputally run -- make -j8
  cputally run --ncpus 4 --mem 8gb --walltime 1h --report used.json -- ./simulate
  cputally run --interval 10ms --profile profile.csv -- ./simulate"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    options.add_request(parser)
    options.add_config(parser)
    parser.add_argument("--cgroup-root", metavar="DIR", help="where root makes the cgroup")
    parser.add_argument("--interval", metavar="T", help="between samples, 10ms to 10s (100ms)")
    parser.add_argument("--report", type=Path, metavar="FILE.json", help="write the job as JSON")
    parser.add_argument("--profile", type=Path, metavar="FILE.csv", help="write every sample")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UsageError("give a command to run, as in: cputally run -- make -j8")
    logging.basicConfig(level=logging.WARNING, format="=>> cputally: %(message)s")
    loaded = load(arguments.config, options.config_flags(arguments))
    config = for_one_job(loaded.config, profiled=arguments.profile is not None)
    parent = find_parent(config)
    for warning in loaded.warnings:
        log.warning("%s", warning)
    request = Registration(
        jobid="",
        scheduler="run",
        name=decode(os.path.basename(command[0]))[:MAX_LENGTH],
        enforce_time=True,
        ncpus=arguments.ncpus or None,
        mem=arguments.mem or None,
        cput=arguments.cput or None,
        walltime=arguments.walltime or None,
    )
    with ExitStack() as files:
        # Opened first, so that a bad path is known before the job and not after it.
        report, profile = (_open(files, path) for path in (arguments.report, arguments.profile))
        job, trace = Supervisor(config, request).run(parent, command)
        if job.oom_kills:
            log.warning("out of memory: the kernel killed %d of its processes", job.oom_kills)
        with suppress(OSError):
            print(qstat_lines(job), file=sys.stderr)
        try:
            if report:
                print(job.model_dump_json(indent=2, ensure_ascii=True), file=_emptied(report))
            if profile:
                write_csv(profile_table(trace.rows(job)), _emptied(profile))
            files.close()
        except OSError as error:
            log.warning("cannot write the report or the profile: %s", error.strerror)
            return job.exit_status or 125
    return job.exit_status or 0


def _open(files: ExitStack, path: Path | None) -> TextIO | None:
    """To append, so that a run which never starts leaves an earlier file as it was."""
    try:
        return files.enter_context(path.open("a")) if path else None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def _emptied(file: TextIO) -> TextIO:
    if os.path.isfile(file.name) and not os.path.abspath(file.name).startswith(
        ("/dev/std", "/dev/fd/")
    ):
        file.truncate(0)
    return file
