"""Tells the formats apart, a line at a time, so that one paste may hold several of them."""

import re
from collections.abc import Callable, Iterable, Iterator

from cputally.formats.saved import pbs_logs, qstat_json, sacct, seff
from cputally.formats.saved.clue import MAX_TEXT, BadLine, Clue
from cputally.formats.saved.messages import read_message
from cputally.formats.saved.pbs_attributes import clue_of, read_pairs
from cputally.formats.saved.queue_text import QueueText
from cputally.model.site import Site
from cputally.util.text import as_printed
from cputally.util.units import format_size

MAX_JSON = 256 << 20
MAX_VALUE = 1 << 20
MAX_RECORD = 4 << 20  # PBS logs about 100 bytes for each host of a job
FOLDED_AT = 70  # qstat folds at 78 or 79 characters; a paste may have lost the indentation

_HEADING = re.compile(r"\s*(?:(?:PBS )?Job Id|Job): +(\d\S*)\s*", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"(\s*)([A-Za-z_][\w.-]*) +=(?: +|$)")
_FIGURE = re.compile(r"resources_used\.|Resource_List\.|req_information\.total_|[Ee]xit_status")
_WANTED = re.compile(
    rf"{_FIGURE.pattern}|(?:Job_Name|Job_Owner|euser|Account_Name|queue|job_state|comment|project"
    r"|exec_host|ctime|stime|start_time|obittime|comp_time|run_count|start_count"
    r"|Hold_Types|depend|Execution_Time|estimated\.start_time)$"
)
_NAMES = ("Job_Name", "Job_Owner", "euser", "Account_Name", "queue")
_MORE_PAIRS = re.compile(r"\s*[A-Za-z_][\w.]*=")
_OTHER_SCHEDULERS = re.compile(
    r"(?P<LSF>\bJob <\d+|\bTERM_[A-Z]+LIMIT|LSF System|\bLSBATCH|JOBID +USER +STAT +QUEUE)"
    r"|(?P<Grid_Engine>\bjob-ID +prior|^\s*job_number:|^jobnumber +\d|\bscheduling info:)"
    r"|(?P<HTCondor>-- Schedd:|^\d{3} \(\d+\.\d+\.\d+\) |\bHoldReason\b)"
    r"|(?P<Flux>\bflux-job:|JOBID +(?:QUEUE +)?USER +NAME +ST +NTASKS)"
)
_MAIL_FIELD = re.compile(r"\s*(Job Name|Exec host): +(.*)")
_MAIL_NAMES = {"Job Name": "Job_Name", "Exec host": "exec_host"}


class LineReader:
    """Reads one file. `complain` gets the number of each line that could not be read, and why."""

    def __init__(self, complain: Callable[[int, str], None], site: Site) -> None:
        self.other_scheduler: str | None = None  # whose text this seems to be
        self._queue = QueueText(site, lambda why: complain(self._number, why))
        self._headerless = sacct.Table([], None)
        self._seff: dict[str, str] = {}
        self.recognised = False  # a format was, even if it told of no job
        self._complain = complain
        self._number = 0
        self._table: sacct.Table | None = None
        self._maybe_header: list[str] = []
        self._jobid: str | None = None  # of the latest heading
        # The attributes under that heading, with the one that may go on in the next line.
        self._attributes: dict[str, str] = {}
        self._began_at = 0
        self._name = ""
        self._is_kept = False
        self._indent = 0
        self._may_be_folded = False
        self._row: tuple[str, str] | None = None  # tracejob's, which may go on too
        self._entry: tuple[int, str] | None = None  # a log's line, which mail may have wrapped

    def read(self, lines: Iterable[str]) -> Iterator[Clue]:
        has_said = False
        for clue in self._read(lines):
            if "unread_date" in clue.fields and not has_said:
                has_said = True
                self._complain(
                    self._number,
                    f"the date in {clue.fields['unread_date'][:80]} cannot be read, so all such "
                    "are left out. Save the text as the scheduler prints it by default",
                )
            yield clue

    def _read(self, lines: Iterable[str]) -> Iterator[Clue]:
        cleaned = self._with_rows_whole(self._cleaned(lines))
        empty_lines = 0
        for line in cleaned:
            empty_lines = 0 if line else empty_lines + 1
            if empty_lines > 2:  # whatever an empty line ends has ended
                continue
            try:
                if len(line) > MAX_RECORD and not self._starts_json(line):
                    line = self._within_bounds(line)
                if (
                    self._table
                    and self._table.is_plain_row(line)
                    and not self._is_within_a_record()
                ):
                    yield from filter(None, [self._table.read(line)])
                elif self._starts_json(line):
                    yield from self._end_row()
                    yield from self._end_stanza()
                    yield from self._read_json(line, cleaned)
                else:
                    yield from self._read_line(line)
            except BadLine as error:
                self._complain(self._number, str(error))
        self._queue.end_record()
        yield from self._queue.clues()
        yield from self._end_row()
        yield from self._end_stanza()

    def _within_bounds(self, line: str) -> str:
        """Return what is needed of a line. Split into words, a long one takes 30 times its size."""
        if len(line) <= MAX_RECORD:
            return line
        attribute = _ATTRIBUTE.match(line)
        if not _WANTED.match(attribute[2]) if attribute else self._name == "Variable_List":
            return line[:MAX_TEXT]
        raise BadLine(f"it is longer than the limit of {format_size(MAX_RECORD)} for one record")

    def _is_within_a_record(self) -> bool:
        return bool(self._row or self._entry or self._name or self._queue.is_within_a_record)

    def _with_rows_whole(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            if self._table and self._table.breaks_off(line):
                rows = self._table.whole_row(line, lines)
                self._number -= len(rows)
                for row in rows:
                    self._number += 1
                    yield row
            else:
                yield line

    def _cleaned(self, lines: Iterable[str]) -> Iterator[str]:
        for self._number, line in enumerate(lines, 1):
            yield as_printed(line)

    def _starts_json(self, line: str) -> bool:
        text = line.lstrip()
        is_object = text[:1] == "{" and text[1:].lstrip()[:1] in ("", '"')
        return is_object and self._name != "Variable_List"

    def _read_json(self, first: str, rest: Iterator[str]) -> Iterator[Clue]:
        began, lines, size = self._number, [first.lstrip()], 0
        for line in rest:
            lines.append(line)
            if (size := size + len(line)) > MAX_JSON:
                raise BadLine(f"the JSON is larger than the limit of {format_size(MAX_JSON)}")
        text = "\n".join(lines)
        del lines
        while True:
            try:
                jobs, after = qstat_json.read_document(text)
            except qstat_json.BadJson as error:
                self._complain(began + error.line - 1, str(error))
                break
            self.recognised = True
            for read_job in jobs:
                try:
                    yield from read_job()
                except BadLine as error:
                    self._complain(began, str(error))
            # What follows is another document, as from a loop over jobs, or other formats.
            following = re.search(r"^[ \t]*\{", after, re.MULTILINE)
            began = self._number - after.count("\n")
            for line in after[: following.start() if following else None].split("\n"):
                yield from self._read_line(self._within_bounds(line))
            if not following:
                break
            began += after.count("\n", 0, following.start())
            text = after[following.start() :].lstrip()

    def _read_line(self, line: str) -> Iterator[Clue]:
        if self._entry and _MORE_PAIRS.match(line):
            self._entry = self._entry[0], f"{self._entry[1]} {line.strip()}"[:MAX_VALUE]
            return
        if self._row and line[:2].isspace() and not pbs_logs.TRACEJOB_ROW.match(line.lstrip()):
            source, text = self._row
            self._row = source, f"{text.rstrip()} {line.strip()}"[:MAX_VALUE]
            return
        yield from self._end_row()
        is_of_the_queue = self._may_be_of_the_queue(line) and self._queue.take(line)
        yield from self._queue.clues()
        if is_of_the_queue:
            self.recognised, self._name = True, ""
        elif field := seff.FIELD.fullmatch(line):
            self._seff[field[1]] = field[2].strip()
        elif heading := _HEADING.fullmatch(line):
            yield from self._end_stanza()
            self._jobid, self._table, self.recognised = heading[1][:MAX_TEXT], None, True
        elif self._take_attribute(line):
            self.recognised = True
        elif pbs_logs.RESAVED_LINE.match(line):
            raise BadLine("a spreadsheet has changed its separators or quotes; give PBS's own log")
        elif pbs_logs.LOG_LINE.fullmatch(line.strip()):
            self._entry, self.recognised = (self._number, line.strip()), True
        elif row := pbs_logs.TRACEJOB_ROW.fullmatch(line.strip()):
            self._row, self.recognised = (row[1], row[2]), True
        elif clue := self._read_table(line) or self._read_loose_text(line):
            self.recognised = True
            yield clue

    def _may_be_of_the_queue(self, line: str) -> bool:
        """Rule out a log's many lines, sacct's rows, and a part of a variable's value."""
        is_in_a_value = self._name == "Variable_List" or (self._name and line[:1] == "\t")
        is_of_sacct = self._table and self._table.may_be_row(line)
        return not (is_in_a_value or is_of_sacct or (line[2:3] == line[5:6] == "/"))

    def _take_attribute(self, line: str) -> bool:
        """qstat's `name = value`, or the rest of a value that it folded."""
        match = _ATTRIBUTE.match(line)
        indent = len(line[: len(line) - len(line.lstrip())].expandtabs())
        is_folded = indent > self._indent or (not match and self._may_be_folded and line.strip())
        # Pasting often loses the indentation of the first line only.
        if match and (not self._name or not is_folded or _WANTED.match(match[2])):
            if self._name == "Variable_List" and indent != self._indent:
                return True
            if not (self._jobid or self._attributes or _WANTED.match(match[2])):
                self._name, self._indent, self._is_kept = match[2], indent, False
                return False
            self._began_at = self._began_at or self._number
            self._name, self._indent = match[2], indent
            self._is_kept = bool(_WANTED.match(self._name)) and not self._may_be_a_variable()
            if self._is_kept:
                self._attributes[self._name] = line[match.end() :]
            elif not _WANTED.match(self._name):  # that it is there tells PBS from Torque
                self._attributes[self._name] = ""
        elif self._name and is_folded:
            if self._is_kept and len(self._attributes.get(self._name, "")) < MAX_VALUE:
                piece = line[1:] if line.startswith("\t") else line.lstrip()
                self._attributes[self._name] = self._attributes.get(self._name, "") + piece
        elif self._name != "Variable_List" or not line:  # only that one holds line breaks
            self._name, self._may_be_folded = "", False
            return False
        may_be_long = self._name in ("exec_host", "comment", "Resource_List.select")
        self._may_be_folded = may_be_long and len(line) >= FOLDED_AT
        return bool(self._attributes)

    def _may_be_a_variable(self) -> bool:
        """A line of a variable's value can look just like an attribute.

        qstat prints names before Variable_List, and nothing twice except by such a line.
        """
        names = list(self._attributes)
        if "Variable_List" not in names:
            return False
        return self._name in _NAMES or self._name in names[: names.index("Variable_List")]

    def _read_table(self, line: str) -> Clue | None:
        before, self._maybe_header = self._maybe_header, []
        if len(line) < 10_000 and (header := sacct.header_in(line)):
            names, delimiter = header
            self._table = sacct.Table(names, None, delimiter) if delimiter else None
            self._maybe_header = [] if self._table else names
        elif before and sacct.is_ruler(line):
            self._table = sacct.Table(before, line)
        elif before and before[0].lower().startswith("jobid") and sacct.starts_with_job_id(line):
            raise BadLine("no | or dashes mark sacct's columns; save the output of `sacct -P`")
        elif self._table:
            return self._table.read(line)
        else:
            row = sacct.headerless_row(line)
            return self._headerless.read_row(row) if row else None
        self.recognised = True
        return None

    def _read_loose_text(self, line: str) -> Clue | None:
        """A message in a job's output, or a line of PBS's mail."""
        if clue := read_message(line):
            clue.jobid = clue.jobid or self._jobid
            return clue
        if _FIGURE.search(line) and "Variable_List" not in line:
            pairs = read_pairs(re.sub(r"(?<=\w) = ", "=", line))
            if figures := {name: value for name, value in pairs.items() if _FIGURE.match(name)}:
                if not self._jobid and any(
                    self._attributes.get(name, value) != value for name, value in figures.items()
                ):
                    raise BadLine(
                        "its figures differ from those above, and no job id tells the jobs apart; "
                        "give whole lines, or one job at a time"
                    )
                self._attributes |= figures
                self._began_at, self.recognised = self._began_at or self._number, True
        elif self._jobid and (field := _MAIL_FIELD.fullmatch(line)):
            self._attributes[_MAIL_NAMES[field[1]]] = field[2]
        elif found := re.search(r"\bcpupercent\W{1,4}(?:of |is )?(\d{1,12})\b", line):
            return Clue(self._jobid).set(scheduler="pbs", cpupercent=int(found[1]))
        elif not self.recognised and (other := _OTHER_SCHEDULERS.search(line)):
            self.other_scheduler = other.lastgroup
        return None

    def _end_row(self) -> Iterator[Clue]:
        if self._entry:
            (number, text), self._entry = self._entry, None
            try:
                yield from filter(None, [pbs_logs.read_log_line(text)])
            except BadLine as error:
                self._complain(number, str(error))
        if row := self._row:
            self._row = None
            try:
                yield from filter(None, [pbs_logs.read_tracejob_row(self._jobid, *row)])
            except BadLine as error:
                self._complain(self._number, str(error))

    def _end_stanza(self) -> Iterator[Clue]:
        attributes = {name: value.strip() for name, value in self._attributes.items()}
        jobid, began_at = self._jobid, self._began_at
        self._jobid, self._attributes, self._name, self._began_at = None, {}, "", 0
        of_seff, self._seff = self._seff, {}
        try:
            if attributes:
                yield clue_of(jobid, attributes).set(likely_scheduler="pbs")
            elif of_seff.keys() & {"CPU Utilized", "Memory Utilized", "User/Group"} or (
                "(exit code " in of_seff.get("State", "")
            ):
                self.recognised = True
                yield seff.clue_of(jobid, of_seff)
        except BadLine as error:
            self._complain(began_at or self._number, f"in the job that starts here, {error}")
