"""A job's attributes in PBS and Torque, which qstat, the logs and mail all name alike.

Only the attributes named here are ever looked at. So Variable_List, which may hold secrets, reaches
no output.
"""

import re
from collections.abc import Mapping

from cputally.formats.saved.clue import (
    BadLine,
    Clue,
    deletion_in,
    local_date,
    text_value,
    whole_number,
)
from cputally.model.attempt import Breach

_CTIME = "%a %b %d %H:%M:%S %Y"
_STATES = {"Q": "queued", "H": "queued", "W": "queued", "T": "queued", "R": "running"}
_STATES |= {"B": "running", "E": "running", "S": "suspended", "U": "suspended"}
_STATES |= {"F": "finished", "C": "finished", "X": "finished"}
_ONLY_IN_PBS = {"exec_vnode", "Resource_List.select", "resources_used.cpupercent", "project"}
_ONLY_IN_PBS |= {"stime", "resources_used.ncpus", "run_count", "eligible_time"}
_ONLY_IN_TORQUE = {"resources_used.energy_used", "submit_args", "fault_tolerant", "start_time"}
_ONLY_IN_TORQUE |= {"exit_status", "owner", "total_execution_slots", "Resource_List.neednodes"}
_PAIR = re.compile(r"""(?<![^\s;])([A-Za-z_][\w.]*+)=("[^"]*+"|'[^']*+'|\S*+)""")
_DURATION = re.compile(r"(?:(?:(?:(\d{1,6}):)?(\d{1,9}):)?(\d{1,9}):)?(\d{1,12}(?:\.\d+)?)", re.A)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([kmgtp]?)([bw]?)", re.ASCII | re.IGNORECASE)
EXCEEDED_RESOURCES = {
    "ncpus(burst)": "cpuburst",
    "ncpus(sum)": "cpuaverage",
    "vmem": "vmem",
    "mem": "mem",
}
EXCEEDED_RESOURCES |= {"cput": "cput", "walltime": "walltime"}


def read_pairs(text: str) -> dict[str, str]:
    """`user=alice account="a b"`, as in an accounting record."""
    return {
        name: value[1:-1] if value[:1] in "\"'" and value[1:].endswith(value[:1]) else value
        for name, value in _PAIR.findall(text)
    }


def clue_of(jobid: str | None, attributes: Mapping[str, str]) -> Clue:
    """Raises BadLine for a figure that is there but cannot be read."""
    get = attributes.get
    is_pbs = not _ONLY_IN_PBS.isdisjoint(attributes)
    is_torque = not is_pbs and not _ONLY_IN_TORQUE.isdisjoint(attributes)
    slots, hosts = _slots_and_hosts(get("exec_host"))
    select, nodes = get("Resource_List.select"), get("Resource_List.nodes")
    ncpus = _number(attributes, "Resource_List.ncpus") or _number(
        attributes, "resources_used.ncpus"
    )
    if select:
        ncpus = ncpus or _in_chunks(select, "ncpus", 1)
    elif not is_pbs:  # Torque lists slots, and may say ncpus=1 beside nodes=1:ppn=4
        ncpus = max(slots, _in_chunks(nodes, "ppn", 1), ncpus or 0) or _number(
            attributes, "Resource_List.procs"
        )
    memory, per_process = (
        _size(attributes, "Resource_List.mem"),
        _size(attributes, "Resource_List.pmem"),
    )
    memory = memory or _size(attributes, "req_information.total_memory.0")
    owner = get("user") or get("euser") or get("Job_Owner", "").partition("@")[0]
    clue = Clue(jobid).set(
        scheduler="pbs" if is_pbs else "torque" if is_torque or (nodes and not select) else None,
        state=_STATES.get(get("job_state", "")),
        pbs_status=_number(
            attributes, "Exit_status" if "Exit_status" in attributes else "exit_status"
        ),
        name=text_value(get("Job_Name") or get("jobname")),
        user=text_value(owner),
        account=text_value(get("Account_Name") or get("account")),
        queue=text_value(get("queue")),
        submitted=local_date(get("ctime"), _CTIME),
        eligible=local_date(get("etime"), _CTIME),
        reservation=text_value(get("resvname") or get("resvID")),
        start=local_date(get("start") or get("stime") or get("start_time"), _CTIME),
        end=local_date(get("end") or get("obittime") or get("comp_time"), _CTIME),
        run_count=whole_number(get("run_count") or get("start_count")) or None,
        ncpus=ncpus or slots or None,
        host_count=len(hosts) or None,
        host_names=hosts or None,
        gpu_count=whole_number(get("Resource_List.ngpus")) or _in_chunks(nodes, "gpus", 0) or None,
        select=select or (None if is_pbs else nodes),
        memory_limit=memory or (per_process and ncpus and per_process * ncpus) or None,
        walltime_limit=_duration(attributes, "Resource_List.walltime"),
        cput_limit=_duration(attributes, "Resource_List.cput"),
        cput=_duration(attributes, "resources_used.cput"),
        walltime=_duration(attributes, "resources_used.walltime"),
        cpupercent=_number(attributes, "resources_used.cpupercent"),
        memory_seen=_size(attributes, "resources_used.mem") or None,
        vmem_seen=_size(attributes, "resources_used.vmem"),
        vmem_limit=_size(attributes, "Resource_List.vmem")
        or _size(attributes, "req_information.total_swap.0"),
    )
    _read_comment(clue, comment := get("comment", ""))
    is_waiting = (
        comment.startswith(("Not Running", "Can Never Run")) and "job_state" not in attributes
    )
    if is_waiting or clue.fields.get("state") == "queued":
        place, queue = get("Resource_List.place"), get("queue")
        request = (
            f"qsub -l select={select}" if select else f"qsub -l nodes={nodes}" if nodes else None
        )
        clue.set(
            state="queued",
            wait_reason=text_value(_why_it_waits(attributes)),
            expected_start=local_date(get("estimated.start_time"), _CTIME),
            request=request
            and text_value(
                request
                + (f" -l place={place}" if place else "")
                + (f" -q {queue}" if queue else "")
            ),
        )
    dates = ((name, get(name)) for name in ("stime", "start_time", "obittime", "comp_time"))
    if unread := [
        f"{name} {text!r}"
        for name, text in dates
        if text and text != "0" and not local_date(text, _CTIME)
    ]:
        clue.set(unread_date=unread[0])
    return clue


def _why_it_waits(attributes: Mapping[str, str]) -> str | None:
    """Return the comment, or the hold that has come since the scheduler wrote that."""
    comment, state = attributes.get("comment"), attributes.get("job_state")
    if state == "H" and "held" not in (comment or ""):
        holds = attributes.get("Hold_Types", "u")
        name = "depend" if attributes.get("depend") and "u" not in holds else "Hold_Types"
    else:
        name = "Execution_Time" if state == "W" else ""
    return f"{name} = {attributes[name]}" if attributes.get(name) else comment


def _read_comment(clue: Clue, comment: str) -> None:
    ending = "".join(comment.split())  # pasting loses the spaces at folds
    if found := re.search(r"andexceededresource([a-z]+(?:\([a-z]+\))?)$", ending):
        if rule := EXCEEDED_RESOURCES.get(found[1]):
            clue.breaches.append(Breach(rule, "kill"))
    elif "andterminated" in ending:
        clue.set(deleted=deletion_in(ending))


def _slots_and_hosts(exec_host: str | None) -> tuple[int, list[str]]:
    """From `a/0*16+b/0*16`, `a/0+a/1` or `a/0-3,8`."""
    slots = 0
    hosts: dict[str, None] = {}
    for host, places in re.findall(r"([^+/\s]++)/([\d*,-]++)", exec_host or "", re.ASCII):
        hosts[host] = None
        for first, how, last in re.findall(r"(\d{1,9})(?:([*-])(\d{1,9}))?", places):
            slots += int(last) if how == "*" else max(int(last or first) - int(first), 0) + 1
    return slots, list(hosts)


def _in_chunks(request: str | None, resource: str, default: int) -> int:
    """A resource's total in `2:ncpus=8+ncpus=1`, or in Torque's `2:ppn=8`."""
    total = 0
    for chunk in request.split("+") if request else ():
        each = re.search(rf"\b{resource}=(\d{{1,9}})", chunk)
        total += max(whole_number(chunk.partition(":")[0]) or 1, 0) * (
            int(each[1]) if each else default
        )
    return total


def _bad(name: str, kind: str) -> BadLine:
    return BadLine(f"{name} is not {kind}")


def _number(attributes: Mapping[str, str], name: str) -> int | None:
    if not (text := attributes.get(name)):
        return None
    number = whole_number(text)
    if number is None or (number < 0 and not name.endswith("_status")):
        raise _bad(name, "a whole number")
    return number


def _duration(attributes: Mapping[str, str], name: str) -> float | None:
    """[[[DD:]HH:]MM:]SS, where only Torque has days."""
    if not (text := attributes.get(name)):
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise _bad(name, "a time like 01:30:00")
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _size(attributes: Mapping[str, str], name: str) -> int | None:
    if not (text := attributes.get(name)):
        return None
    if not (match := _SIZE.fullmatch(text)):
        raise _bad(name, "a size like 4gb")
    unit = (1 << 10 * " kmgtp".index(match[2].lower() or " ")) * (
        8 if match[3] in ("w", "W") else 1
    )
    return round(float(match[1]) * unit)
