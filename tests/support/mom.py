"""Plays MoM to the shipped hook, on the sandbox and its agent."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.support.cgroups import PBS_JOBS, Cgroup
from tests.support.wait import PATIENCE

HOOK = Path(__file__).parents[2] / "packaging/pbs/cputally_hook.py"
MOCK = Path(__file__).with_name("mock_pbs.py")
PBS_PYTHON = os.environ.get("PBS_PYTHON", sys.executable)  # to try the hook on an older Python


def pbs_job(jobid="7.server", exec_vnode="(node1:ncpus=1)", **attributes):
    return {"id": jobid, "exec_vnode": exec_vnode, **attributes}


class Mom:
    def __init__(self, sandbox, agent, directory):
        self._sandbox = sandbox
        self._event_file = directory / "event.json"
        self._config_file = directory / "hook.json"
        self._command = [PBS_PYTHON, "-I", "-S", MOCK, HOOK, self._event_file]
        # pbs_python has a PYTHONHOME, which would break any other Python.
        self._environment = {"PBS_HOOK_CONFIG_FILE": self._config_file, "PYTHONHOME": "/opt/pbs"}
        self.settings = {
            "cputally": str(Path(sys.executable).with_name("cputally")),
            "config": str(agent.config_file),
            "cgroup_root": str(sandbox.root.path),
            "deadline": PATIENCE,
            "summary": "off",
        }

    def cgroup(self, job):
        return Cgroup(self._sandbox, self._sandbox.root.path / PBS_JOBS / job["id"])

    def _prepare(self, kind, jobs, **fields):
        self._config_file.write_text(json.dumps(self.settings))
        self._event_file.write_text(json.dumps({"type": kind.upper(), "jobs": jobs, **fields}))

    def _outcome(self, output, faulty):
        outcome = SimpleNamespace(**json.loads(output))
        assert outcome.accepted
        assert bool(outcome.log) == faulty, outcome.log
        return outcome

    def event(self, kind, *jobs, faulty=False, **fields):
        """The hook must accept it, and log something only if it is to be faulty."""
        self._prepare(kind, jobs, **fields)
        output = subprocess.check_output(self._command, env=self._environment, timeout=PATIENCE * 2)
        return self._outcome(output, faulty)

    def launch(self, job, script="exec sleep 100000"):
        """As in MoM, the hook's parent goes on to be the task."""
        self._prepare("execjob_launch", [job])
        task = self._sandbox.make("mom").spawn(
            *("sh", "-c", f'"$@"; {script}', "sh", *self._command),
            env=self._environment,
            stdout=subprocess.PIPE,
        )
        self._outcome(task.stdout.readline(), faulty=False)
        return task

    def start(self, job, *script):
        self.event("execjob_begin", job)
        return self.launch(job, *script)
