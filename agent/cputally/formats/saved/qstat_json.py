"""`qstat -f -F json`, including the invalid JSON that every release up to 23.06 can print."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from cputally.formats.saved import sacct_json
from cputally.formats.saved.clue import BadLine, Clue
from cputally.formats.saved.pbs_attributes import clue_of
from cputally.util.text import printable, text_of_json

# The block ends at a brace that is indented as its name is; or, all on one line, before a comma.
_VARIABLES = re.compile(
    r"""^([ \t]*)"Variable_List" *+: *+\{ *+$(?s:.*?)^\1\}(?=,? *$)"""
    r"""|"Variable_List" *+: *+\{.*?\}(?= *[,}]| *$)""",
    re.MULTILINE,
)
_VALUE_LINE = re.compile(r'^([ \t]*"[\w.-]+" *: *)"(.*)"(,?) *$', re.MULTILINE)
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})|\\')
_BARE_VALUE = re.compile(r'(?<=":)( ?)([+-]?[\d.][\w.+-]*|-?inf|-?nan)(?=\s*[,}])')


class BadJson(BadLine):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line  # counted from the document's first, which is 1


def read_document(text: str) -> tuple[Iterator[Callable[[], Iterable[Clue]]], str]:
    """Return a reader for each job of qstat's or sacct's document, and the text that follows it."""
    try:
        document, rest = decode_leniently(text)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(error.doc.rstrip())
        raise BadJson(
            "the JSON is cut short" if is_cut else f"bad JSON: {error.msg}", error.lineno
        ) from error
    except RecursionError as error:
        raise BadJson("the JSON is nested too deeply", 1) from error
    if isinstance(jobs := document.get("jobs"), list):
        return (partial(sacct_json.read_job, job) for job in jobs), rest
    jobs = document.get("Jobs")
    if not isinstance(jobs, dict) or not all(isinstance(job, dict) for job in jobs.values()):
        raise BadJson(
            "the JSON has no jobs. For a finished job, use qstat -x -f -F json, or sacct --json", 1
        )
    return (partial(_read_job, jobid, job) for jobid, job in jobs.items()), rest


def _read_job(jobid: str, job: dict[str, Any]) -> list[Clue]:
    try:
        return [clue_of(jobid, _flat(job)).set(scheduler="pbs")]
    except BadLine as error:
        raise BadLine(f"in job {printable(jobid[:80])}, {error}") from error


def decode_leniently(text: str) -> tuple[Any, str]:
    """The document that PBS meant, with numbers as text, and what follows it."""
    try:
        document, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        document, end = _DECODER.raw_decode(text := _repaired(text))
    return document, text[end:]


def _repaired(text: str) -> str:
    """Every repair keeps the lines where they are, so that an error names the right one."""

    def without_variables(block: re.Match[str]) -> str:
        return '"Variable_List":{' + "\n" * block[0].count("\n") + "}"

    def with_quotes_escaped(line: re.Match[str]) -> str:
        if re.search(r'", *"[\w.-]+" *:', line[2]):  # several values share the line
            return line[0]
        value = line[2].replace('\\"', '"').replace("\\\\", "\\")
        return f"{line[1]}{json.dumps(value)}{line[3]}"

    text = _VALUE_LINE.sub(with_quotes_escaped, _VARIABLES.sub(without_variables, text))
    text = _ESCAPE.sub(lambda escape: escape[0] if escape[1] else "", text)
    return _BARE_VALUE.sub(r'\1"\2"', text)


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With several ids to show, qstat can repeat a key."""
    merged: dict[str, Any] = {}
    for name, value in pairs:
        if isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] |= value
        else:
            merged[name] = value
    return merged


# qstat guesses types from the text, so everything is read back as text.
_DECODER = json.JSONDecoder(
    strict=False, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_merged
)


def _flat(job: dict[str, Any]) -> dict[str, str]:
    flat = {name: value for name, value in job.items() if isinstance(value, str)}
    for group in ("Resource_List", "resources_used", "estimated"):
        values = job.get(group)
        for name, value in values.items() if isinstance(values, dict) else ():
            if isinstance(value, str):
                flat[f"{group}.{name}"] = value
    return {name: text_of_json(value) for name, value in flat.items()}
