"""Findings as text for a terminal."""

import shutil
import textwrap
from collections import Counter

from cputally.doctor.check import CheckResult
from cputally.util.text import printable

WIDEST = 110


def write_findings(findings: list[CheckResult]) -> None:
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
