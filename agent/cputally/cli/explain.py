"""Tell what happened to a job, and what to ask for next time, from its scheduler's saved output.

It also tells why a job waits, or was refused. It needs no agent and no root. It reads `sacct`,
`squeue`, `scontrol show job`, `seff`, `qstat -f`, PBS's logs, tracejob, and the lines that a job
finds in its output. A fragment pasted from mail will do, and several files are put together.
With the cluster's limits, nodes or reservations beside a waiting job, it gives exact figures.

The exit status is 1 if some lines could not be read, and 2 if none could."""

import argparse
import itertools
import sys
from contextlib import closing
from pathlib import Path

from cputally.cli import options
from cputally.config.files import IsMomConfig
from cputally.config.load import Loaded, load
from cputally.formats.saved.reader import SavedText
from cputally.output.explained import explain_all
from cputally.output.job import write_explained
from cputally.output.render import note
from cputally.util.errors import CputallyError
from cputally.util.text import decode

EXAMPLES = """  qstat -x -f 4711 | cputally explain
  sacct -P -j 4711 -o ALL | cputally explain
  squeue --me | cputally explain
  { scontrol show job 4711; scontrol show assoc_mgr; } | cputally explain
  echo 'ncpus 17.4 exceeded limit 16 (burst)' | cputally explain
  cputally explain /var/spool/pbs/server_priv/accounting/202611* --job 4711
  cputally explain qstat.txt job.e4711 --mom-config /var/spool/pbs/mom_priv/config"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="default: -, standard input")
    parser.add_argument("--job", type=decode, metavar="ID", help="only this job, or this array")
    options.add_config(parser)
    parser.add_argument("--mom-config", type=Path, metavar="F", help="PBS's mom_priv/config")
    options.add_format(parser)


def execute(arguments: argparse.Namespace) -> int:
    loaded = _load(arguments.config, arguments.mom_config)
    for warning in loaded.warnings:
        note(warning)
    files = arguments.files or ["-"]
    if "-" in files and sys.stdin.isatty():
        note("paste the text, then press Ctrl-D on a line of its own")
    with closing(SavedText(note, arguments.job)) as text:
        text.read(files)
        text.say_how_many_more()
        explained = explain_all(text, loaded.config)
        if not (first := next(explained, None)):
            wanted = f"job {arguments.job}" if arguments.job else "how any job ran or ended"
            raise CputallyError(f"this text does not tell of {wanted}")
        write_explained(itertools.chain([first], explained), arguments.format)
        return int(bool(text.problems))


def _load(config: Path | None, mom_config: Path | None) -> Loaded:
    flags = {("enforce", "mom_config"): (mom_config, "--mom-config")} if mom_config else {}
    try:
        return load(config, dict(flags.items()), as_any_user=not mom_config)
    except IsMomConfig:
        if mom_config or not config:
            raise
        return _load(None, config)
