"""Check this node, the config and the agent, and say what to do about each finding.

It only reads, and needs neither root nor a running agent. The exit status is 0 unless there is a
fault: then 1, or 2 if the fault is in the config."""

import argparse
import shutil
import textwrap
from collections import Counter
from dataclasses import asdict, fields

from cputally.cli import options
from cputally.cli.sources import Sources
from cputally.doctor import config
from cputally.doctor.agent import AgentState, ask
from cputally.doctor.examine import examine
from cputally.doctor.finding import Finding
from cputally.report import output
from cputally.util.errors import UsageError
from cputally.util.text import printable

EXAMPLES = """  cputally doctor
  cputally doctor --config new.toml
  cputally doctor --format json"""

WIDEST = 110


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_sources(parser)
    parser.add_argument("--cgroup-root", metavar="DIR", help="default: the config's, or the mount")
    options.add_format(parser)


def execute(arguments: argparse.Namespace) -> int:
    findings = _find(arguments)
    if arguments.format == "json":
        output.write_json_list(map(asdict, findings))
    elif arguments.format == "csv":
        output.write_csv([field.name for field in fields(Finding)], map(asdict, findings))
    else:
        _write_text(findings)
    faulty = {finding.check for finding in findings if finding.status == "fault"}
    return UsageError.exit_status if config.CHECK.name in faulty else int(bool(faulty))


def _find(arguments: argparse.Namespace) -> list[Finding]:
    loaded, findings = config.read(arguments.config, options.config_flags(arguments))
    if not loaded:
        return findings
    sources = Sources(arguments)

    def ask_agent() -> AgentState:
        return ask(lambda: sources.agent, arguments.agent, sources.state_dir)

    return findings + list(examine(loaded.config, ask_agent))


def _write_text(findings: list[Finding]) -> None:
    width = min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST)
    check_width = max(len(finding.check) for finding in findings)
    for finding in findings:
        label = f"{finding.status:<7}  {finding.check:<{check_width}}  "
        indent = " " * len(label)
        print(_wrap(finding.message, width, label, indent))
        if finding.advice:
            print(_wrap(finding.advice, width, f"{indent}-> ", f"{indent}   "))
        for line in finding.config.split("\n") if finding.config else ():
            print(f"{indent}     {printable(line)}")
    counts = Counter(finding.status for finding in findings)
    print(f"\nfaults: {counts['fault']}, warnings: {counts['warning']}, notes: {counts['note']}")


def _wrap(text: str, width: int, first: str, rest: str) -> str:
    """Paths and commands stay whole, to be copied."""
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
