"""The `cputally` command. Only the chosen command's module is imported."""

import argparse
import importlib.util
import os
import signal
import sys
from collections.abc import Container, Sequence

from cputally import __version__
from cputally.util.errors import CputallyError
from cputally.util.garbage import without_garbage_collection
from cputally.util.text import printable

GROUPS = {
    "for researchers": {
        "job": "tell what happened to a job, and what to ask for next time",
        "explain": "tell the same from saved qstat, sacct or log text",
        "advise": "learn from past jobs what each kind should ask for",
        "jobs": "list running or finished jobs",
        "profile": "give a job's CPU and memory over time",
        "top": "watch the jobs live, with a map of the CPUs",
        "node": "show the node's vnodes, or why a request will not start",
        "run": "run a command as a job of its own, and report what it used",
        "link": "print a link that signs your browser in to the cluster's pages",
        "completion": "print the completion script for bash or zsh",
    },
    "for those who manage an account": {
        "usage": "add up the cluster's use, by account, user, queue and more",
        "balance": "show what is left of each account's grants",
        "bill": "give each account's statement for a month, or close that month",
    },
    "for the cluster's admins": {
        "collect": "run the cluster service, which gathers the scheduler's and nodes' records",
        "import": "add sacct's output or PBS's accounting logs to the cluster's records",
        "credit": "refund a job, or credit an account, on an open month's bill",
        "grant": "give an account or a department an amount to spend",
        "capacity": "show how full the machine was, and how long jobs waited",
        "digest": "mail those who waste, and the accounts' managers, once a week",
        "reconcile": "compare the cluster's records with the scheduler's and the kernels'",
        "database": "back up, copy or rebuild the cluster's database, or forget a user",
    },
    "for a node's admins": {
        "serve": "run the agent",
        "doctor": "check this node, and say why a job is missing",
        "config": "check the config, and show where each value came from",
        "policy": "explain the enforcement policy, or try it on past jobs",
        "unthrottle": "lift the caps that a crashed agent left behind",
    },
    "for the scheduler's scripts": {
        "register": "give a job's ncpus and limits, from a prolog or a hook",
        "finish": "record how a job ended, from an epilog or a hook",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}

EXAMPLES = """examples:
  cputally serve                      sample every job, and serve /metrics
  cputally run --ncpus 2 -- make -j2  account for one command
  cputally job 4711                   why was it killed, and what should it ask for?
  qstat -xf 4711 | cputally explain   the same, with no agent

Each command has its own --help."""


class _GroupedHelp(argparse.RawDescriptionHelpFormatter):
    """Lists the commands by who uses them, which argparse cannot do."""

    def _format_action(self, action: argparse.Action) -> str:
        if not isinstance(action, argparse._SubParsersAction):
            return super()._format_action(action)
        return "\n".join(
            f"  {who}:\n" + "".join(f"    {name:<12}{text}\n" for name, text in group.items())
            for who, group in GROUPS.items()
        )


def build_parser(wanted: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="cputally",
        description="CPU accounting for batch jobs, from cgroup v2.",
        epilog=EXAMPLES,
        formatter_class=_GroupedHelp,
    )
    parser.add_argument("--version", action="version", version=f"cputally {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(name, help=summary, formatter_class=style, allow_abbrev=False)
        if name in wanted:
            _configure(command, name)
    return parser


def _configure(command: argparse.ArgumentParser, name: str) -> None:
    """Give a command its help and its flags, from its own module or else from its report's."""
    if importlib.util.find_spec(f"cputally.cli.{name}"):
        described = module = importlib.import_module(f"cputally.cli.{name}")
    else:
        described = importlib.import_module(f"cputally.cluster.reports.{name}")
        module = importlib.import_module("cputally.cli.table_report")
        command.set_defaults(command=name)
    command.description, command.epilog = described.__doc__, f"examples:\n{described.EXAMPLES}"
    command.set_defaults(execute=module.execute)
    module.configure(command)


def _replace_closed_streams() -> None:
    """A prolog may run with none. The next file opened must not take a stream's place."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    _replace_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with without_garbage_collection():
        parser = build_parser(argv[:1])
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.execute(arguments)
        sys.stdout.flush()
        return status
    except CputallyError as error:
        for line in str(error).split("\n"):
            print(f"cputally: {printable(line)}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
