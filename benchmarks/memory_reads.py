"""What the reads of memory.current add to the sampler's cost. It needs the memory controller:

tests/vm/in-vm -- .venv/bin/python -m benchmarks.memory_reads
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.rig import CONFIG, MeasuredAgent, make_jobs, report
from tests.support.cgroups import Sandbox

JOBS, HZ, ROUNDS, SETTLE, WINDOW = 100, 10, 7, 30, 10
USUAL = CONFIG.format(interval=1 / HZ)
RARE = USUAL.replace("[sampling]", '[sampling]\nmemory_interval = "1h"')


def sampler_seconds(agent: MeasuredAgent) -> float:
    threads = Path(f"/proc/{agent.process.pid}/task").iterdir()
    sampler = next(each for each in threads if (each / "comm").read_text() == "sampler\n")
    return int((sampler / "schedstat").read_text().split()[0]) / 1e9


def shares_of_a_cpu(agent: MeasuredAgent, config: str) -> tuple[float, float]:
    """The sampler thread's, and the whole agent's."""
    assert "reloaded the config" in agent.reload(config)
    time.sleep(2)  # for the reads that were already due
    began, sampler, whole = time.monotonic(), sampler_seconds(agent), agent.cgroup.cput
    time.sleep(WINDOW)
    sampler, whole = sampler_seconds(agent) - sampler, agent.cgroup.cput - whole
    took = time.monotonic() - began
    return sampler / took, whole / took


def main() -> None:
    with tempfile.TemporaryDirectory() as work, Sandbox() as sandbox:
        if "memory" not in sandbox.root.read("cgroup.controllers").split():
            sys.exit(__doc__)
        root = sandbox.make("jobs")
        make_jobs(root, JOBS)
        agent = MeasuredAgent(sandbox, Path(work, "agent"), root, HZ, JOBS).start()
        try:
            time.sleep(SETTLE)
            assert sum(job["memory_bytes"] is not None for job in agent.jobs()) == JOBS
            rounds = [
                (*shares_of_a_cpu(agent, USUAL), *shares_of_a_cpu(agent, RARE))
                for _ in range(ROUNDS)
            ]
        finally:
            agent.close()

    sampler, whole, sampler_without, whole_without = map(median, zip(*rounds, strict=True))
    added = [(usual - rare) / rare for usual, _, rare, _ in rounds]
    of_whole = median((usual - rare) / agent_rare for usual, _, rare, agent_rare in rounds)
    report("the sampler, of one CPU: with, without", f"{sampler:.2%}, {sampler_without:.2%}")
    report("the whole agent: with, without", f"{whole:.2%}, {whole_without:.2%}")
    report("added to the sampler", f"{median(added):.1%}", "20%", median(added) < 0.2)
    report("in the lowest and the highest round", f"{min(added):.1%}, {max(added):.1%}")
    report("the same, as a share of the whole agent", f"{of_whole:.1%}")


if __name__ == "__main__":
    main()
