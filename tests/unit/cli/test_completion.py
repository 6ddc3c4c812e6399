"""Completion in real shells, and the help of every command."""

import argparse
import shlex

import pytest

from cputally import __version__
from cputally.cli.main import build_parser
from tests.support.agent import cputally
from tests.support.prometheus import need
from tests.support.terminal import Terminal

SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], "source .completion/_cputally"),
    "zsh": (["zsh", "-f"], "fpath+=($PWD/.completion); autoload compinit; compinit -u -D"),
}
COMPLETIONS = {
    "cputally regi": "cputally register",
    "cputally policy ex": "cputally policy explain",
    "cputally jobs --fini": "cputally jobs --finished",
    "cputally jobs --format p": "cputally jobs --format pbs",
    "cputally serve --config si": "cputally serve --config site.toml",
    "cputally serve --state-dir s": "cputally serve --state-dir spool/",
    "cputally policy replay si": "cputally policy replay site.toml",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_choices_and_paths(shell, tmp_path):
    need(shell)
    (tmp_path / "site.toml").touch()
    (tmp_path / "spool").mkdir()
    (tmp_path / ".completion").mkdir()
    (tmp_path / ".completion/_cputally").write_text(cputally("completion", shell).stdout)
    command, install = SHELLS[shell]
    with Terminal(command, cwd=tmp_path, env={"HOME": str(tmp_path)}) as terminal:
        terminal.type(f"{install}; echo ready$((6 * 7))\n")
        terminal.shows("ready42")
        for typed, completed in COMPLETIONS.items():
            terminal.type(f"{typed}\t")
            terminal.shows(completed)
            terminal.press("C-u")


def test_an_unknown_shell_is_bad_usage():
    assert "bash" in cputally("completion", "csh", status=2).stderr


def parsers(parser):
    yield parser
    for argument in parser._actions:
        if isinstance(argument, argparse._SubParsersAction):
            for command in argument.choices.values():
                yield from parsers(command)


@pytest.mark.parametrize("parser", list(parsers(build_parser())), ids=lambda parser: parser.prog)
def test_every_help_has_examples_that_parse(parser):
    assert f"{parser.prog} " in parser.format_help().partition("\nexamples:\n")[2]
    for line in parser.epilog.replace("\\\n", " ").split("\n"):
        if line.startswith("  cputally "):
            example = line.strip() if " " in parser.prog else line.strip().partition("  ")[0]
            words = shlex.split(example.partition(" > ")[0].partition(" | ")[0], comments=True)
            assert build_parser(words[1:2]).parse_args(words[1:]).execute


def test_version():
    assert cputally("--version").stdout == f"cputally {__version__}\n"


@pytest.mark.parametrize("arguments", ["--help", "policy explain --ncpus 4", "jobs --bad-flag"])
def test_a_pipe_gets_no_colour(arguments):
    done = cputally(*arguments.split(), status=None, env={"TERM": "xterm-256color"})
    assert done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr
