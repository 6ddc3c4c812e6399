"""Give a job's ncpus and limits on this host. Only these are trusted to decide enforcement.

It binds to the job's live cgroup, or else to the next to appear within 10 minutes, and works
while the agent is down. Registering again replaces it whole. A limit of 0 is no limit."""

import argparse
from dataclasses import fields

from cputally.cli import options, run_dir
from cputally.model.registration import MAX_EXEC_VNODE, MAX_LENGTH, Registration
from cputally.util.errors import CputallyError, UsageError
from cputally.util.text import decode

EXAMPLES = """  cputally register 4711 --scheduler slurm --ncpus 16 --mem 64gb --account physics
  cputally register 123.server --scheduler pbs --ncpus 4 --suspended"""


def _text(raw: str) -> str:
    return decode(raw)[:MAX_LENGTH]


def _gpus(raw: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in decode(raw).split(",") if name.strip()))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobid", type=options.jobid, metavar="ID")
    parser.add_argument("--scheduler", type=_text, metavar="S", help="default: any")
    options.add_request(parser)
    parser.add_argument(
        "--enforce-time",
        action="store_true",
        help="enforce walltime and cput; only if the scheduler never extends them",
    )
    parser.add_argument(
        "--suspended", action="store_true", help="stop its walltime, until it is registered without"
    )
    for name in ("user", "group", "account", "queue", "name", "array-id"):
        parser.add_argument(f"--{name}", type=_text, metavar="TEXT", help=f"the job's {name}")
    parser.add_argument("--gpus", type=_gpus, default=(), metavar="LIST", help="as in 0,1")
    parser.add_argument(
        "--exec-vnode",
        type=lambda raw: decode(raw)[:MAX_EXEC_VNODE],
        metavar="TEXT",
        help="this host's part of PBS's exec_vnode",
    )
    parser.add_argument(
        "--select",
        type=lambda raw: select if len(select := decode(raw)) <= MAX_EXEC_VNODE else None,
        metavar="TEXT",
        help="PBS's select for the whole job, which advice rewrites",
    )
    parser.add_argument("--hosts", type=int, metavar="N", help="how many hosts the whole job has")
    parser.add_argument(
        "--threads",
        type=int,
        metavar="N",
        help="the hardware threads that it was given, if more than ncpus and not in a v2 cpuset",
    )
    run_dir.add_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Registration)}
    registration = Registration(**{name: value for name, value in given.items() if value})
    try:
        registration.check()
    except ValueError as error:
        raise UsageError(f"cannot register job {registration.jobid}: {error}") from error
    registry = run_dir.registry(arguments)
    try:
        registry.write(registration)
    except OSError as error:
        raise CputallyError(
            f"cannot register in {registry.run_dir}: {error.strerror}. "
            "Only root and the agent's user may register"
        ) from error
    return 0
