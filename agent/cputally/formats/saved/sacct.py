"""`sacct`, with `-P`, `-p` or fixed widths. Users choose the fields, so it goes by the header."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cputally.formats.saved.clue import BadLine, Clue, local_date, text_value, whole_number
from cputally.formats.saved.messages import SLURM_STATES
from cputally.model.attempt import GPU_SHARES
from cputally.model.outcome import STARTS_AGAIN
from cputally.model.steps import STANDING_STEPS, Step

_FIELDS = """
    jobid jobidraw jobname user account partition cluster state exitcode submit start end elapsed
    elapsedraw timelimit timelimitraw totalcpu usercpu systemcpu cputime cputimeraw alloccpus ncpus
    reqcpus nnodes allocnodes ntasks nodelist maxrss reqmem alloctres reqtres tresusageintot
    qos reservation eligible
""".split()  # noqa: SIM905
_OPEN_STATES = {"PENDING": "queued", "RUNNING": "running", "SUSPENDED": "suspended"}
# A resized job goes on in its next row. A revoked one is a federation's copy that ran elsewhere.
_STATES = (*SLURM_STATES, *_OPEN_STATES, "RESIZING", "REVOKED")
# squeue's and scontrol's other names for those states.
SHORT_STATES = {
    **dict.fromkeys(("PD", "RH", "RF", "RD", "SE", "REQUEUE_HOLD", "SPECIAL_EXIT"), "PENDING"),
    **dict.fromkeys(("EXPEDITING", "REQUEUE_FED", "RESV_DEL_HOLD"), "PENDING"),
    **dict.fromkeys(("R", "CG", "CF", "SI", "SO", "RS", "COMPLETING", "CONFIGURING"), "RUNNING"),
    **dict.fromkeys(("COMPLETI", "CONFIGUR", "SIGNALING", "STAGE_OUT"), "RUNNING"),
    **dict.fromkeys(("S", "ST", "STOPPED"), "SUSPENDED"),
    "CD": "COMPLETED",
    "F": "FAILED",
    "CA": "CANCELLED",
    "TO": "TIMEOUT",
    "DL": "DEADLINE",
    "OOM": "OUT_OF_MEMORY",
    "NF": "NODE_FAIL",
    "BF": "BOOT_FAIL",
    "PR": "PREEMPTED",
    "RQ": "REQUEUED",
    "RV": "REVOKED",
}
# Users write these, and nothing escapes a | in them.
_FREE_TEXT = """
    jobname submitline constraints comment admincomment systemcomment extra workdir stdin stdout
    stderr container licenses
""".split()  # noqa: SIM905
_WORD, _COUNT, _TRES = r"[^\s=]*", r"[\d.]*[KMGTP?]?[cn]?", r"([\w/:.-]++=[\w.]++,?)*"
_SHAPES = {
    **dict.fromkeys(("user", "account", "partition", "cluster", "qos", "reservation"), _WORD),
    **dict.fromkeys(("alloccpus", "ncpus", "reqcpus", "nnodes", "ntasks", "maxrss"), _COUNT),
    **dict.fromkeys(("submit", "eligible", "start", "end"), r"[\dT :-]*|Unknown|None"),
    **dict.fromkeys(("elapsed", "totalcpu", "exitcode"), r"[\d:.-]*|INVALID"),
    **dict.fromkeys(("alloctres", "reqtres"), _TRES),
    **dict.fromkeys(("jobid", "jobidraw"), r"\d\S*"),
    "state": r"[A-Z_]+( by \d+)?",
    "nodelist": r"[\w.,\[\]-]*|None assigned",
}
MOST_READINGS = 1000  # of a row with too many delimiters
LONGEST_ROW = 4 << 20  # Slurm keeps far less of any text
_JOB_ID = re.compile(r"(\d+(?:_\d+|_\[[^]]*\]?|_|\+\d+)?)(\.[\w+-]*)?(\+?)", re.ASCII)
_ROW_START = re.compile(r"\d[\w.+]*[|,;\t]", re.ASCII)
_TRES_PAIR = re.compile(r"[\w/:.-]++=[\w.:-]++")
_DEFAULT_COLUMNS = "jobid", "jobname", "partition", "account", "alloccpus", "state", "exitcode"
_NO_DATE = (None, "", "Unknown", "None", "N/A", "0")
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,9}):)?(\d{1,2}):(\d{1,2}(?:\.\d+)?)", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([KMGTP?]?)([cn]?)", re.ASCII)
_FLAG = re.compile(r" (-G|--(?:mem(?:-per-[cg]pu)?|cpus-per-gpu|gpus(?:-per-node)?)(?=[= ]))")
_OF_THE_REQUEST = frozenset(("reqcpus", "reqtres", "reqmem", "submitline", "comment"))
_SNAKEMAKE_RULE = re.compile(r"rule_(\w+?)(?:_wildcards_.*)?")
IMPORT_FIELDS = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,QOS,Reservation,State,ExitCode,Submit,Eligible,"
    "Start,End,Elapsed,Timelimit,TotalCPU,AllocTRES,NTasks,MaxRSS,NodeList,JobName"
)
_REVOKED = "This is a federation's copy of the job. Another of its clusters ran it."
_cut_rows = itertools.count()


class StepRow(NamedTuple):
    """What the row of a step tells. Zero is unknown."""

    memory: int
    tasks: float  # how many may each have used that memory
    elapsed: float  # zero too for a step that lasts as long as the job by its nature
    cput: float
    work: float  # cput, or failing that its user part
    listed: Step


def header_in(line: str) -> tuple[list[str], str | None] | None:
    """Return the names in sacct's header and its delimiter, if the line is one."""
    delimiter = next((each for each in "|,;\t" if each in line.strip()), None)
    names = split(line, delimiter) if delimiter else line.split()
    known = sum(name.strip().lower() in _FIELDS for name in names)
    is_header = known >= 2 and all(re.fullmatch(r"[A-Za-z+]*", name.strip()) for name in names)
    return (names, delimiter) if is_header else None


def split(line: str, delimiter: str) -> list[str]:
    """Split a line that a spreadsheet may have quoted: cell by cell, or as a whole."""
    line = line.strip(" \r")
    if '"' not in line or len(delimiter) > 1:
        return line.split(delimiter)
    try:
        (cells,) = csv.reader([line], delimiter=delimiter, strict=True)
    except csv.Error:  # a job's name has a quote of its own
        return line.split(delimiter)
    return cells if len(cells) > 1 else cells[0].split(delimiter)


def _with_lists_whole(cells: list[str]) -> list[str]:
    """Join again the lists of resources and of nodes that a comma has split."""
    lists: list[list[str]] = []
    is_in_brackets = False
    for cell in cells:
        last, name = lists[-1][-1] if lists else "", cell.partition("=")[0]
        # sacct sorts a list, and so the next one starts with one of these.
        is_first = name == "billing" or (name == "cpu" and not last.startswith("billing="))
        is_next_pair = not is_first and _TRES_PAIR.fullmatch(last) and _TRES_PAIR.fullmatch(cell)
        if is_next_pair or (is_in_brackets and cell[:1].isdecimal()):
            lists[-1].append(cell)
        else:
            lists.append([cell])
        is_in_brackets = cell.rfind("[") > cell.rfind("]") or (is_in_brackets and "]" not in cell)
    return list(map(",".join, lists))


def headerless_row(line: str) -> dict[str, str] | None:
    """Return the cells of a row of `sacct -n`, if the line has the shape of its default columns."""
    cells = line.strip().removesuffix("|").split("|") if "|" in line else line.split()
    cells = [cell for cell in cells if "|" in line or cell != "by"]
    if not 4 <= len(cells) <= len(_DEFAULT_COLUMNS) or not _JOB_ID.fullmatch(cells[0]):
        return None
    if not (cells[-3].isdecimal() and _state(cells[-2]) and re.fullmatch(r"\d+:\d+", cells[-1])):
        return None
    if len(cells) < len(_DEFAULT_COLUMNS):  # spaces do not show which of the cells is empty
        cells[1:-3] = [cells[1] if len(cells) > 4 else "", "", ""]
    return dict(zip(_DEFAULT_COLUMNS, cells, strict=True))


def is_ruler(line: str) -> bool:
    return bool(re.fullmatch(r" *-{2,}(?: +-+)+ *", line))


def starts_with_job_id(line: str) -> bool:
    return any(map(_JOB_ID.fullmatch, line.split()[:1]))


class Table:
    """The rows that follow one header."""

    def __init__(self, names: list[str], ruler: str | None, delimiter: str = "|") -> None:
        self._names = [name.strip().lower() for name in names]
        self._delimiter = delimiter
        self._has_usage = not names or any(name.startswith("tresusagein") for name in self._names)
        self._columns = [each.span() for each in re.finditer("-+", ruler)] if ruler else None
        self._job: Clue | None = None  # of the latest job's row, which its steps follow
        if self._columns and len(self._columns) != len(names):
            raise BadLine(
                "sacct's header and the dashes below it have different numbers of columns"
            )

    def is_plain_row(self, line: str) -> bool:
        """Tell whether the line is surely one of its rows, and of no other format."""
        has_every_cell = line.count(self._delimiter) == len(self._names) - 1
        return has_every_cell and not self._columns and bool(_ROW_START.match(line))

    def breaks_off(self, line: str) -> bool:
        """Tell whether the line ends in free text, before its row does. `--wrap` can do that."""
        column = line.count(self._delimiter)
        is_short = not self._columns and 0 < column < len(self._names) - 1
        if not (is_short and self._names[column] in _FREE_TEXT):
            return False
        return line[:1].isdecimal() or not self._names[0].startswith("jobid")  # or it is prose

    def whole_row(self, line: str, following: Iterator[str]) -> list[str]:
        """Return such a row as one line, or if it has no end, the lines that were looked at."""
        lines, in_a_row = [line], len(self._names) - 1
        missing = in_a_row - line.count(self._delimiter)
        room = LONGEST_ROW - len(line)
        for more in following:
            lines.append(more)
            found, room = more.count(self._delimiter), room - len(more) - 1
            if found >= in_a_row or room < 0:
                break
            if (missing := missing - found) <= 0:
                return [" ".join(lines)]
        return lines

    def may_be_row(self, line: str) -> bool:
        return not self._columns and line.count(self._delimiter) >= len(self._names) - 1

    def read(self, line: str) -> Clue | None:
        """Return what a row tells, or None for a line that is no row. Raises BadLine."""
        cells = self._fixed_cells(line) if self._columns else self._parsable_cells(line)
        if cells is None:
            return None
        return self.read_row(
            dict(zip(self._names, map(str.strip, cells), strict=True)), "+" in line
        )

    def read_row(self, row: dict[str, str], may_be_cut: bool = True) -> Clue:
        """Return what the cells of a job or a step tell. Raises BadLine."""
        given = row.get("jobid") or row.get("jobidraw")
        match = _JOB_ID.fullmatch(given or "0")
        if not match:
            raise BadLine("its JobID is not a job id")
        is_cut = bool(match[3]) and not match[2]
        is_step = bool(match[2]) or (
            (is_cut or not given)
            and (
                row.get("jobname") in STANDING_STEPS
                or bool(row.get("maxrss"))
                or _lacks_job_cells(row)
            )
        )
        if is_step and is_cut:
            if not (self._job and (self._job.jobid or "").startswith((given or "").rstrip("+"))):
                raise BadLine("this step's id is cut short, and its job is not above it")
            given = self._job.jobid
        # A cell that was cut short is unknown. A state can still be told by its beginning.
        if may_be_cut:
            row = {n: c for n, c in row.items() if n in ("state", "jobname") or not c.endswith("+")}
        jobid = given and (given if is_cut else match[1])
        if is_step:
            return self._step(jobid, (match[2] or "").lstrip("."), row)
        self._job = _job(jobid, row)
        self._job.scope = (
            f"row {next(_cut_rows)}" if is_cut or not given else row.get("cluster", "")
        )
        if is_cut:
            self._job.set(doubts=["sacct cut this job's id short. `sacct -P` prints it whole."])
        return self._job

    def _parsable_cells(self, line: str) -> list[str] | None:
        cells = split(line, self._delimiter)
        if len(cells) == len(self._names) and cells[0]:
            return cells
        if '"' in line and line.count(self._delimiter) == len(self._names) - 1 > len(cells) - 1:
            return line.split(self._delimiter)  # the quotes are the user's, in two of its cells
        if self._delimiter != "|" and len(cells) != len(self._names):
            if self._names[0].startswith("jobid") and not _JOB_ID.match(cells[0]):
                return None  # prose has commas too
            cells = _with_lists_whole(cells) if self._delimiter == "," else cells
        if not any(cells):
            return None
        if len(cells) in (1, len(self._names)):
            return cells if len(cells) > 1 else None
        lists = ("nodelist", "partition") if self._delimiter == "," else ()
        free = [at for at, name in enumerate(self._names) if name in (*_FREE_TEXT, *lists)]
        if (surplus := len(cells) - len(self._names)) < 0 or not free:
            raise BadLine(f"it has {len(cells)} fields, and sacct's header has {len(self._names)}")
        if len(free) == 1:
            return self._joined(cells, free * surplus)
        # Try each way to put the surplus in the free text, and keep those that fit the rest.
        readings = {}
        if math.comb(surplus + len(free) - 1, surplus) <= MOST_READINGS:
            for places in itertools.combinations_with_replacement(free, surplus):
                row = dict(zip(self._names, self._joined(cells, places), strict=True))
                if all(re.fullmatch(_SHAPES.get(name, ".*"), row[name]) for name in row):
                    read = (row[name] for name in row if name in _FIELDS and name != "jobname")
                    readings[tuple(read)] = places
        if len(readings) != 1:
            raise BadLine(
                f"a {self._delimiter} in its text leaves its other fields in doubt; ask sacct for "
                "only one field of free text, such as JobName"
            )
        return self._joined(cells, *readings.values())

    def _joined(self, cells: list[str], places: Sequence[int]) -> list[str]:
        """Return the cells, with one more joined to a column for each time it is in `places`."""
        rest, more = iter(cells), Counter(places)
        widths = (1 + more[column] for column in range(len(self._names)))
        return [self._delimiter.join(itertools.islice(rest, width)) for width in widths]

    def _fixed_cells(self, line: str) -> list[str] | None:
        assert self._columns
        words = line.split()
        if not words or (self._names[0].startswith("jobid") and not _JOB_ID.fullmatch(words[0])):
            return None
        text = line.rstrip()
        if not text.isascii():  # sacct pads by bytes
            text = text.encode().decode("latin-1")
        gaps = (text[end : end + 1] for _, end in self._columns)
        if self._columns[1][0] < len(text) <= self._columns[-1][1] and not "".join(gaps).strip():
            cells = (text[start:end] for start, end in self._columns)
            return [cell.encode("latin-1").decode(errors="replace") for cell in cells]
        if len(words) == len(self._names):  # mail may have squeezed the spaces
            return words
        if not self._names[0].startswith("jobid") and not any(map(_JOB_ID.fullmatch, words)):
            return None
        raise BadLine("it is out of line with sacct's header; save the output of `sacct -P`")

    def _step(self, jobid: str | None, step: str, row: Mapping[str, str]) -> Clue:
        job = self._job
        if job and (job.jobid == jobid or (job.jobid or "+").endswith("+")):
            clue = Clue(job.jobid, run=job.run, scope=job.scope, is_row=True)
        else:
            clue = Clue(jobid, scope=row.get("cluster", ""))
        tasks, state = _count(row.get("ntasks")), _state(row.get("state"))
        total = size(_tres(row.get("tresusageintot")).get("mem"))
        step_id = step if step in STANDING_STEPS else _whole_id(step, row.get("jobname"))
        is_ordinary = step_id in STANDING_STEPS
        is_parallel = not is_ordinary and tasks != 1
        is_per_task = is_parallel and not total
        ncpus = whole_number(row.get("alloccpus") or row.get("ncpus"))
        at_most, outcome = tasks or ncpus, SLURM_STATES.get(state or "")
        memory, used, elapsed = total or size(row.get("maxrss")), _used(row), _elapsed(row)
        figures = StepRow(
            memory=memory or 0,
            tasks=(at_most or math.inf) if is_per_task else 1,
            elapsed=0 if is_ordinary else elapsed or 0,
            cput=used or 0,
            work=used or _work(row),
            listed=Step(
                id=step_id,
                name=text_value(row.get("jobname")) or step_id,
                cput=used,
                walltime=elapsed,
                # MaxRSS is only the largest task's.
                memory_needed_bytes=None if is_per_task else memory or None,
                outcome=outcome,
                exit_status=_exit_status(row.get("exitcode"), outcome),
                ncpus=ncpus or _count(_tres(row.get("alloctres")).get("cpu")),
                task_count=tasks,
            ),
        )
        if not is_ordinary:
            clue.set(failed_step=_failure(step, state, row.get("exitcode", "")))
        if self._has_usage:
            clue.set(gpu_activity=_gpu_activity(row))
        return clue.set(
            scheduler="slurm",
            step_rows={step if step and step[-1] != "+" else tuple(row.values()): figures},
            tasks_at_most=at_most if is_per_task and not tasks else None,
            step_tasks=tasks if is_parallel else None,
            oom_kills=1 if state == "OUT_OF_MEMORY" else None,
        )


def _whole_id(step: str, name: str | None) -> str:
    """Return a step's id, even if sacct cut it short: 12345678.ba+ is the batch step."""
    if start := step.rstrip("+"):
        return next((each for each in STANDING_STEPS if each.startswith(start)), step[:40])
    return name if name in STANDING_STEPS else "?"


@lru_cache(maxsize=1024)
def _exit_status(text: str | None, outcome: str | None) -> int | None:
    """Return it as a shell would. Slurm makes one up for other outcomes than these two."""
    status = re.fullmatch(r"(\d{1,3}):(\d{1,3})", text or "")
    if not status or outcome not in ("completed", "failed"):
        return None
    return 128 + int(status[2]) if int(status[2]) else int(status[1])


def _lacks_job_cells(row: Mapping[str, str]) -> bool:
    """Tell whether the cells that only a job's own row fills are there, and empty."""
    cells = [row[name] for name in ("partition", "user", "timelimit") if name in row]
    return bool(cells) and not any(cells)


def _gpu_activity(row: Mapping[str, str]) -> int | None:
    """Return 1 if a step was seen to use a GPU, 0 if it was seen not to, and else None."""
    for name in "tresusageintot", "tresusageinmax", "tresusageinave":
        if "gres/gpuutil" in (used := _tres(row.get(name))):
            return int(bool(size(used["gres/gpuutil"]) or size(used.get("gres/gpumem"))))
    return None


def live_job(jobid: str | None, row: dict[str, str]) -> Clue:
    """Return what another command says of a job's latest attempt, given as sacct's cells."""
    state = row.get("state", "")
    clue = _job(jobid, row | {"state": SHORT_STATES.get(state, state)})
    if clue.fields.get("state") == "queued":
        clue.set(expected_start=local_date(row.get("start")))
    if "wait_reason" in clue.fields:
        clue.set(wait_reason_is_old=False)
    clue.run, clue.is_row = None, False
    return clue


def _failure(step: str, state: str | None, status: str) -> str | None:
    """Return what went wrong with a step that a script started, and may have ignored."""
    if state not in ("FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL"):
        return None
    code, _, signal = status.partition(":")
    step = f"step {step}" if step else "a step"
    if number := whole_number(signal):
        return f"signal {number} killed {step}"
    how = f"failed with exit status {code}" if whole_number(code) else f"ended as {state}"
    return f"{step} {how}"


def _job(jobid: str | None, row: Mapping[str, str]) -> Clue:
    state = _state(row.get("state"))
    outcome = "cancelled" if state == "REVOKED" else SLURM_STATES.get(state or "")
    has_ended = bool(outcome) or state == "RESIZING"
    tres = _tres(row.get("reqtres")) | _tres(row.get("alloctres"))
    walltime = _elapsed(row)
    allocated = duration(row, "cputime") or _count(row.get("cputimeraw"))
    counts = (row.get("alloccpus"), row.get("ncpus"), tres.get("cpu"), row.get("reqcpus"))
    ncpus = next(filter(None, map(_count, counts)), None)
    ncpus = ncpus or (round(allocated / walltime) if allocated and walltime else None)
    hosts = _count(row.get("nnodes") or row.get("allocnodes") or tres.get("node"))
    if not hosts and re.fullmatch(r"[\w.-]+", row.get("nodelist", "")):
        hosts = 1
    minutes = _count(row.get("timelimitraw"))
    signal = whole_number(row.get("exitcode", "").partition(":")[2])
    start, end = local_date(row.get("start")), local_date(row.get("end")) if has_ended else None
    # Slurm gives a job that was cancelled in the queue a Start of None, or one equal to its End.
    had_nodes = row["nodelist"] != "None assigned" if "nodelist" in row else row.get("alloctres")
    if state == "PENDING" or (
        outcome in ("cancelled", "timeout") and not (walltime or had_nodes) and start == end
    ):
        start = None
    gpu_count, gpu_types = _gpus(tres)
    submitted = local_date(row.get("submit"))
    clue = Clue(jobid, is_row=True).set(
        scheduler="slurm",
        raw_id=row.get("jobidraw") or None,
        state="finished" if has_ended else _OPEN_STATES.get(state or ""),
        outcome=outcome,
        was_resized=state == "RESIZING" or None,
        doubts=[_REVOKED] if state == "REVOKED" else None,
        exit_status=_exit_status(row.get("exitcode"), outcome),
        name=text_value(row.get("jobname")),
        user=text_value(row.get("user")),
        account=text_value(row.get("account")),
        queue=text_value(row.get("partition")),
        qos=text_value(row.get("qos")),
        reservation=text_value(row.get("reservation")),
        submitted=submitted,
        eligible=local_date(row.get("eligible")),
        start=start,
        end=end,
        ncpus=ncpus,
        host_count=hosts or None,
        host_names=[nodes] if (nodes := row.get("nodelist")) and " " not in nodes else None,
        gpu_count=gpu_count,
        gpu_types=gpu_types,
        billing=_count(tres.get("billing")),
        memory_limit=size(tres.get("mem")) or _requested_memory(row.get("reqmem"), ncpus, hosts),
        walltime_limit=duration(row, "timelimit") or (minutes and minutes * 60) or None,
        walltime=None if state == "PENDING" else walltime,
        work=_work(row),
        cput=_used(row) if has_ended or not state else None,  # a step counts only once it has ended
        # Slurm misses the time of a killed step's child processes.
        cput_is_lower_bound=outcome not in ("completed", "failed", None) or bool(signal),
    )
    if not (start and end and submitted):
        reason = None if start else text_value(row.get("reason"))
        clue.set(
            wait_reason=reason,
            wait_reason_is_old=True if reason else None,
            unread_date=_unread_date(row),
        )
    if not _OF_THE_REQUEST.isdisjoint(row):
        _add_how_it_asked(clue, row)
    # Two attempts can both have the Start `None`, but not the same Submit.
    clue.run = (row.get("start") and (row["start"], row.get("submit"))) or (
        outcome if outcome in STARTS_AGAIN else "last",
        walltime,
    )
    return clue


def _add_how_it_asked(clue: Clue, row: Mapping[str, str]) -> None:
    requested = _count(row.get("reqcpus") or _tres(row.get("reqtres")).get("cpu")) or 0
    rule = _SNAKEMAKE_RULE.fullmatch(row.get("comment", ""))
    clue.set(
        ncpus_requested=requested if 0 < requested < clue.fields.get("ncpus", 0) else None,
        request_flags=_request_flags(row.get("submitline"), row.get("reqmem")) or None,
        workflow_rule=text_value(rule[1]) if rule else None,
    )


def _unread_date(row: Mapping[str, str]) -> str | None:
    dates = ((name, row.get(name)) for name in ("submit", "start", "end"))
    unread = (
        f"{name} {text!r}" for name, text in dates if text not in _NO_DATE and not local_date(text)
    )
    return next(unread, None)


def _request_flags(submit_line: str | None, memory: str | None) -> list[str]:
    flags = _FLAG.findall(submit_line) if submit_line else []
    if memory and memory[-1] in "cn":
        flags.append("--mem-per-cpu" if memory[-1] == "c" else "--mem")
    return flags and sorted({"--gpus" if flag == "-G" else flag for flag in flags})


def _gpus(tres: Mapping[str, str]) -> tuple[int | None, dict[str, int] | None]:
    """Return its GPUs, and how many it has of each named type and of each kind of share."""
    counts: dict[str, dict[str, int]] = {}
    for name in tres:
        if name.startswith("gres/") and (number := _count(tres[name])):
            kind, _, model = name.removeprefix("gres/").partition(":")
            counts.setdefault(kind, {})[model] = number
    totals = {kind: own.get("") or sum(own.values()) for kind, own in counts.items()}
    types = {model: number for model, number in counts.get("gpu", {}).items() if model}
    types |= {kind: totals[kind] for kind in GPU_SHARES if kind in totals}
    return totals.get("gpu"), types or None


# Most cells repeat from row to row.
@lru_cache(maxsize=1024)
def _state(text: str | None) -> str | None:
    name = (text or "").partition(" ")[0].rstrip("+")
    states = [state for state in _STATES if state.startswith(name)]
    return states[0] if len(states) == 1 else None


@lru_cache(maxsize=1024)
def _tres(text: str | None) -> dict[str, Any]:
    return dict(pair.partition("=")[::2] for pair in text.split(",")) if text else {}


@lru_cache(maxsize=1024)
def _count(text: str | None) -> int | None:
    """Slurm may shorten a count too: 1K is 1024."""
    return size(text) if text and text[-1] not in "cn" else None


def _used(row: Mapping[str, str]) -> float | None:
    """Return its CPU time. `sacct -X` prints zero for every job, so zero is unknown."""
    if total := duration(row, "totalcpu"):
        return total
    user, system = duration(row, "usercpu"), duration(row, "systemcpu")
    return None if user is None or system is None else user + system or None


def _work(row: Mapping[str, str]) -> float:
    return _used(row) or duration(row, "usercpu") or 0


def _elapsed(row: Mapping[str, str]) -> float | None:
    elapsed = duration(row, "elapsed")
    return _count(row.get("elapsedraw")) if elapsed is None else elapsed


def duration(row: Mapping[str, str], name: str) -> float | None:
    try:
        return _seconds(text) if (text := row.get(name)) else None
    except ValueError:
        raise BadLine(f"its {name} is not a time like 01:30:00") from None


@lru_cache(maxsize=4096)
def _seconds(text: str) -> float | None:
    if text.lower() in ("unlimited", "partition_limit", "invalid", "unknown", "none"):
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@lru_cache(maxsize=1024)
def size(text: str | None) -> int | None:
    match = _SIZE.fullmatch(text or "")
    if not match or match[2] == "?":
        return None
    return round(float(match[1]) * (1 << 10 * " KMGTP".index(match[2] or " ")))


def _requested_memory(text: str | None, ncpus: int | None, hosts: int | None) -> int | None:
    """Before Slurm 21.08 it is for each CPU or each node, and since then for the whole job."""
    times = {"c": ncpus, "n": hosts or 1}.get((text or "")[-1:], 1)
    amount = size(text)
    return amount * times if amount and times else None
