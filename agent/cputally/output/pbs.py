"""PBS's own forms: resources_used as qstat prints it, and accounting end records."""

import re
import time
from urllib.parse import quote

from cputally.model.run import Run
from cputally.util.units import format_hms, format_kb, format_number

# What would end a value, a field or the record, or open a quotation.
_UNSAFE = re.compile(r"""[^!-~]|[;"'%\\=]""")


def resources_used(run: Run) -> dict[str, str]:
    """As in PBS, cpupercent is 0 before the first poll, and mem leaves out page cache."""
    used = {"cpupercent": str(int(run.cpupercent or 0))}
    if run.cput is not None:
        used["cput"] = format_hms(run.cput)
    if run.memory_resident_peak_bytes is not None:
        used["mem"] = format_kb(run.memory_resident_peak_bytes)
    if run.ncpus is not None:
        used["ncpus"] = format_number(run.ncpus)
    if run.walltime is not None:
        used["walltime"] = format_hms(run.walltime)
    return {f"resources_used.{name}": value for name, value in used.items()}


def qstat_lines(run: Run) -> str:
    return "\n".join(f"    {name} = {value}" for name, value in resources_used(run).items())


def qstat_entry(run: Run) -> str:
    return f"Job Id: {_escape(run.jobid)}\n{qstat_lines(run)}\n"


def end_record(run: Run) -> str:
    assert run.end is not None
    fields = {
        "user": run.user,
        "group": run.group,
        "account": run.account,
        "jobname": run.name,
        "queue": run.queue,
        # Parsers need the first three. A node does not know them, and none can be after the start.
        # They read 0 as unknown.
        **dict.fromkeys(("ctime", "qtime", "etime", "start"), int(run.start or 0)),
        "exec_host": f"{run.host}/0" + (f"*{format_number(run.ncpus)}" if run.ncpus else ""),
        "exec_vnode": run.exec_vnode,
        "Resource_List.cput": run.cput_limit and format_hms(run.cput_limit),
        "Resource_List.mem": run.mem_request_bytes and format_kb(run.mem_request_bytes),
        "Resource_List.ncpus": run.ncpus and format_number(run.ncpus),
        "Resource_List.nodect": 1,  # pbsparse fails on a record with no Resource_List at all
        "Resource_List.walltime": run.walltime_limit and format_hms(run.walltime_limit),
        "end": int(run.end),
        "Exit_status": run.exit_status,
        **resources_used(run),
        "run_count": run.run,
    }
    pairs = " ".join(_pair(name, str(value)) for name, value in fields.items() if value is not None)
    date = time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(run.end))
    return f"{date};E;{_escape(run.jobid)};{pairs}"


def _pair(name: str, value: str) -> str:
    text = _escape(value, keep="=" if name == "exec_vnode" else "")
    return f'{name}="{text}"' if name == "account" else f"{name}={text}"


def _escape(text: str, keep: str = "") -> str:
    return _UNSAFE.sub(lambda match: quote(match[0], safe=keep), text)
