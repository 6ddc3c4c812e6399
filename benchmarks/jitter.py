"""How much the agent slows a barrier-synchronised job that has every core of the node."""

import random
import signal
import subprocess
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.rig import MeasuredAgent, compile_c, make_jobs, report
from tests.support.cgroups import Sandbox

RATES = (1, 10, 100)
STEPS = 20_000
JOB_COUNTS = (1, 128)


def measure(work: Path, rounds: int) -> None:
    barrier = compile_c("barrier")
    for count in JOB_COUNTS:
        print(f"A barrier-synchronised job, with {count} jobs on the node; {rounds} rounds")
        with Sandbox() as sandbox:
            root = sandbox.make("jobs")
            task = make_jobs(root, count)[0].make("step_batch/user/task_0")
            agents = {
                hz: MeasuredAgent(sandbox, work / f"jitter-{count}-{hz}", root, hz, 0)
                for hz in RATES
            }
            try:
                for agent in agents.values():
                    agent.start()
                time.sleep(3)
                for agent in agents.values():
                    agent.process.send_signal(signal.SIGSTOP)

                def timed(agent: MeasuredAgent | None, task=task) -> float:
                    if agent:
                        agent.process.send_signal(signal.SIGCONT)
                        time.sleep(0.5)  # for the timers that fell due while it was stopped
                    job = task.spawn(barrier, str(STEPS), stdout=subprocess.PIPE)
                    seconds = float(job.communicate()[0])
                    if agent:
                        agent.process.send_signal(signal.SIGSTOP)
                    return seconds

                # A second run without an agent shows the machine's own spread.
                cases = {"base": None, "no agent": None} | {f"{hz} Hz": agents[hz] for hz in RATES}
                results = [
                    {name: timed(cases[name]) for name in random.sample(list(cases), len(cases))}
                    for _ in range(rounds)
                ]
            finally:
                for agent in agents.values():
                    agent.close()
        for name in list(cases)[1:]:
            slowdowns = [result[name] / result["base"] - 1 for result in results]
            low, _, high = quantiles(slowdowns)
            report(
                f"{name}: median slowdown (quartiles)",
                f"{median(slowdowns):+.1%} ({low:+.1%}, {high:+.1%})",
            )
