"""How much the agent slows a barrier-synchronised job that has every core of the node."""

import random
import signal
import subprocess
import time
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks.rig import MeasuredAgent, compile_c, make_jobs, report
from tests.support.cgroups import Cgroup, Sandbox
from tests.support.wait import wait_for

RATES = (1, 10, 100)
JOB_COUNTS = (1, 128)
STEPS = 20_000
STEPS_PER_BLOCK = 50


class Delay(NamedTuple):
    """As shares of the time that the job would take undisturbed."""

    slowdown: float
    off_cpu: float


def measure(work: Path, rounds: int) -> None:
    barrier = compile_c("barrier")
    for count in JOB_COUNTS:
        print(f"A barrier-synchronised job, with {count} jobs on the node; {rounds} rounds")
        with Sandbox() as sandbox:
            root = sandbox.make("jobs")
            task = make_jobs(root, count)[0].make("step_batch/user/task_0")
            agents = {
                f"{hz} Hz": MeasuredAgent(sandbox, work / f"jitter-{count}-{hz}", root, hz, count)
                for hz in RATES
            }
            # A second run without an agent shows the machine's own spread.
            cases = {"base": None, "no agent": None} | agents
            try:
                for agent in agents.values():
                    wait_for(agent.start().is_ready)
                    time.sleep(3)
                    agent.pause()
                results = [
                    {
                        name: _run(barrier, task, cases[name])
                        for name in random.sample(list(cases), len(cases))
                    }
                    for _ in range(rounds)
                ]
            finally:
                for agent in agents.values():
                    agent.close()
        for index, figure in enumerate(("slowdown", "time kept off its CPUs")):
            for name in list(cases)[1:]:
                added = [result[name][index] - result["base"][index] for result in results]
                low, middle, high = quantiles(added)
                report(f"{name}: {figure} (quartiles)", f"{middle:+.2%} ({low:+.2%}, {high:+.2%})")


def _run(barrier: Path, task: Cgroup, agent: MeasuredAgent | None) -> Delay:
    if agent:
        agent.process.send_signal(signal.SIGCONT)
        time.sleep(0.3)  # for the timers that fell due while it was stopped
    job = task.spawn(barrier, str(STEPS), stdout=subprocess.PIPE)
    waited, *steps = map(int, job.communicate()[0].split())
    if agent:
        agent.pause()
    # A CPU's speed drifts by more than any agent costs, so each step is held to those around it.
    blocks = (steps[first : first + STEPS_PER_BLOCK] for first in range(0, STEPS, STEPS_PER_BLOCK))
    undisturbed = sum(median(block) * len(block) for block in blocks)
    return Delay(sum(steps) / undisturbed - 1, waited / undisturbed)
