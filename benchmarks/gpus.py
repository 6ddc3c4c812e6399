"""What 8 GPUs add to the agent. NVIDIA's library is a stand-in, so a driver's time is left out."""

import re
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.rig import MeasuredAgent, make_jobs, on_one_cpu, report
from cputally.host.registry import Registry
from cputally.model.registration import Registration
from tests.support.cgroups import Sandbox
from tests.support.devices import GIB, Gpu, Nvidia

JOBS, GPUS, HZ = 128, 8, 10


def resident_mib(agent: MeasuredAgent) -> float:
    """Of the agent and its child. Pages that they share count twice."""
    pids = agent.cgroup.read("cgroup.procs").split()
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) for status in statuses) / 1024


def measure(work: Path, window: float) -> None:
    print(f"{JOBS} jobs at {HZ} Hz, with {GPUS} GPUs and without")
    with Sandbox() as sandbox, ExitStack() as stack:
        roots = sandbox.make("with"), sandbox.make("without")
        jobs, _ = (make_jobs(root, JOBS) for root in roots)
        pids = [int(job.read("step_batch/user/task_0/cgroup.procs")) for job in jobs[:GPUS]]
        gpus = (
            Gpu(f"GPU-{number}", number, busy=50, memory=GIB, processes=[(pid, GIB, 50)])
            for number, pid in enumerate(pids)
        )
        nvidia = Nvidia(work / "nvidia", *gpus)
        config = f"gpuidle = true\n{nvidia.config(interval=10)}"
        agents = (
            MeasuredAgent(sandbox, work / "with", roots[0], HZ, JOBS, config, nvidia.environment),
            MeasuredAgent(sandbox, work / "without", roots[1], HZ, JOBS),
        )
        for number in range(GPUS):
            held = Registration(str(number + 1), "slurm", ncpus=1, gpus=(f"GPU-{number}",))
            Registry(agents[0].run_dir).write(held)
        for agent in agents:
            stack.enter_context(closing(agent)).start()
        time.sleep(window / 2)
        with on_one_cpu([agent.cgroup for agent in agents]):
            before = [agent.cgroup.cput for agent in agents]
            time.sleep(window)
            used = [a.cgroup.cput - earlier for a, earlier in zip(agents, before, strict=True)]
        memory = resident_mib(agents[0]) - resident_mib(agents[1])
        assert sum(job["gpu_usage"] == 0.5 for job in agents[0].jobs()) == GPUS
    report("of one CPU: with, without", ", ".join(f"{each / window:.2%}" for each in used))
    report("with / without", f"{used[0] / used[1]:.2f}", "1.25", used[0] <= 1.25 * used[1])
    report("more resident memory", f"{memory:.1f} MiB", "25", memory <= 25)
