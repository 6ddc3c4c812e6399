"""PBS's own forms: resources_used as qstat prints it, and accounting end records."""

import re
import time
from urllib.parse import quote

from cputally.model.job import Job
from cputally.util.units import format_hms, format_kb, format_number

# What would end a value, a field or the record, or open a quotation.
_UNSAFE = re.compile(r"""[^!-~]|[;"'%\\=]""")


def resources_used(job: Job) -> dict[str, str]:
    """As in PBS, cpupercent is 0 before the first poll, and mem leaves out page cache."""
    used = {"cpupercent": str(int(job.cpupercent or 0))}
    if job.cput is not None:
        used["cput"] = format_hms(job.cput)
    if job.memory_resident_peak_bytes is not None:
        used["mem"] = format_kb(job.memory_resident_peak_bytes)
    if job.ncpus is not None:
        used["ncpus"] = format_number(job.ncpus)
    if job.walltime is not None:
        used["walltime"] = format_hms(job.walltime)
    return {f"resources_used.{name}": value for name, value in used.items()}


def qstat_lines(job: Job) -> str:
    return "\n".join(f"    {name} = {value}" for name, value in resources_used(job).items())


def qstat_entry(job: Job) -> str:
    return f"Job Id: {_escape(job.jobid)}\n{qstat_lines(job)}\n"


def end_record(job: Job) -> str:
    assert job.end is not None
    fields = {
        "user": job.user,
        "group": job.group,
        "account": job.account,
        "jobname": job.name,
        "queue": job.queue,
        # Parsers need the first three. A node does not know them, and none can be after the start.
        # They read 0 as unknown.
        **dict.fromkeys(("ctime", "qtime", "etime", "start"), int(job.start or 0)),
        "exec_host": f"{job.host}/0" + (f"*{format_number(job.ncpus)}" if job.ncpus else ""),
        "exec_vnode": job.exec_vnode,
        "Resource_List.cput": job.cput_limit and format_hms(job.cput_limit),
        "Resource_List.mem": job.mem_request_bytes and format_kb(job.mem_request_bytes),
        "Resource_List.ncpus": job.ncpus and format_number(job.ncpus),
        "Resource_List.nodect": 1,  # pbsparse fails on a record with no Resource_List at all
        "Resource_List.walltime": job.walltime_limit and format_hms(job.walltime_limit),
        "end": int(job.end),
        "Exit_status": job.exit_status,
        **resources_used(job),
        "run_count": job.run,
    }
    pairs = " ".join(_pair(name, str(value)) for name, value in fields.items() if value is not None)
    date = time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(job.end))
    return f"{date};E;{_escape(job.jobid)};{pairs}"


def _pair(name: str, value: str) -> str:
    text = _escape(value, keep="=" if name == "exec_vnode" else "")
    return f'{name}="{text}"' if name == "account" else f"{name}={text}"


def _escape(text: str, keep: str = "") -> str:
    return _UNSAFE.sub(lambda match: quote(match[0], safe=keep), text)
