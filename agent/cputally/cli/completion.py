"""Print the script that makes a shell complete cputally's commands, flags and paths."""

import argparse
from collections.abc import Iterator

import shtab

from cputally.cli.main import build_parser

EXAMPLES = """  source <(cputally completion bash)
  cputally completion bash > /usr/share/bash-completion/completions/cputally
  cputally completion zsh > /usr/share/zsh/site-functions/_cputally"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"))


def execute(arguments: argparse.Namespace) -> int:
    parser = build_parser()
    for argument in _arguments_of(parser):
        if paths := _paths_taken_by(argument):
            argument.complete = paths  # type: ignore[attr-defined]
    print(shtab.complete(parser, arguments.shell))
    return 0


def _arguments_of(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for argument in parser._actions:
        yield argument
        if isinstance(argument, argparse._SubParsersAction):
            for command in argument.choices.values():
                yield from _arguments_of(command)


def _paths_taken_by(argument: argparse.Action) -> object:
    """Told by the metavar, so that no other command has to import shtab."""
    name = str(argument.metavar)
    if name == "DIR":
        return shtab.DIRECTORY
    return shtab.FILE if name in ("F", "FILE") or "." in name.strip(".") else None
