"""A real one-node Slurm. For the guest only."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tests.support.agent import AgentProcess
from tests.support.cgroups import Cgroup
from tests.support.paths import REPOSITORY
from tests.support.wait import PATIENCE, wait_for

SLURM_UP = Path(__file__).parent.parent / "vm/slurm-up"
PROGRAM = Path(sys.executable).with_name("cputally")


def output_of(*command, user=None):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, user=user, cwd="/tmp"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Slurm:
    def __init__(self, *settings, constrain_cores=True, mariadb_dir="", **more):
        environment = os.environ | {
            "CONSTRAIN_CORES": "yes" if constrain_cores else "no",
            "MARIADB_DIR": str(mariadb_dir),
            **more,
        }
        subprocess.run([SLURM_UP, *settings], check=True, env=environment)

    def submit(self, script, *options, user="alice"):
        """Returns the job id."""
        fixed = "--parsable", "--export=PATH=/usr/bin:/bin", "--output=/tmp/slurm-%j.out"
        return output_of("sbatch", *fixed, *options, "--wrap", script, user=user)

    def show(self, jobid):
        """`scontrol -d show job`, as a dict."""
        return dict(re.findall(r"(\S+?)=(\S*)", output_of("scontrol", "-d", "show", "job", jobid)))

    def wait_for_state(self, jobid, state):
        wait_for(lambda: self.show(jobid)["JobState"] == state)

    def start_again(self, jobid):
        """Starts a requeued job without Slurm's usual two minutes of delay."""
        self.wait_for_state(jobid, "PENDING")
        # slurmd refuses a launch that is dated in the same second as the job's last kill.
        killed_by = int(time.time())
        wait_for(lambda: int(time.time()) > killed_by)
        output_of("scontrol", "update", f"job={jobid}", "StartTime=now")

    def cgroup(self, jobid):
        name = self.show(jobid).get("SLUID", f"job_{jobid}")
        pattern = f"*.slice/*slurmstepd.scope/{name}"
        return Cgroup(None, wait_for(lambda: list(Path("/sys/fs/cgroup").glob(pattern)))[0])

    def clear(self):
        """Cancels every job, and waits until the node is idle."""
        output_of("scancel", "--partition", "batch")
        wait_for(lambda: not output_of("squeue", "-h"))
        wait_for(lambda: output_of("sinfo", "-h", "-o", "%T") == "idle")


def install_script(name, **variables):
    """A shipped script behind a wrapper, as at a site whose cputally is not in /usr/bin."""
    wrapper = Path(f"/usr/local/sbin/cputally-{name}")
    variables |= {"CPUTALLY": PROGRAM, "CPUTALLY_TIMEOUT": PATIENCE}
    settings = " ".join(f"{variable}='{value}'" for variable, value in variables.items())
    wrapper.write_text(f'#!/bin/sh\n{settings} exec {REPOSITORY}/packaging/slurm/{name} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def prolog_settings():
    prolog = install_script("prolog")
    return f"Prolog={prolog}", "PrologFlags=Contain", f"BatchStartTimeout={PATIENCE}"


def node_agent(directory, config=""):
    """An agent on the whole guest, with the default run_dir, where a prolog registers."""
    agent = AgentProcess(directory, None, config)
    agent.run_dir = Path("/run/cputally")
    agent.configure(config)
    return agent
