"""What `scontrol show` prints of jobs, partitions, reservations, nodes and limits."""

import re
from contextlib import suppress

from cputally.formats.saved import sacct
from cputally.formats.saved.clue import Clue, local_date, text_value, whole_number
from cputally.formats.saved.slurm_tables import note_nodes
from cputally.model.site import Allowance, Limits, Partition, Reservation, Site

STARTS = re.compile(
    r"\s*(JobId=\d|PartitionName=|ReservationName=|NodeName=|ClusterName=\S+ Account=|QOS=\S+\(\d)"
)
GOES_ON = re.compile(r"\s*(?:[A-Z][\w/:]*=|(?:Account|User) Limits|No (?:Accounts|Users))")
_PAIR = re.compile(r"(?<!\S)([A-Z][\w/:]*)=(\S*)")
_NOTHING = ("", "(null)", "N/A", "None", "Unknown")
_AS_IN_SACCT = {
    "JobId": "jobidraw",
    "JobState": "state",
    "Account": "account",
    "QOS": "qos",
    "Partition": "partition",
    "Reservation": "reservation",
    "ExitCode": "exitcode",
    "RunTime": "elapsed",
    "TimeLimit": "timelimit",
    "SubmitTime": "submit",
    "EligibleTime": "eligible",
    "StartTime": "start",
    "EndTime": "end",
    "NodeList": "nodelist",
    "TRES": "reqtres",
    "ReqTRES": "reqtres",
    "AllocTRES": "alloctres",
    "Comment": "comment",
}
_FLAGS = {
    "NumNodes": "-N {}",
    "NumTasks": "-n {}",
    "CPUs/Task": "-c {}",
    "MinMemoryNode": "--mem={}",
    "MinMemoryCPU": "--mem-per-cpu={}",
    "Partition": "-p {}",
    "Features": "-C '{}'",
    "ReqNodeList": "-w {}",
    "ExcNodeList": "-x {}",
    "TresPerNode": "--gres={}",
    "TresPerJob": "--tres-per-job={}",
    "TresPerTask": "--tres-per-task={}",
    "Reservation": "--reservation={}",
}


def read_record(lines: list[str], site: Site) -> Clue | None:
    """Return what a job's record tells. Any other is added to `site`. Raises BadLine."""
    text = "\n".join(lines)
    named = re.search(r"\bJobName=(.*?)(?= UserId=|$)", text, re.MULTILINE)
    text = text.replace(named[0], "", 1) if named else text  # a name can look like anything
    # The first of each, since a later one may be inside a comment or a path.
    pairs = {name: value for name, value in _PAIR.findall(text)[::-1] if value not in _NOTHING}
    match text.lstrip().partition("=")[0]:
        case "PartitionName":
            nodes = whole_number(pairs.get("MaxNodes"))
            site.partitions[pairs.get("PartitionName", "")] = Partition(
                sacct.duration(pairs, "MaxTime"), nodes, pairs.get("QoS")
            )
        case "ReservationName":
            start, end = local_date(pairs.get("StartTime")), local_date(pairs.get("EndTime"))
            if start and end:
                name, flags = pairs.get("ReservationName", ""), pairs.get("Flags", "")
                site.reservations.append(Reservation(name, start, end, "MAINT" in flags))
        case "NodeName":
            reason = re.search(r"(?<!\S)Reason=(.*?)(?: \[[^]\n]*\].*)?$", text, re.MULTILINE)
            name, state = pairs.get("NodeName", ""), pairs.get("State", "")
            note_nodes(site, name, state, reason and reason[1], pairs.get("Partitions", ""))
            site.node_list += lines
            site.lists_every_node = True
        case "ClusterName":
            user, uid = _name_and_number(pairs.get("UserName"))
            if user and uid:
                site.uids[user] = uid
            parent = _name_and_number(pairs.get("ParentAccount"))[0]
            limits = Limits(None, pairs.get("Account"), user, parent, pairs.get("Partition"))
            site.limits.append(limits)
            _add_limits(limits, text)
        case "QOS":
            _read_qos(_name_and_number(pairs.get("QOS"))[0], lines, site)
        case _:
            return _job(text, pairs, named[1] if named else "", site)
    return None


def _name_and_number(text: str | None) -> tuple[str | None, str | None]:
    name, _, number = (text or "").rstrip(")").partition("(")
    return name or None, number or None


def _job(text: str, pairs: dict[str, str], job_name: str, site: Site) -> Clue:
    row = {name: pairs[own] for own, name in _AS_IN_SACCT.items() if own in pairs}
    jobid = pairs.get("JobId")
    if (task := pairs.get("ArrayTaskId")) and "ArrayJobId" in pairs:
        jobid = f"{pairs['ArrayJobId']}_{task if task.isdecimal() else f'[{task}]'}"
    elif "HetJobId" in pairs and "HetJobOffset" in pairs:
        jobid = f"{pairs['HetJobId']}+{pairs['HetJobOffset']}"
    user, uid = _name_and_number(pairs.get("UserId"))
    if user and uid:
        site.uids[user] = uid
    reason = re.search(r"\bReason=(.*?)(?= \w+=|$)", text, re.MULTILINE)
    row |= {
        "user": user or "",
        "jobname": job_name.strip(),
        "reason": reason[1].strip() if reason else "",
        "nnodes": pairs.get("NumNodes", "").partition("-")[0],
        "ncpus": pairs.get("NumCPUs", "").partition("-")[0],
    }
    site.now = max(site.now or 0, local_date(pairs.get("LastSchedEval")) or 0) or None
    flags = {
        "MinMemoryCPU": "--mem-per-cpu",
        "MinMemoryNode": "--mem",
        "MemPerTres": "--mem-per-gpu",
    }
    clue = sacct.live_job(jobid and jobid[:80], row)
    return clue.set(
        dependency=text_value(pairs.get("Dependency")),
        task_count=sacct.size(pairs.get("NumTasks")),
        request_flags=[flag for own, flag in flags.items() if own in pairs] or None,
        request=_request(pairs) if clue.fields.get("state") == "queued" else None,
    )


def _request(pairs: dict[str, str]) -> str:
    """Return the job's request as `node --fit` takes it."""
    known = {name: value for name, value in pairs.items() if value not in ("0", "cpu:1", "cpu=1")}
    if re.fullmatch(r"cpu[:=]\d+", known.get("TresPerTask", "")):  # CPUs/Task again
        del known["TresPerTask"]
    flags = [flag.format(known[name]) for name, flag in _FLAGS.items() if name in known]
    return " ".join(["sbatch", *flags])[:1000]


def _read_qos(name: str | None, lines: list[str], site: Site) -> None:
    """Add a QOS's own limits, and those under each of its accounts and users."""
    site.limits.append(limits := Limits(name))
    section = ""
    for line in lines:
        if heading := re.fullmatch(r"\s*(Account|User) Limits\s*", line):
            section = heading[1]
        elif section and "=" not in line:
            who = _name_and_number(line.strip())[0]
            limits = Limits(name, account=who) if section == "Account" else Limits(name, user=who)
            site.limits.append(limits)
        else:
            _add_limits(limits, line)


def _add_limits(limits: Limits, text: str) -> None:
    """Add each that is set, as in `GrpTRES=cpu=512(480),mem=N(0)` or `MaxJobs=4(1)`."""
    for name, value in _PAIR.findall(text):
        for part in value.split(",") if name.startswith(("Grp", "Max", "Min")) else ():
            resource, _, amounts = part.rpartition("=")
            if found := re.fullmatch(r"(\d{1,15})(?:\(([\d.]{1,20})\))?", amounts, re.ASCII):
                with suppress(ValueError):
                    used = float(found[2]) if found[2] else None
                    limits.values.setdefault(name, {})[resource] = Allowance(int(found[1]), used)
