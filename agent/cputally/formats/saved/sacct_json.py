"""`sacct --json`, turned into the rows that sacct would have printed.

Each version wraps numbers and states in its own way. Every number comes here as text.
"""

from collections.abc import Iterator
from typing import Any

from cputally.formats.saved import sacct
from cputally.formats.saved.clue import BadLine, Clue, whole_number
from cputally.util.text import text_of_json
from cputally.util.units import format_hms

UNSET = 0xFFFFFFFE  # and above, in versions that print Slurm's own marks for no value
_OF_A_JOB = {
    "jobidraw": "job_id",
    "jobname": "name",
    "user": "user",
    "account": "account",
    "partition": "partition",
    "qos": "qos",
    "cluster": "cluster",
    "nodelist": "nodes",
    "reservation": "reservation.name",
    "reason": "state.reason",
    "comment": "comment.job",
    "submitline": "submit_line",
    "reqcpus": "required.CPUs",
    "submit": "time.submission",
    "eligible": "time.eligible",
    "start": "time.start",
    "end": "time.end",
    "timelimitraw": "time.limit",
}


def read_job(job: Any) -> Iterator[Clue]:
    """Yield the clues of one entry of `jobs`, and of its steps. Raises BadLine."""
    if not _text(job, "job_id") or not isinstance(_at(job, "time"), dict):
        raise BadLine("this JSON is not sacct's; for a job that waits, use `scontrol show job ID`")
    row = {name: _text(job, path) for name, path in _OF_A_JOB.items()} | _shared(job)
    jobid = row["jobidraw"]
    if _number(job, "array.job_id") and (task := _text(job, "array.task_id")):
        jobid = f"{_text(job, 'array.job_id')}_{task}"
    elif _number(job, "het.job_id") and (offset := _text(job, "het.job_offset")):
        jobid = f"{_text(job, 'het.job_id')}+{offset}"
    row |= {"jobid": jobid, "reqtres": _tres(job, "tres.requested", "M")}
    row["state"] = _state(job, "state.current")
    if _number(job, "required.memory_per_cpu"):
        row["submitline"] += " --mem-per-cpu="
    table = sacct.Table([], None)
    yield table.read_row(row)
    steps = _at(job, "steps")
    for step in steps if isinstance(steps, list) else ():
        name = (_text(step, "step.id.step_id") or _text(step, "step.id")).rpartition(".")[2]
        peak = _tres(step, "tres.requested.max").partition("mem=")[2].partition(",")[0]
        yield table.read_row(
            _shared(step)
            | {
                "jobid": f"{jobid}.{name}",
                "jobname": _text(step, "step.name"),
                "state": _state(step, "state"),
                "ntasks": _text(step, "tasks.count"),
                "maxrss": peak,
                "tresusageintot": _tres(step, "tres.requested.total"),
            }
        )


def _shared(entry: Any) -> dict[str, str]:
    """Return the cells that a job and a step both have."""

    def seconds(part: str) -> float:
        return (
            _number(entry, f"time.{part}.seconds")
            + _number(entry, f"time.{part}.microseconds") / 1e6
        )

    used = seconds("total") or seconds("user") + seconds("system")
    signal = _number(entry, "exit_code.signal.id") or _number(entry, "exit_code.signal.signal_id")
    status = _number(entry, "exit_code.return_code")
    return {
        "elapsedraw": _text(entry, "time.elapsed"),
        "totalcpu": f"{format_hms(used)}.{int(used % 1 * 1000):03}",
        "exitcode": f"{status >> 8 if status > 255 else status}:{signal}",
        "alloctres": _tres(entry, "tres.allocated", "M"),
    }


def _at(entry: Any, path: str) -> Any:
    for name in path.split("."):
        entry = entry.get(name) if isinstance(entry, dict) else None
    return entry


def _text(entry: Any, path: str) -> str:
    value = _at(entry, path)
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    if not isinstance(value, str):
        return ""
    return "" if value in (str(UNSET), str(UNSET + 1)) else text_of_json(value)


def _number(entry: Any, path: str) -> int:
    return max(whole_number(_text(entry, path)) or 0, 0)


def _state(entry: Any, path: str) -> str:
    value = _at(entry, path)
    return text_of_json(value[:1] if isinstance(value, list) else value or "")


def _tres(entry: Any, path: str, memory_unit: str = "") -> str:
    items = _at(entry, path)
    pairs = []
    for item in items if isinstance(items, list) else ():
        name = "/".join(filter(None, (_text(item, "type"), _text(item, "name"))))
        pairs.append(f"{name}={_text(item, 'count')}{memory_unit if name == 'mem' else ''}")
    return ",".join(pairs)
