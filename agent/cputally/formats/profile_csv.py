"""Reads a profile to replay: cputally's own CSV, or an extract from Slurm's sh5util."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cputally.model.profile import cput_at
from cputally.policy.replay import Series
from cputally.util.errors import UsageError
from cputally.util.files import read_text
from cputally.util.units import format_size

MAX_BYTES = 64 << 20
MAX_ELAPSED = 366 * 86400
_HEADER = re.compile(r"^.*elapsed[ _]?(seconds|time).*", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+|\d+,\d+)([eE][+-]?\d{1,2})?", re.ASCII)
# Its comma could mark decimals or thousands. In any other number it can only mark decimals.
_AMBIGUOUS = re.compile(r"\+?[1-9]\d{0,2},\d{3}", re.ASCII)


class Columns(NamedTuple):
    """Names with all but their letters taken out, as `ElapsedTime` and `Elapsed Time` agree."""

    elapsed: str
    cput: str


OURS = Columns("elapsedseconds", "cputseconds")
SLURM = Columns("elapsedtime", "cputime")
RESIDENT = "memoryresidentbytes"
SLURM_EPOCH = "epochtime"
SLURM_SERIES = ("job", "step", "series", "task")


class Line(NamedTuple):
    place: str
    cells: dict[str, str]
    titles: dict[str, str]  # each column as the header spells it

    def _at(self, column: str) -> str:
        return f"{self.place}, {self.titles[column][:40]}"

    def number(self, column: str) -> float:
        text = self.cells.get(column, "")
        if _AMBIGUOUS.fullmatch(text):
            raise UsageError(
                f"{self._at(column)}: {text!r} could be {text.replace(',', '')} or "
                f"{text.replace(',', '.')}; write numbers like 1234.5"
            )
        if not _NUMBER.fullmatch(text):
            what = f"{text[:40]!r} is not" if text else "it is empty, and must be"
            raise UsageError(
                f"{self._at(column)}: {what} a number of zero or more, written like 1234.5"
            )
        return float(text.replace(",", "."))


def read_profile(path: Path, node: str | None = None) -> Series:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path}: larger than the limit of {format_size(MAX_BYTES)}")
    # Only numbers are read, so a title or a note may be in any encoding.
    text = read_text(path, MAX_BYTES, "replace")
    try:
        columns, lines = _read_table(path, text)
        series = _read_ours(lines) if columns == OURS else _read_slurm(path, lines, node)
    except csv.Error as error:
        raise UsageError(f"{path}: not valid CSV: {error}") from error
    if not series.elapsed:
        raise UsageError(f"{path}: there are no rows below the header")
    if series.elapsed[-1] > MAX_ELAPSED:
        raise UsageError(f"{path}: it spans over a year; elapsed time counts from the job's start")
    return series


def _plain(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _read_table(path: Path, text: str) -> tuple[Columns, Iterator[Line]]:
    """Return which of the two formats the text has, and the lines below its header."""
    if not (header := _HEADER.search(text)):
        raise UsageError(
            f"{path}: no header with the columns elapsed_seconds and cput_seconds, nor with "
            "sh5util's ElapsedTime and CPUTime"
        )
    # Where numbers have a decimal comma, a spreadsheet separates them with something else.
    delimiter = max(",;\t", key=header[0].count)
    rows = csv.reader(
        io.StringIO(text[header.start() :]), delimiter=delimiter, skipinitialspace=True
    )
    titles, above = [name.strip() for name in next(rows)], text.count("\n", 0, header.start())
    names = list(map(_plain, titles))
    columns = OURS if OURS.elapsed in names else SLURM
    if any(names.count(column) != 1 for column in columns):
        raise UsageError(
            f"{path}: line {above + 1}: the header must name the elapsed time and the CPU time "
            "once each, between commas"
        )
    return columns, _lines(path, titles, ((above + rows.line_num, row) for row in rows))


def _lines(path: Path, titles: list[str], rows: Iterator[tuple[int, list[str]]]) -> Iterator[Line]:
    names = list(map(_plain, titles))
    titled = dict(zip(names, titles, strict=True))
    for number, row in rows:
        cells = [cell.strip() for cell in row]
        if any(cells[len(names) :]):
            raise UsageError(
                f"{path}: line {number}: more values than the header has columns; "
                "write numbers like 1234.5"
            )
        if any(cells):
            yield Line(f"{path}: line {number}", dict(zip(names, cells, strict=False)), titled)


def _read_ours(lines: Iterator[Line]) -> Series:
    elapsed: list[float] = []
    cput: list[float] = []
    resident: list[int | None] = []
    for line in lines:
        moment, used = line.number(OURS.elapsed), line.number(OURS.cput)
        if elapsed and moment < elapsed[-1]:
            raise UsageError(f"{line.place}: elapsed_seconds goes back; sort the rows by it")
        if cput and used < cput[-1]:
            raise UsageError(f"{line.place}: cput_seconds falls, but it must be cumulative")
        elapsed.append(moment)
        cput.append(used)
        resident.append(int(line.number(RESIDENT)) if line.cells.get(RESIDENT) else None)
    if elapsed and elapsed[0] > 0:  # both count from the job's start
        return Series([0.0, *elapsed], [0.0, *cput], [None, *resident])
    return Series(elapsed, cput, resident)


def _read_slurm(path: Path, lines: Iterator[Line], node: str | None) -> Series:
    """Each task has rows of its own, with the CPU time of one interval. A host's are added up."""
    tasks: dict[tuple[str, ...], list[tuple[float, float]]] = defaultdict(list)
    began: dict[tuple[str, ...], float] = {}
    nodes = set()
    for line in lines:
        nodes.add(line.cells.get("node", ""))
        if node is None or line.cells.get("node") == node:
            task = tuple(line.cells.get(name, "") for name in SLURM_SERIES)
            moment = line.number(SLURM.elapsed)
            tasks[task].append((moment, line.number(SLURM.cput)))
            # Elapsed time counts from the step's start, so steps are lined up by the date.
            if task not in began:
                began[task] = line.number(SLURM_EPOCH) - moment if SLURM_EPOCH in line.cells else 0
    if node not in nodes and (node is not None or len(nodes) > 1):
        shown = ", ".join(sorted(nodes)[:10])
        raise UsageError(f"{path}: rules judge each host alone; choose one with --node: {shown}")
    if len({task[1] for task in tasks}) > 1 and not any(began.values()):
        raise UsageError(f"{path}: several steps, and no EpochTime to line them up; extract one")
    curves = []
    for task, samples in tasks.items():
        samples.sort(key=lambda sample: sample[0])
        offset = began[task] - min(began.values())
        times = [offset, *(offset + moment for moment, _ in samples)]
        curves.append((times, [0.0, *itertools.accumulate(used for _, used in samples)]))
    moments = sorted({moment for times, _ in curves for moment in times})
    return Series(moments, [sum(cput_at(*curve, moment) for curve in curves) for moment in moments])
