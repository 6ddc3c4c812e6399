"""What `cputally finish` costs against `register`, with the flags of the Slurm scripts. As root:

.venv/bin/python -m benchmarks.finish_cost
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.rig import report
from tests.support.agent import AgentProcess
from tests.support.cgroups import SLURM_SCOPE, Sandbox

ROUNDS = 31
PROGRAM = Path(sys.executable).with_name("cputally")
REGISTER = "--ncpus=1", "--walltime=3600", "--user=ann", "--account=bio", "--queue=batch"
FINISH = "--outcome=completed", "--exit-status=0", "--walltime=1:00:00", "--summary"


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(agent: AgentProcess, *arguments: str) -> tuple[float, float]:
    """The time that passed, and the command's CPU time."""
    command = PROGRAM, *arguments, "--scheduler=slurm", "--config", agent.config_file
    began, cpu = time.monotonic(), children_cpu_seconds()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began, children_cpu_seconds() - cpu


def main() -> None:
    registers, finishes = [], []
    with tempfile.TemporaryDirectory() as work, Sandbox() as sandbox:
        root = sandbox.make("jobs")
        scope = root.make(SLURM_SCOPE)
        agent = AgentProcess(Path(work), root.path).start()
        try:
            for jobid in map(str, range(1, ROUNDS + 1)):
                registers.append(cost(agent, "register", jobid, *REGISTER))
                job = scope.make(f"job_{jobid}")
                job.make("step_batch/user/task_0").sleep()
                agent.job(jobid, state="running", ncpus=1)
                job.remove()
                agent.record(jobid)
                finishes.append(cost(agent, "finish", jobid, f"--at=@{time.time():.3f}", *FINISH))
        finally:
            agent.close()

    for index, what in enumerate(("time", "CPU time")):
        register, finish = (median(each[index] for each in runs) for runs in (registers, finishes))
        report(f"{what}: register, finish", f"{register * 1e3:.0f} ms, {finish * 1e3:.0f} ms")
        report("their ratio", f"{finish / register:.2f}", "2", finish <= 2 * register)


if __name__ == "__main__":
    main()
