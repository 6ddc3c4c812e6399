"""Picks out the lines about jobs that wait or were refused, and about the cluster around them."""

import re
from collections.abc import Callable, Iterator

from cputally.formats.saved import scontrol, slurm_tables
from cputally.formats.saved.clue import MAX_TEXT, BadLine, Clue
from cputally.model.site import Site

MOST_LINES = 500_000  # of one record; a QOS has some for each of its users
LONGEST_LINE = 20_000
_SQUEUE_ROW = re.compile(r"\s*\d\S* +\S+ +.+ (?:PD|R|CG|CF|S) +[\d:-]*\d:\d\d +\d+ +\S")
_WAITING_ROW = re.compile(r"\s*(\d[\d_+,%\[\]-]*) .* (?:PD|PENDING) .* \(([^()]+)\)\s*")
# A reason in prose counts only where it stands alone, or in brackets or quotes.
_BARE_REASON = re.compile(
    r"(?:^\s*|[Rr]eason[=: ] ?|[(`\"])((?:Assoc|QOS)(?:Grp|Max|Min)[A-Za-z]+"
    r"|DependencyNeverSatisfied"
    r"|(?:ReqNodeNotAvail|Nodes required for job are DOWN)[^)`\"]*+|launch failed requeued held"
    r"|Partition(?:Time|Node)Limit|JobHeld(?:User|Admin)|BadConstraints)(?:[)`\"]|\s*$)"
)
_PBS_COMMENT = re.compile(
    r"\s*(?:`comment = )?((?:Not Running: |Can Never Run: |job held, |Job held by )[^`]*+)`?\s*"
)
_QSTAT_HEADER = re.compile(r"\s*Job I[Dd] +(?:Name|Username) ")
_QSTAT_ROW = re.compile(r"\s*(\d[\w.\[\]-]*)\*? +\S+ +\S+ .* ([A-Z]) +\S+\s*")
_QSTAT_STATES = dict.fromkeys("QHWT", "queued") | dict.fromkeys("RBE", "running")
_QSTAT_STATES |= dict.fromkeys("FCX", "finished") | dict.fromkeys("SU", "suspended")
_SLURM_ERROR = re.compile(r"\b(sbatch|salloc|srun): (?:(?:error|fatal): +|(?=\w+ option))(.*)")
_SLURM_VERDICT = re.compile(
    r"(?:Batch job submission|Job submit/allocate) failed: |Unable to allocate resources: "
    r"|(?=.*(?:mutually exclusive|look like a batch script|DOS line breaks|script is empty))"
    # With these the command gives up by itself.
    r"|(?=Invalid (?:--|generic resource)|(?:unrecognized|invalid) option|Unable to open file)"
)
_QSUB_ERROR = re.compile(r"(?<![\w/-])qsub: +(?!waiting for job|job \S+ (?:ready|completed))(.+)")
_PBS_NODE = re.compile(r"\s+(?:Mom = |state = (?:free|job-|offline|down|resv-|state-unk|busy))")
# A quick test that spares most lines of a large log the patterns above.
_WORTH_READING = re.compile(r"[=(]|: |:\d\d |[a-z][A-Z]|[A-Z]{4}|Job I|[Jj]ob held|requeued held")


class QueueText:
    """Reads one file. `complain` hears why a record could not be read."""

    def __init__(self, site: Site, complain: Callable[[str], None]) -> None:
        self._site, self._complain = site, complain
        self._record: list[str] = []  # of scontrol
        self._table: slurm_tables.Table | None = None
        self._errors: list[str] = []  # of sbatch, before its verdict
        self._is_in_qstat = self._is_in_pbsnodes = False
        self._qstat_id: str | None = None
        self._previous = ""
        self._clues: list[Clue] = []

    def take(self, line: str) -> bool:
        """Tell whether the line is one of these. What it gives is then in `clues`."""
        previous, self._previous = self._previous, line
        if self._record and self._goes_on(line):
            if len(self._record) < MOST_LINES:
                self._record.append(line[:LONGEST_LINE])
            return True
        self.end_record()
        if self._errors and line.strip() and not _SLURM_ERROR.search(line):
            self._errors = []  # they were of another try
        if self._take_pbs_node(line, previous) or self._take_row(line):
            return True
        if not _WORTH_READING.search(line):
            return False
        if scontrol.STARTS.match(line) or line.lstrip().startswith("JobState="):
            self._record = [line[:LONGEST_LINE]]
            return True
        return self._take_header(line) or self._take_refusal(line) or self._take_reason(line)

    def clues(self) -> Iterator[Clue]:
        clues, self._clues = self._clues, []
        return iter(clues)

    @property
    def is_within_a_record(self) -> bool:
        return bool(self._record)

    def end_record(self) -> None:
        if lines := self._record:
            self._record = []
            try:
                self._clues += filter(None, [scontrol.read_record(lines, self._site)])
            except BadLine as error:
                self._complain(f"in the record before it, {error}")

    def _goes_on(self, line: str) -> bool:
        if scontrol.STARTS.match(line):
            return False
        # A QOS names each user on a line. Mail may put a blank line after every line.
        is_a_name = self._record[0].lstrip().startswith("QOS=") and re.fullmatch(r"\s+\S+", line)
        return bool(scontrol.GOES_ON.match(line) or is_a_name or not line.strip())

    def _take_pbs_node(self, line: str, previous: str) -> bool:
        is_name = bool(re.fullmatch(r"[\w.\[\]-]+\s*", previous))
        if is_name and _PBS_NODE.match(line):
            self._is_in_pbsnodes = True
            self._site.node_list += ["", previous]
        self._is_in_pbsnodes = self._is_in_pbsnodes and line[:1].isspace()
        if self._is_in_pbsnodes:
            self._site.node_list.append(line)
        return self._is_in_pbsnodes

    def _take_header(self, line: str) -> bool:
        if kind := slurm_tables.kind_of_header(line):
            self._table = slurm_tables.Table(kind, line, self._site)
            return True
        if _QSTAT_HEADER.match(line):
            self._is_in_qstat = True
            return True
        if len(line) < 1000 and _SQUEUE_ROW.match(line):  # with its header left out
            header = " ".join(slurm_tables.SQUEUE_DEFAULT)
            self._table = slurm_tables.Table("squeue", header, self._site)
            return self._take_row(line)
        return False

    def _take_row(self, line: str) -> bool:
        if self._is_in_qstat and len(line) < 1000 and (row := _QSTAT_ROW.fullmatch(line)):
            self._qstat_id, state = row[1], _QSTAT_STATES.get(row[2])
            self._clues.append(Clue(row[1]).set(likely_scheduler="pbs", state=state))
            return True
        if not (self._table and line.strip()) or len(line) > LONGEST_LINE:
            return False
        found = not slurm_tables.kind_of_header(line) and self._table.read(line)
        if isinstance(found, Clue):
            self._clues.append(found)
        elif not found:
            self._table = None
        return bool(found)

    def _take_reason(self, line: str) -> bool:
        if len(line) > 2000:
            return False
        if row := _WAITING_ROW.fullmatch(line):  # of squeue, with columns that nothing names
            self._clues.append(
                Clue(row[1]).set(scheduler="slurm", state="queued", wait_reason=row[2][:MAX_TEXT])
            )
            return True
        if found := _BARE_REASON.search(line):
            clue = Clue().set(scheduler="slurm")
        elif found := _PBS_COMMENT.fullmatch(line):
            clue = Clue(self._qstat_id).set(likely_scheduler="pbs")
        else:
            return False
        reason = found[1].strip()[:MAX_TEXT]
        self._clues.append(clue.set(fallbacks={"state": "queued"}, wait_reason=reason))
        return True

    def _take_refusal(self, line: str) -> bool:
        if found := _SLURM_ERROR.search(line):
            text, scheduler = found[2].strip(" '\"`")[:MAX_TEXT], "slurm"
            if not (verdict := _SLURM_VERDICT.match(text)):
                self._errors = [*self._errors[-2:], text]
                return False
            text, self._errors = "; ".join([*self._errors, text[verdict.end() :]]), []
        elif found := _QSUB_ERROR.search(line):
            text, scheduler = found[1].strip(" '`")[:MAX_TEXT], "pbs"
        else:
            return False
        # A refused job has no id, and is none of the others. Like refusals are told of once.
        self._clues.append(Clue(scope=f"row {text}").set(scheduler=scheduler, refusal=text))
        return True
