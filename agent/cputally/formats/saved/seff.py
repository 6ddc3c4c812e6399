"""What `seff` prints of one job."""

import re
from collections.abc import Mapping

from cputally.formats.saved import sacct
from cputally.formats.saved.clue import Clue, whole_number

FIELD = re.compile(
    r"\s*(Array Job ID|Cluster|User/Group|State|Nodes|Cores|Cores per node|CPU Utilized"
    r"|CPU Efficiency|Job Wall-clock time|Memory Utilized|Memory Efficiency): +(.*)"
)
_SIZE = r"([\d.]{1,20}) ([KMGTP])i?B"


def clue_of(jobid: str | None, fields: Mapping[str, str]) -> Clue:
    """Return what its lines tell. Raises BadLine."""
    status = re.search(r"exit code (\d+)", fields.get("State", ""))
    nodes = whole_number(fields.get("Nodes")) or 1
    cores = whole_number(fields.get("Cores per node") or fields.get("Cores"))
    efficiency = fields.get("Memory Efficiency", "")
    asked = re.search(f" of {_SIZE}", efficiency)
    used = re.match(_SIZE, fields.get("Memory Utilized", ""))
    row = {
        "user": fields.get("User/Group", "").partition("/")[0],
        "state": fields.get("State", ""),
        "exitcode": f"{status[1]}:0" if status else "",
        "nnodes": str(nodes),
        "ncpus": str(cores * nodes) if cores else "",
        "totalcpu": fields.get("CPU Utilized", ""),
        "elapsed": fields.get("Job Wall-clock time", ""),
        "reqmem": asked[1] + asked[2] if asked else "",
    }
    clue = sacct.live_job(fields.get("Array Job ID", "")[:80] or jobid, row)
    has_ended = clue.fields.get("state") == "finished"
    return clue.set(
        raw_id=jobid,
        memory_seen=(sacct.size(used[1] + used[2]) or None) if used and has_ended else None,
        request_flags=["--mem-per-cpu"] if "/core)" in efficiency else None,
    )
