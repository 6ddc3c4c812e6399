"""Stands in for pbs_python and its `pbs` module: mock_pbs.py HOOK EVENT.json

It prints what the hook did, as JSON. Like a hook, it has only the standard library of Python 3.6.
Each class behaves as OpenPBS's does where the hook uses it, and has nothing else.
"""

import json
import os
import re
import sys
import types
from pathlib import Path

EVENTS = (
    "EXECJOB_BEGIN",
    "EXECJOB_LAUNCH",
    "EXECJOB_ATTACH",
    "EXECJOB_RESIZE",
    "EXECJOB_POSTSUSPEND",
    "EXECJOB_PRERESUME",
    "EXECJOB_PRETERM",
    "EXECJOB_EPILOGUE",
    "EXECJOB_ABORT",
    "EXECJOB_END",
    "EXECHOST_PERIODIC",
)


class Resources(dict):
    def __missing__(self, name):
        return None

    def __str__(self):
        return ",".join(f"{name}={value}" for name, value in self.items())


class Duration(int):
    pass


class Text:
    """Many attributes are objects that only print as text."""

    def __init__(self, text):
        self._text = text

    def __str__(self):
        return self._text


class Size(Text):
    def kbytes(self):
        number, unit = re.fullmatch(r"(\d+)([kmg]?)b", str(self)).groups()
        return (int(number) << 10 * ["", "k", "m", "g"].index(unit)) // 1024


class Job:
    def __init__(self, given):
        self._given = given
        self.id = given["id"]
        self.exec_vnode = Text(given["exec_vnode"])
        self.queue = Text("workq")
        self.Join_Path = Text(given.get("Join_Path", "n"))
        self.euser = given.get("euser", "nobody")
        self.egroup = "physics"
        self.Account_Name = given.get("Account_Name")
        self.Job_Name = given.get("Job_Name", "STDIN")
        self.Resource_List = Resources(given.get("Resource_List", {}))
        self.Exit_status = given.get("Exit_status")
        self.exec_host = Text(given.get("exec_host", "node1/0"))
        self.interactive = self.jobdir = None
        self.session_id = 4242
        self.resources_used = Resources()

    def in_ms_mom(self):
        return self._given.get("primary", True)

    def stdout_file(self):
        return self._given.get("stdout")

    def stderr_file(self):
        return self._given.get("stderr")


class Event:
    def __init__(self, given):
        self.type = 1 << EVENTS.index(given["type"])
        self.accepted = False
        self.jobs = {job["id"]: Job(job) for job in given["jobs"]}
        if given["type"] == "EXECHOST_PERIODIC":
            self.job_list = self.jobs
        else:
            (self.job,) = self.jobs.values()
        if given["type"] == "EXECJOB_ATTACH":
            self.pid = given["pid"]
        self.vnode_list = {
            name: types.SimpleNamespace(resources_assigned=Resources(host=host))
            for name, host in given.get("hosts", {}).items()
        }

    def accept(self):
        self.accepted = True
        raise SystemExit


def main(hook, event_file):
    with open(event_file) as file:
        given = json.load(file)
    event, log, job_log = Event(given), [], []
    pbs = sys.modules["pbs"] = types.ModuleType("pbs")
    vars(pbs).update(
        {name: 1 << place for place, name in enumerate(EVENTS)},
        EVENT_ERROR=1,
        event=lambda: event,
        logmsg=lambda level, message: log.append(message),
        logjobmsg=lambda jobid, message: job_log.append(message),
        get_local_nodename=lambda: "node1",
        hook_config_filename=os.environ["PBS_HOOK_CONFIG_FILE"],
        pbs_conf={"PBS_EXEC": given.get("pbs_exec"), "PBS_HOME": given.get("pbs_home")},
        size=Size,
        size_to_kbytes=Size.kbytes,
        duration=Duration,
    )
    if "mounts" in given:  # a test may not mount a v1 hierarchy
        read = Path.read_text
        Path.read_text = lambda path, *more: (
            given["mounts"] if str(path) == "/proc/self/mounts" else read(path, *more)
        )
    try:
        with open(hook) as file:
            exec(compile(file.read(), hook, "exec"), {"__name__": "builtins"})
    finally:
        outcome = {
            "accepted": event.accepted,
            "log": log,
            "job_log": job_log,
            "used": {jobid: job.resources_used for jobid, job in event.jobs.items()},
        }
        print(json.dumps(outcome, default=str), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
