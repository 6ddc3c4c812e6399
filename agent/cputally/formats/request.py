"""A request as people write it: a `-l` list, a command line, or a whole job script.

It finds the options. formats.select reads those of PBS and Torque, and formats.sbatch Slurm's.
"""

import re
import shlex
from collections.abc import Container, Iterator

from cputally.formats import sbatch, select
from cputally.placement.request import MAX_CHUNKS, Request, Scheduler
from cputally.util.text import as_printed

MAX_SCRIPT = 1 << 20
MAX_LENGTH = 4096
_DIRECTIVE = re.compile(r"\s*#(PBS|SBATCH)\b(.*)")
_COMMAND = re.compile(r"(?:^|[\s/(`])(qsub|msub|sbatch|srun|salloc)(?:\s|$)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_TYPESET = str.maketrans("\u2013\u2014\u2212\u201c\u201d\u2018\u2019", "---\"\"''")


def parse_request(text: str, scheduler: Scheduler | None = None) -> Request:
    """`scheduler` chooses in a script that is written for both. Each ValueError names the cure."""
    if len(text) > MAX_SCRIPT:
        raise ValueError(f"a job script has at most {MAX_SCRIPT} characters")
    lines = [as_printed(line) for line in text.translate(_TYPESET).splitlines()]
    request = Request("")
    if kinds := {match[1] for line in lines if (match := _DIRECTIVE.match(line))}:
        is_slurm = "PBS" not in kinds or (scheduler == "slurm" and "SBATCH" in kinds)
        written = list(_directives(lines, "SBATCH" if is_slurm else "PBS", request))
    else:
        is_slurm, line = _command_line(lines)
        written = [line]
    if sum(map(len, written)) > MAX_LENGTH:
        raise ValueError(f"a request has at most {MAX_LENGTH} characters")
    reader = sbatch if is_slurm else select
    options = [pair for line in written for pair in _options(line, reader.FLAGS, request)]
    shown = reader.read_options(options, request)
    is_one_line = len(lines) == 1 and not kinds
    request.text = text.strip() if is_one_line else shown or "A job that asks for nothing"
    if request.count > MAX_CHUNKS:
        raise ValueError(f"{request.count} chunks are more than the limit of {MAX_CHUNKS}")
    return request


def _directives(lines: list[str], kind: str, request: Request) -> Iterator[str]:
    has_begun, late, has_command = False, 0, False
    for line in lines:
        directive = _DIRECTIVE.match(line)
        has_begun = has_begun or bool(directive) or line.startswith("#!")
        if directive and directive[1] == kind:
            late += has_command
            if not has_command:
                yield directive[2]
        elif has_begun and line.strip()[:1] not in ("", "#"):
            has_command = True
    if late:
        request.notes.append(
            f"The scheduler ignores #{kind} lines after the script's first command, so they are "
            f"ignored here. There are {late}."
        )


def _command_line(lines: list[str]) -> tuple[bool, str]:
    """Whether it is Slurm's, and its options."""
    line = " ".join(_COMMENT.sub("", line).rstrip().removesuffix("\\") for line in lines).strip()
    if not line or lines[0].startswith("#!"):
        raise ValueError(f"it has no request, and no #PBS or #SBATCH line; {select.FORMS}")
    if command := _COMMAND.search(line):
        return not command[1].endswith("sub"), line[command.end() :]
    if line.startswith("-"):
        return not re.search(r"(?:^|\s)-[IVX]*l", line), line
    return False, f"-l {line}"


def _options(line: str, flags: Container[str], request: Request) -> Iterator[tuple[str, str]]:
    """As getopt reads them. `flags` take no value."""
    try:
        words = shlex.split(_COMMENT.sub("", line))[::-1]
    except ValueError:  # a quotation mark is not closed
        request.not_weighed.append(line.strip())
        return
    name = ""
    while words:
        word = words.pop()
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            yield name, words.pop() if words and not (equals or name in flags) else value
        elif word.startswith("-") and len(word) > 1:
            name, value = word[:2], word[2:]
            if name in flags and value:
                words.append(f"-{value}")
            yield name, "" if name in flags else value or (words.pop() if words else "")
        elif name == "-l" and "=" in word:  # a list with spaces in it
            yield name, word
        else:
            request.notes.append(f"Only what comes before {word[:80]} was read.")
            return
