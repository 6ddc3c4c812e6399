"""The agent's cost with every controller on and busy jobs. The guest has those controllers:

tests/vm/in-vm --cpus 1 --timeout 3000 -- .venv/bin/python -m benchmarks.controllers
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.rig import CONFIG, DRIFT, Floor, MeasuredAgent, compile_c, report
from cputally.config.schema import Sampling
from cputally.model.resources.declaration import FromFile
from cputally.model.run import FIGURES
from tests.support.cgroups import NOBODY, SLURM_SCOPE, Cgroup, Sandbox

JOBS, HZ, ROUNDS, SETTLE, WINDOW = 128, 10, 5, 60, 30
USUAL, NO_MEMORY = "", 'memory_interval = "1h"'
CPU_STAT_ALONE = f'{NO_MEMORY}\nslow_interval = "1h"'
OPEN_FILES = 524_288  # systemd's limit for a service; the guest boots with 4,096
LIMIT_FILES = "cpuset.cpus", "cpuset.cpus.effective", "cpu.max"


class Cost(NamedTuple):
    """In times the floor's cost over the same seconds, since an emulator's speed drifts."""

    sampler: float
    whole: float


def busy_jobs(root: Cgroup) -> list[Cgroup]:
    scope, program = root.make(SLURM_SCOPE), compile_c("busy")
    jobs = [scope.make(f"job_{number}") for number in range(1, JOBS + 1)]
    for job in jobs:
        job.make("step_batch/user/task_0").spawn(
            program, uid=NOBODY, env={"SLURM_JOB_NAME": "bench"}
        )
        job.write("cpuset.cpus", "0")
        job.write("memory.max", "64M")
    return jobs


def other_files() -> dict[str, int]:
    """What the agent reads besides cpu.stat, and the sweeps between its reads."""
    declared = [each.source.file for each in FIGURES if isinstance(each.source, FromFile)]
    every = dict.fromkeys((*declared, *LIMIT_FILES), round(Sampling().slow_interval * HZ))
    del every["cpu.stat"]
    return every | {"memory.current": round(Sampling().memory_interval * HZ)}


def sampler_seconds(agent: MeasuredAgent) -> float:
    threads = Path(f"/proc/{agent.process.pid}/task").iterdir()
    sampler = next(each for each in threads if (each / "comm").read_text() == "sampler\n")
    return int((sampler / "schedstat").read_text().split()[0]) / 1e9


def cost_of(agent: MeasuredAgent, floor: Floor, sampling: str) -> Cost:
    assert "reloaded the config" in agent.reload(CONFIG.format(interval=1 / HZ, sampling=sampling))
    time.sleep(12)  # for the reads that were already due
    before = sampler_seconds(agent), agent.cgroup.cput, floor.cgroup.cput
    time.sleep(WINDOW)
    after = sampler_seconds(agent), agent.cgroup.cput, floor.cgroup.cput
    sampler, whole, least = (b - a for a, b in zip(before, after, strict=True))
    return Cost(sampler / least * DRIFT, whole / least * DRIFT)


def summarise(what: str, ratios: list[float], target: float | None = None) -> None:
    value = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    report(what, value, f"{target or ''}", median(ratios) <= (target or 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-programs", action="store_true", help="do not read /proc")
    always = "program_interval = 0" if parser.parse_args().no_programs else ""
    configs = [f"{always}\n{each}" for each in (USUAL, NO_MEMORY, CPU_STAT_ALONE)]
    with tempfile.TemporaryDirectory() as work, Sandbox() as sandbox:
        if "memory" not in sandbox.root.read("cgroup.controllers").split():
            sys.exit(__doc__)
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        root = sandbox.make("jobs/agent")
        busy_jobs(root)
        floor = Floor(sandbox, busy_jobs(sandbox.make("jobs/floor")), HZ, other_files())
        sandbox.make("jobs").write("cpu.weight", "10")
        agent = MeasuredAgent(sandbox, Path(work, "agent"), root, HZ, JOBS, sampling=always).start()
        try:
            time.sleep(SETTLE)
            assert sum(job["memory_bytes"] is not None for job in agent.jobs()) == JOBS
            skipped = agent.counter("sample_overruns_total")
            rounds = [[cost_of(agent, floor, each) for each in configs] for _ in range(ROUNDS)]
            skipped = agent.counter("sample_overruns_total") - skipped
        finally:
            agent.close()

    print(f"{JOBS} busy jobs at {HZ} Hz: the median and the range of {ROUNDS} rounds")
    report("sweeps skipped", f"{skipped:.0f}")
    summarise("the whole agent / floor", [usual.whole for usual, _, _ in rounds], 1.35)
    summarise("the sampler / floor", [usual.sampler for usual, _, _ in rounds])
    summarise(
        "the sampler / without memory.current", [a.sampler / b.sampler for a, b, _ in rounds], 1.2
    )
    summarise(
        "the sampler / with cpu.stat alone", [a.sampler / c.sampler for a, _, c in rounds], 1.3
    )


if __name__ == "__main__":
    main()
