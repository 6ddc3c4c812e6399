"""Options that several commands share. `register` uses these, so nothing here needs pydantic."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cputally.config.files import DEFAULT_FILE, Key
from cputally.model.registration import MAX_LENGTH
from cputally.util.dates import parse_moment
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


def _parse_jobid(raw: str) -> str:
    if not 0 < len(jobid := decode(raw)) <= MAX_LENGTH:
        raise ValueError(f"a job id has 1 to {MAX_LENGTH} characters")
    return jobid


def _check_moment(text: str) -> str:
    """It stays text, since the cluster service reads it in the site's time zone."""
    parse_moment(text, time.time()).timestamp()
    return text


jobid, duration, size, ncpus, moment = (
    checked(_parse_jobid),
    checked(parse_duration),
    checked(parse_size),
    checked(parse_ncpus),
    checked(_check_moment),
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
    parser.add_argument(
        "--agent",
        action="append",
        metavar="URL",
        help="ask this agent (default: the local one); reports take several",
    )
    parser.add_argument("--state-dir", metavar="DIR", help="the agent's state, with its ledger")
    add_config(parser)
    add_credentials(parser)


def add_cluster(
    parser: argparse.ArgumentParser, or_local: bool = False, or_database: bool = True
) -> None:
    group = parser.add_argument_group("the whole cluster")
    add = group.add_mutually_exclusive_group().add_argument
    add("--server", metavar="URL", help="ask this cluster service (default: client.server)")
    if or_database:
        add("--database", metavar="URL", help="read its database: postgresql://… or sqlite:///…")
    if or_local:
        add("--local", action="store_true", help="ask this node, even if client.server is set")
    add = group.add_argument
    add("--server-ca", type=Path, metavar="F", help="the CA of the service's certificate")
    add("--server-token-file", type=Path, metavar="F", help="holds a token, in place of MUNGE")


def add_period(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--month", metavar="YYYY-MM", help="in the site's time zone")
    parser.add_argument("--since", type=moment, metavar="WHEN", help="a time, or an age like 7d")
    parser.add_argument("--until", type=moment, metavar="WHEN", help="which is not included")


def add_credentials(parser: argparse.ArgumentParser, server: str = "agent") -> None:
    """The flags of http.credentials, for the server that `--{server}` names."""
    group = parser.add_argument_group(f"if --{server} wants TLS or a password")
    for part, metavar, text in (
        ("ca", "F", "the CA of its certificate (default: the system's)"),
        ("cert", "F", "a client certificate"),
        ("key", "F", "the key of that certificate, if it is not in the same file"),
        ("user", "U", "the name for basic auth"),
        ("password-file", "F", "holds the password for basic auth"),
    ):
        kind = Path if metavar == "F" else str
        group.add_argument(f"--{server}-{part}", type=kind, metavar=metavar, help=text)


def add_request(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ncpus", type=ncpus, metavar="N", help="the job's CPUs on this host")
    parser.add_argument("--mem", type=size, metavar="SIZE", help="its memory, as in 4gb")
    parser.add_argument("--walltime", type=duration, metavar="T", help="as in 2h or 02:00:00")
    parser.add_argument("--cput", type=duration, metavar="T", help="its limit on CPU time")


def add_run_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobid", type=decode, metavar="ID", help="as in 4711, 16_1, 123+1, 501[3]")
    parser.add_argument("--scheduler", type=decode, metavar="S", help="if two have the same id")
    parser.add_argument("--run", type=int, metavar="N", help="default: the latest")
    add = parser.add_argument
    add("--cluster", type=decode, metavar="NAME", help="if two clusters have the same id")
    add("--host", type=decode, metavar="H", help="with --server: one of the job's hosts")
    add("--before", type=moment, metavar="WHEN", help="with --server: if the id was used again")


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
    "server_ca": ("client", "ca"),
    "server_token_file": ("client", "token_file"),
}


def config_flags(arguments: argparse.Namespace) -> dict[Key, tuple[object, str]]:
    """The flags that win over the config's keys."""
    return {
        key: (value, f"--{name.replace('_', '-')}")
        for name, key in FLAG_KEYS.items()
        if (value := getattr(arguments, name, None)) is not None
    }
