"""Options that several commands share. `register` uses these, so nothing here needs pydantic."""

import argparse
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from cputally.config.files import DEFAULT_FILE, Key
from cputally.util.text import decode
from cputally.util.units import parse_duration, parse_ncpus, parse_size

Value = TypeVar("Value")


def checked(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """argparse shows the message of an ArgumentTypeError only."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


def _parse_moment(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        if text[-1:] in ("s", "m", "h", "d"):
            return time.time() - parse_duration(text)
        if text.removeprefix("@").replace(".", "", 1).isdecimal():
            return float(text.removeprefix("@"))
    raise ValueError(f"{text!r} is not a time; write 2026-03-01, 2026-03-01T08:00, or an age: 7d")


duration, size, ncpus, moment = (
    checked(parse_duration),
    checked(parse_size),
    checked(parse_ncpus),
    checked(_parse_moment),
)


def add_action(
    actions: "argparse._SubParsersAction[argparse.ArgumentParser]",
    name: str,
    summary: str,
    examples: str,
) -> argparse.ArgumentParser:
    """A command's own subcommand, whose help has those of the examples that use it."""
    own = [line for line in examples.split("\n") if line.split()[2:3] == [name]]
    return actions.add_parser(
        name,
        help=summary,
        description=summary,
        epilog="\n".join(["examples:", *own]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="F", help=f"the config file (default: {DEFAULT_FILE})"
    )


def add_format(parser: argparse.ArgumentParser, *extra: str, default: str = "table") -> None:
    choices = ("table", "json", "csv", *extra)
    parser.add_argument("--format", choices=choices, default=default, help=f"default: {default}")


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--agent", metavar="URL", help="ask this agent (default: the local one)")
    parser.add_argument("--state-dir", metavar="DIR", help="the agent's state, with its ledger")
    add_config(parser)
    add_agent_access(parser)


def add_agent_access(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for an --agent with TLS or a password")
    for flag, metavar, text in (
        ("--agent-ca", "F", "the CA of its certificate (default: the system's)"),
        ("--agent-cert", "F", "a client certificate"),
        ("--agent-key", "F", "the key of that certificate, if it is not in the same file"),
        ("--agent-user", "U", "the name for basic auth"),
        ("--agent-password-file", "F", "holds the password for basic auth"),
    ):
        group.add_argument(flag, type=Path if metavar == "F" else str, metavar=metavar, help=text)


def add_request(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ncpus", type=ncpus, metavar="N", help="the job's CPUs on this host")
    parser.add_argument("--mem", type=size, metavar="SIZE", help="its memory, as in 4gb")
    parser.add_argument("--walltime", type=duration, metavar="T", help="as in 2h or 02:00:00")
    parser.add_argument("--cput", type=duration, metavar="T", help="its limit on CPU time")


def add_run_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobid", type=decode, metavar="ID")
    parser.add_argument("--scheduler", type=decode, metavar="S", help="if two have the same id")
    parser.add_argument("--run", type=int, metavar="N", help="default: the latest")


def add_record_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--user", type=decode, metavar="U", help="only this user's jobs")
    parser.add_argument("--account", type=decode, metavar="A", help="only this account's jobs")
    parser.add_argument("--scheduler", type=decode, metavar="S", help="only this scheduler's jobs")
    parser.add_argument(
        "--since", type=moment, metavar="WHEN", help="ended at or after a date, or an age like 7d"
    )
    parser.add_argument("--until", type=moment, metavar="WHEN", help="ended before")


FLAG_KEYS: dict[str, Key] = {
    "listen": ("exporter", "listen"),
    "cgroup_root": ("cgroup_root",),
    "state_dir": ("state_dir",),
    "interval": ("sampling", "interval"),
}


def config_flags(arguments: argparse.Namespace) -> dict[Key, tuple[object, str]]:
    """The flags that win over the config's keys."""
    return {
        key: (value, f"--{name.replace('_', '-')}")
        for name, key in FLAG_KEYS.items()
        if (value := getattr(arguments, name, None)) is not None
    }
