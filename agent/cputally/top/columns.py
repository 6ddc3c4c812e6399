"""The job list's columns, and which of them fit. Cells are Text, so nothing is read as markup."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from rich.text import Text

from cputally.model.run import DEVICE_FIGURES, FIGURES, Run
from cputally.output.render import UNKNOWN
from cputally.top import figures
from cputally.top.history import LENGTH, History
from cputally.top.selection import ORDERS
from cputally.util.text import printable, shown
from cputally.util.units import format_hms, format_number, format_share, format_size

COLOURS: dict[figures.Fit, str] = {
    "over": "#ff6b6b",
    "fits": "#69db7c",
    "under": "#ffd43b",
    "unknown": "#909296",
}
GAUGE_WIDTH = 7
FIGURE_WIDTH = 10
WIDEST_JOBID = 24
# Columns of this priority and above come only after history and verdicts have had more room.
EXTRA = 5
BREATHING_ROOM = 15


@dataclass(frozen=True)
class Column:
    title: str
    width: int
    cell: Callable[[Run, History, int], Text | str | None]
    order: str | None = None
    is_number: bool = False
    priority: int = 0  # the higher, the sooner it is dropped from a narrow terminal
    figure: str | None = None  # if given, the column shows only while some job has that figure


def _gauge(run: Run, *_: object) -> Text | None:
    if (share := figures.share_of_request(run)) is None:
        return None
    filled, colour = round(min(share, 1) * GAUGE_WIDTH), COLOURS[figures.fit(run)]
    percent = format_share(share) if share < 9.995 else f"{share:.0f}×"
    empty = "─" * (GAUGE_WIDTH - filled)
    return Text.assemble(("━" * filled, colour), (empty, "dim"), (f"{percent:>5}", colour))


def _sparkline(run: Run, history: History, width: int) -> Text:
    return Text(history.sparkline(run, width), COLOURS[figures.fit(run)])


def _notes(run: Run, history: History, width: int) -> Text:
    verdicts, remarks = figures.verdicts(run), figures.remarks(run)
    if len(", ".join(verdicts + remarks)) > width:
        verdicts = figures.verdicts(run, with_rules=False)
    notes = [Text(verdict, f"bold {COLOURS['over']}") for verdict in verdicts]
    return Text(", ").join([*notes, *map(Text, remarks)])


def _number(
    title: str,
    width: int,
    value: Callable[[Run], float | None],
    show: Callable[..., str],
    order: str | None = None,
    priority: int = 0,
) -> Column:
    return Column(title, width, lambda job, *_: shown(value(job), show), order, True, priority)


def _declared_columns() -> Iterator[Column]:
    for figure in FIGURES:
        if (column := figure.display) and column.top_priority is not None:
            order = column.title.lower() if column.title.lower() in ORDERS else None
            width, show = max(len(column.title), FIGURE_WIDTH), column.unit.show
            number = _number(
                column.title, width, attrgetter(figure.name), show, order, column.top_priority
            )
            yield replace(number, figure=figure.name if figure.name in DEVICE_FIGURES else None)


JOBID = Column("JOBID", 6, lambda job, *_: job.jobid, "jobid")
HISTORY = Column("HISTORY", 8, _sparkline, priority=3)
NOTES = Column("VERDICT", 10, _notes, "verdict")
COLUMNS = (
    JOBID,
    Column("USER", 8, lambda job, *_: job.user, "user", priority=2),
    Column("NAME", 14, lambda job, *_: job.name, priority=5),
    Column("PROGRAM", 12, lambda job, *_: figures.program(job), priority=5),
    _number("USED", 6, figures.usage, "{:.2f}".format, "used"),
    _number("NCPUS", 6, lambda job: job.ncpus, format_number, "ncpus"),
    Column("OF REQUEST", GAUGE_WIDTH + 5, _gauge, "request", priority=1),
    HISTORY,
    *_declared_columns(),
    _number("MEM ASKED", 10, lambda job: job.memory_asked_for, format_size, priority=7),
    _number("WALLTIME", 9, lambda job: job.walltime, format_hms, "walltime", priority=6),
    NOTES,
)


def fit_columns(width: int, runs: Sequence[Run]) -> list[Column]:
    longest = max((len(printable(run.jobid)) for run in runs), default=0)
    id_width = max(JOBID.width, min(longest, WIDEST_JOBID, width // 7))
    known = [
        column
        for column in COLUMNS
        if not column.figure or any(getattr(run, column.figure) is not None for run in runs)
    ]
    widths = {column: column.width for column in known} | {JOBID: id_width}

    def spare() -> int:
        return width - sum(widths.values()) - len(widths) + 1

    for column in sorted(known, key=lambda column: -column.priority):
        if column.priority and spare() < (BREATHING_ROOM if column.priority >= EXTRA else 0):
            del widths[column]
    extra = max(spare(), 0)
    if HISTORY in widths:
        widths[HISTORY] += min(extra // 3, LENGTH - HISTORY.width)
    widths[NOTES] += max(spare(), 0)
    return [replace(column, width=width) for column, width in widths.items()]


def row(columns: Sequence[Column], run: Run, history: History) -> Text:
    return _line(columns, [column.cell(run, history, column.width) for column in columns])


def heading(columns: Sequence[Column], order: str, descending: bool) -> Text:
    mark = "▼" if descending else "▲"
    return _line(columns, [column.title + mark * (column.order == order) for column in columns])


def _line(columns: Sequence[Column], cells: Sequence[Text | str | None]) -> Text:
    texts = []
    for column, cell in zip(columns, cells, strict=True):
        text = cell if isinstance(cell, Text) else Text(printable(cell or UNKNOWN))
        text.truncate(column.width, overflow="ellipsis")
        text.align("right" if column.is_number else "left", column.width)
        texts.append(text)
    return Text(" ").join(texts)
