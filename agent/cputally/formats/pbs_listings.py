"""pbsnodes' other forms, each turned into the stanzas of its plain one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from cputally.formats.pbsnodes import ASSIGNED, AVAILABLE, IS_SUMMARY
from cputally.formats.stanzas import Stanza
from cputally.placement.exec_vnode import format_amount, parse_amount
from cputally.util.text import text_of_json

_DSV_LINE = re.compile(r"(?:Name|vnode)=[\w.\[\]-]+(.+?)[A-Za-z_]+=")
_SUMMARY_COLUMN = re.compile(r"(mem|ncpus|ngpus)(?: ?\(?f/t\)?)?", re.IGNORECASE)


def from_json(nodes: Mapping[str, Mapping[str, Any]]) -> Iterator[Stanza]:
    """`-F json`."""
    for name, node in nodes.items():
        values: dict[str, str] = {}
        for key, value in node.items():
            if isinstance(value, dict):
                values |= {f"{key}.{each}": text_of_json(inner) for each, inner in value.items()}
            else:
                values[key] = text_of_json(value)
        yield _stanza(text_of_json(name), 1, values)


def from_dsv(text: str) -> Iterator[Stanza]:
    """`-F dsv`, with any delimiter."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _DSV_LINE.match(line := line.strip()):
            pairs = re.split(rf"{re.escape(match[1])}(?=[A-Za-z_][\w.()/-]*=)", line)
            (_, name), *values = (pair.split("=", 1) for pair in pairs)
            yield _stanza(name, number, dict(values))


def from_xml(text: str) -> Iterator[Stanza]:
    """Torque's `-x`."""
    try:
        data = ElementTree.fromstring(text[: text.rfind("</Data>")] + "</Data>")
    except ElementTree.ParseError as error:
        raise ValueError(f"bad XML: {error}") from error
    for node in data.iter("Node"):
        values = {each.tag: each.text or "" for each in node}
        yield Stanza(values.get("name", ""), 1, values)


def from_table(text: str) -> Iterator[Stanza]:
    """`-S` and `-Sj`."""
    header, *rows = re.sub(r"(?<=\d) b\b", "b", text).split("\n")  # it prints `0 b`
    names = header.split()
    if "njobs" in names:  # whose first line has the resources
        names = ["vnode", "state", "njobs", "run", "susp", "mem", "ncpus", "nmics", "ngpus", "jobs"]
    for number, row in enumerate(rows, 2):
        cells = row.split(maxsplit=len(names) - 1)
        if len(cells) == len(names) and cells[0].strip("-"):
            yield _stanza(cells[0], number, dict(zip(names, cells, strict=True)))


def _stanza(name: str, line: int, values: dict[str, str]) -> Stanza:
    columns = {
        m[1].lower(): value
        for key, value in values.items()
        if (m := _SUMMARY_COLUMN.fullmatch(key))
    }
    if not columns:
        return Stanza(name, line, values)
    given = {key.lower(): value for key, value in values.items() if value != "--"}
    values = {key: given[key] for key in ("state", "jobs", "queue") if key in given}
    values |= {IS_SUMMARY: "", f"{AVAILABLE}host": given.get("host", name.partition("[")[0])}
    for resource, cell in columns.items():
        free, _, total = cell.replace(" ", "").rpartition("/")
        values[AVAILABLE + resource] = total
        if (has := parse_amount(total)) and (left := parse_amount(free)):
            values[ASSIGNED + resource] = format_amount(max(has[0] - left[0], 0), has[1])
        elif free:  # negative, on a vnode that is oversubscribed
            values[ASSIGNED + resource] = total
    return Stanza(name, line, values)
