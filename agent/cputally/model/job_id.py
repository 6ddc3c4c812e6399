"""The ids by which an owner knows a job: `16_1`, `16` for its array, `500` for `500.head`."""

import re

_ID = re.compile(r"(\d+)(?:_(\d+|\*)|\[(\d*)\])?(?:\.([A-Za-z][\w-]*)[\w.-]*)?", re.ASCII)
_COMPONENT = re.compile(r"(\d{1,12})\+(\d{1,6})", re.ASCII)


def owners_id(scheduler: str | None, jobid: str, array_id: str | None) -> str:
    """Slurm gives an array's task a number of its own, which its owner does not know."""
    return array_id if scheduler == "slurm" and array_id else jobid


def array_of(array_id: str) -> str:
    """Return the number of the array that a task is of, or a range of tasks such as 16_[3-9]."""
    return re.split(r"[_\[]", array_id)[0]


def task_of(jobid: str) -> str | None:
    """Return the array's task that an owner's id names, as in 16_1 or 501[3], if it names one."""
    name = jobid.partition(".")[0]
    return name if "_" in name or "[" in name else None


def number_of(jobid: str) -> str | None:
    """The number that every spelling of this id starts with, and every task of its array."""
    return match[1] if (match := _ID.fullmatch(jobid)) else None


def _split(jobid: str) -> tuple[str, str | None, str | None] | None:
    """The number, the index in an array, and the server's short name."""
    if not (match := _ID.fullmatch(jobid)):
        return None
    return match[1], (match[2] or match[3] or "").strip("*") or None, match[4]


def task_ids(asked: str) -> list[str]:
    """Return how each scheduler begins the id of the task that is asked for, if it is one."""
    number, index, _ = _split(asked) or (None, None, None)
    return [f"{number}_{index}", f"{number}[{index}]"] if index else []


def is_array_of(asked: str, jobid: str, array_id: str | None) -> bool:
    """Whether `asked` names a whole array, of which this job is a task."""
    wanted, task = _split(asked), _split(array_id or jobid)
    if not (wanted and task and task[1]):
        return False
    return wanted[:2] == (task[0], None) and is_named(asked, jobid, array_id)


def is_named(asked: str, jobid: str, array_id: str | None) -> bool:
    """Whether `asked` names this job, or its array."""
    if asked in (jobid, array_id):
        return True
    if not (wanted := _split(asked)):
        return False
    own = _split(jobid)
    if own and wanted[2] and own[2] and wanted[2].lower() != own[2].lower():
        return False
    return any(
        known and known[0] == wanted[0] and wanted[1] in (None, known[1])
        for known in (own, _split(array_id or ""))
    )


def id_of_component(asked: str) -> str | None:
    """Slurm numbers a heterogeneous job's components in a row, so `123+1` is job 124."""
    match = _COMPONENT.fullmatch(asked)
    return str(int(match[1]) + int(match[2])) if match else None
