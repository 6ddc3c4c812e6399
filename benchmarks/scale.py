"""Whether ten times the cgroups cost much more than ten times the CPU."""

import time
from pathlib import Path

from benchmarks.rig import MeasuredAgent, make_jobs, report
from tests.support.cgroups import Sandbox
from tests.support.wait import wait_for

OPEN_FILES = 20_000
COUNTS = (1000, 10_000)
HZ = 10


def measure(work: Path, window: float) -> None:
    print(f"{COUNTS[1]} jobs against {COUNTS[0]}, at {HZ} Hz, under {OPEN_FILES} open files")
    costs = []
    for count in COUNTS:
        with Sandbox() as sandbox:
            root = sandbox.make("jobs")
            make_jobs(root, count)
            agent = MeasuredAgent(sandbox, work / f"scale-{count}", root, HZ, count)
            agent.prefix += ["prlimit", f"--nofile={OPEN_FILES}"]
            try:
                agent.start()
                wait_for(agent.is_ready, timeout=600)
                time.sleep(window / 2)
                counted_at, samples = time.monotonic(), agent.counter("samples_total")
                began, before = time.monotonic(), agent.cgroup.cput
                time.sleep(window)
                used, ended = agent.cgroup.cput - before, time.monotonic()
                share = (
                    (agent.counter("samples_total") - samples) / (ended - counted_at) / (count * HZ)
                )
                costs.append(used / (ended - began) / share)
                figures = f"{costs[-1]:.1%}, {share:.1%}, {agent.memory_mib():.0f} MiB"
                report(f"{count} jobs: CPU at the full rate, rate, memory", figures)
            finally:
                agent.close()
    report("ratio of CPU", f"{costs[1] / costs[0]:.1f}", "12", costs[1] <= 12 * costs[0])
