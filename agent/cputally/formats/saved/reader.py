"""Reads saved text into jobs, in flat memory.

What is said of one job may lie anywhere in several large logs. So the clues wait in a temporary
SQLite file, which hands them back job by job.
"""

import itertools
import pickle
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TextIO

from cputally.formats.saved.clue import Clue
from cputally.formats.saved.lines import LineReader
from cputally.formats.saved.merge import SACCT_COMMAND, merge
from cputally.model.job import Job
from cputally.model.job_id import is_named
from cputally.model.site import Site
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import format_size

MAX_LINE = 64 << 20
MOST_COMPLAINTS = 10
FORMATS = (
    "Give the output of `sacct`, `squeue`, `scontrol show job`, `seff` or `qstat -f`, a PBS log, "
    "or the line that says why the job was refused or killed"
)
_NO_ID = "?"
_UNWANTED = "~"  # starts the key of a job that is only learnt from.


class SavedText:
    """`complain` hears of the first lines that cannot be read. The rest still counts."""

    def __init__(
        self,
        complain: Callable[[str], None],
        wanted: str | None = None,
        in_memory: bool = False,
        most_complaints: float = MOST_COMPLAINTS,
    ) -> None:
        self.problems = 0
        self.wanted = wanted
        self.site = Site()
        self._complain, self._most_complaints = complain, most_complaints
        self._unnamed = itertools.count()
        self._names_clusters = self._is_sorted = False
        # The empty name is a file that SQLite deletes itself.
        self._database = sqlite3.connect(":memory:" if in_memory else "")
        self._database.execute(f"PRAGMA temp_store = {'MEMORY' if in_memory else 'DEFAULT'}")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192;"
            "CREATE TABLE clues (job TEXT, clue BLOB); CREATE TABLE raw_ids (raw PRIMARY KEY, job)"
        )

    def close(self) -> None:
        self._database.close()

    def read(self, names: Sequence[str]) -> None:
        """Read files, of which `-` is standard input. Raises UsageError if none is understood."""
        for clues in self._files(names):
            self._keep(clues)

    def read_text(self, name: str, file: TextIO) -> None:
        self._keep(self._clues(name, file))

    def stream(self, names: Sequence[str]) -> Iterator[Job]:
        """Yield the files' jobs for an import, which joins attempts itself.

        sacct prints an attempt's steps right after it, so those need no sorting, and come at once.
        """
        for clues in self._files(names):
            for (is_row, *_), same in itertools.groupby(clues, attempt_of):
                if is_row:
                    yield job_of_rows(list(same))
                else:
                    self._keep(same)
        yield from self.jobs()

    def _files(self, names: Sequence[str]) -> Iterator[Iterator[Clue]]:
        failures: list[str] = []

        def clues_of(name: str) -> Iterator[Clue]:
            source: int | str = sys.stdin.fileno() if name == "-" else name
            try:
                # Job names come in any encoding, and no figure depends on them.
                with open(
                    source, encoding="utf-8-sig", errors="replace", closefd=name != "-"
                ) as file:
                    yield from self._clues("standard input" if name == "-" else name, file)
            except OSError as error:
                failures.append(f"{name}: cannot read it: {error.strerror}")
            except UsageError as error:
                failures.append(str(error))

        yield from map(clues_of, names)
        if len(failures) == len(names):
            raise UsageError("\n".join(failures))
        for failure in failures:
            self.note(failure)

    def _clues(self, name: str, file: TextIO) -> Iterator[Clue]:
        first: list[tuple[int, str]] = []
        reader = LineReader(
            lambda number, why: self.note(f"{name}: line {number}: {why}"), self.site
        )
        problems = self.problems
        yield from reader.read(_lines(name, file, first))
        if not reader.recognised and self.problems == problems:
            if other := reader.other_scheduler:
                raise UsageError(
                    f"{name}: this looks like the text of {other.replace('_', ' ')}. cputally "
                    "reads only that of Slurm, PBS and Torque"
                )
            raise UsageError(_not_understood(name, first))

    def _keep(self, clues: Iterator[Clue]) -> None:
        try:
            self._database.executemany("INSERT INTO clues VALUES (?, ?)", self._rows(clues))
        except sqlite3.Error as error:
            raise CputallyError(f"cannot sort the jobs in a temporary file: {error}") from error

    def note(self, problem: str) -> None:
        self.problems += 1
        if self.problems <= self._most_complaints:
            self._complain(problem)

    def say_how_many_more(self) -> None:
        if self.problems > self._most_complaints:
            self._complain(f"{self.problems - self._most_complaints} more lines could not be read")

    def _rows(self, clues: Iterator[Clue]) -> Iterator[tuple[str, bytes]]:
        unnamed = next(self._unnamed)
        told: dict[str, str] = {}
        for clue in clues:
            raw_id = clue.fields.get("raw_id")
            if self.wanted and "refusal" in clue.fields:  # such a job never got an id
                continue
            if clue.jobid and self.wanted and not self._is_wanted(self.wanted, clue):
                yield f"{_UNWANTED}{_key(clue)}", pickle.dumps(clue)
                continue
            self._names_clusters |= bool(clue.jobid and clue.scope)
            if clue.jobid or clue.scope:
                job = _key(clue)
            else:
                # A job is killed once, so another figure in such a line is another job's.
                for breach in clue.breaches:
                    if told.setdefault(breach.action, breach.message) != breach.message:
                        unnamed, told = next(self._unnamed), {breach.action: breach.message}
                job = f"{_NO_ID}{unnamed}"
            if raw_id and raw_id != clue.jobid:
                self._database.execute("REPLACE INTO raw_ids VALUES (?, ?)", (f"{raw_id} ", job))
            yield job, pickle.dumps(clue)

    def _is_wanted(self, wanted: str, clue: Clue) -> bool:
        assert clue.jobid
        if is_named(wanted, clue.jobid, None) or clue.jobid.partition("+")[0] == wanted:
            return True
        if clue.fields.get("raw_id") == wanted:
            self.wanted = clue.jobid  # by which its steps go
            return True
        return False

    def jobs(self, unwanted_too: bool = False) -> Iterator[Job]:
        """Yield the jobs, in the order in which the text first names them."""
        database = self._database
        try:
            if not self._is_sorted:
                database.execute("CREATE INDEX clues_by_job ON clues (job)")
                self._join_fragments()
                self._is_sorted = True
            for (job,) in database.execute(
                "SELECT job FROM clues WHERE ? OR job NOT LIKE ? GROUP BY job ORDER BY min(rowid)",
                (unwanted_too, f"{_UNWANTED}%"),
            ):
                query = "SELECT clue FROM clues WHERE job = ? ORDER BY rowid"
                with closing(database.execute(query, (job,))) as rows:
                    saved = merge(pickle.loads(clue) for (clue,) in rows)
                scope = job.partition(" ")[2]
                saved.cluster = scope if scope and not scope.startswith("row ") else None
                yield saved
        except sqlite3.Error as error:
            raise CputallyError(f"cannot sort the jobs in a temporary file: {error}") from error

    def _join_fragments(self) -> None:
        """A line of a job's output lacks its id or cluster, or has Slurm's plain number for it."""
        database = self._database
        database.execute(
            "UPDATE clues SET job = (SELECT job FROM raw_ids WHERE raw = clues.job) "
            "WHERE job IN (SELECT raw FROM raw_ids)"
        )
        if self._names_clusters:
            # A key is the id, a space and the cluster. One with no cluster joins its only match.
            in_clusters = (
                "FROM clues other WHERE other.job > clues.job "
                "AND other.job < rtrim(clues.job) || '!'"  # "!" sorts just after a space
            )
            database.execute(
                f"UPDATE clues SET job = (SELECT other.job {in_clusters}) "
                f"WHERE job LIKE '% ' AND (SELECT count(DISTINCT other.job) {in_clusters}) = 1"
            )
        distinct = (
            f"SELECT DISTINCT job FROM clues WHERE job NOT LIKE '{_UNWANTED}%' "
            f"AND job {{}} '{_NO_ID}%' LIMIT 2"
        )
        named = database.execute(distinct.format("NOT LIKE")).fetchall()
        unnamed = database.execute(distinct.format("LIKE")).fetchall()
        if len(named) == len(unnamed) == 1:
            database.execute("UPDATE clues SET job = ? WHERE job = ?", (*named[0], *unnamed[0]))


def _key(clue: Clue) -> str:
    # 500.head and 500.head.example.org are one job.
    return f"{'.'.join((clue.jobid or '').split('.')[:2])} {clue.scope}"


def attempt_of(clue: Clue) -> tuple[object, ...]:
    """Return what the rows of one attempt in sacct have in common."""
    return (True, clue.jobid, clue.scope, clue.run) if clue.is_row else (False,)


def job_of_rows(rows: Sequence[Clue]) -> Job:
    """Return the job of one attempt's rows in sacct: its own, and then its steps'."""
    job, scope = merge(rows, with_doubts=False), rows[0].scope
    job.cluster = scope if scope and not scope.startswith("row ") else None
    return job


def _lines(name: str, file: TextIO, first: list[tuple[int, str]]) -> Iterator[str]:
    """Puts the first line that is not blank, and its number, in `first`."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
        if "\0" in line and not first:
            raise UsageError(
                f"{name}: holds NUL bytes, so it is compressed, binary or UTF-16; give UTF-8 text"
            )
        if len(line) == MAX_LINE:
            raise UsageError(
                f"{name}: line {number}: longer than the limit of {format_size(MAX_LINE)}"
            )
        if not first and line.strip():
            first.append((number, line.strip()))
        yield line


def _not_understood(name: str, first: list[tuple[int, str]]) -> str:
    if not first:
        return f"{name}: it is empty. {FORMATS}"
    ((number, line),) = first
    if re.match(r"[>\s]*\d[\w.+]*\|", line):
        return (
            f"{name}: line {number}: these look like rows of sacct, but lack the header that names "
            f"their fields. Save the output of `{SACCT_COMMAND}`, without -n"
        )
    # It might be a piece of Variable_List.
    shown = "" if re.search('[=:"]', line) else f" {line[:60]!r}"
    return (
        f"{name}: line {number}{shown}: neither this nor any later line tells of a job. {FORMATS}"
    )
