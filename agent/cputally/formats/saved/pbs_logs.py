"""Lines of PBS's accounting logs and daemon logs, and the rows that tracejob makes of them."""

import re

from cputally.formats.saved.clue import Clue, deletion_in
from cputally.formats.saved.messages import read_message
from cputally.formats.saved.pbs_attributes import clue_of, read_pairs

_DATE = r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?"
# grep puts the file's name before each line.
LOG_LINE = re.compile(rf"(?:[^\s;]*:)?{_DATE};([^;]{{1,8}});([^;]*);(.*)", re.ASCII | re.DOTALL)
# A spreadsheet takes a log for a table, and saves it with quotes or with other separators.
RESAVED_LINE = re.compile(
    rf'"?{_DATE}(?:";"|"?[,\t]"?)(?:[A-Z]"?[;,\t]"?\d|[\da-f]{{4}}"?[;,\t]"?(?:pbs_|Server@))'
    rf'|{_DATE};[A-Z];[^;]*;"',
    re.ASCII,
)
TRACEJOB_ROW = re.compile(rf"{_DATE} +([SLMA]) +(.*)", re.ASCII | re.DOTALL)
_JOB_ID = re.compile(r"\d+(?:\[\d*\]|-\d+)?(?:\.\S+)?", re.ASCII)


def read_log_line(line: str) -> Clue | None:
    match = LOG_LINE.fullmatch(line)
    assert match
    kind, subject, text = match.groups()
    if len(kind) == 1:
        return _accounting_record(kind, subject, text) if _JOB_ID.fullmatch(subject) else None
    about, _, text = text.partition(";")
    jobid, _, text = text.partition(";")
    if about != "Job":  # a hook's lines name their job at the start of the text
        jobid, _, text = text.partition(";")
    return _daemon_text(jobid, text) if _JOB_ID.fullmatch(jobid) else None


def read_tracejob_row(jobid: str | None, source: str, text: str) -> Clue | None:
    """tracejob leaves out an accounting record's type, so that is told from its keys."""
    if source != "A":
        return _daemon_text(jobid, text)
    pairs = read_pairs(text)
    kind = (
        "E" if "end" in pairs else "S" if "start" in pairs else "D" if "requestor" in pairs else ""
    )
    return _accounting_record(kind, jobid, text)


def _accounting_record(kind: str, jobid: str | None, text: str) -> Clue | None:
    if kind == "D":
        return Clue(jobid).set(deleted=deletion_in(text), likely_scheduler="pbs")
    if kind == "A":
        clue = read_message(text) or Clue()
        clue.jobid = jobid
        return clue.set(likely_scheduler="pbs", fallbacks={"state": "finished"})
    if kind not in ("S", "E", "R"):
        return None
    pairs = read_pairs(text)
    clue = clue_of(jobid, pairs).set(likely_scheduler="pbs")
    clue.run = clue.fields.get("start")
    if kind == "S":  # a day's log may end while the job runs, so that proves no state
        return clue
    if kind == "R" and not clue.run:  # Torque's is bare
        return None
    return clue.set(state="finished", outcome="requeued" if kind == "R" else None)


def _daemon_text(jobid: str | None, text: str) -> Clue | None:
    if text.startswith("Exit_status="):
        clue = clue_of(jobid, read_pairs(text))
        return clue.set(state="finished", likely_scheduler="pbs")
    if message := read_message(text):
        message.set(likely_scheduler="pbs").jobid = jobid
    return message
