"""What steps, tasks and programs add to the agent's CPU time and memory."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.rig import MeasuredAgent, compile_c, on_one_cpu, report
from tests.support.cgroups import NOBODY, SLURM_SCOPE, Cgroup, Sandbox

JOBS, PROCESSES, HZ = 128, 4, 10
MAIN = "import sys; from cputally.cli.main import main; {}; sys.exit(main(sys.argv[1:]))"
# Each agent's change to the code, and to the config.
AGENTS = {
    "without": (
        "from cputally.daemon.tracking.step_log import StepLog; StepLog.begin = lambda *_: None; "
        "from cputally.daemon.discovery.program_watcher import ProgramWatcher as Watcher; "
        "Watcher._plan = lambda *_: None",
        "program_interval = 0",
    ),
    "with": ("pass", ""),
    # A few cores cannot keep hundreds of processes busy, as a real node's do.
    "with all taken for busy": (
        "from cputally.daemon.discovery import program_watcher; program_watcher.BUSY = 0",
        "",
    ),
}


def make_working_jobs(root: Cgroup, program: Path) -> None:
    for number in range(1, JOBS + 1):
        job = root.make(f"{SLURM_SCOPE}/job_{number}")
        job.make("step_batch/slurm")
        task = job.make("step_batch/user/task_0")
        for _ in range(PROCESSES):
            task.spawn(program, uid=NOBODY, env={"SLURM_JOB_NAME": "bench"})


def measure(work: Path, window: float) -> None:
    print(f"Steps, tasks and programs: {JOBS} jobs of {PROCESSES} working processes, at {HZ} Hz")
    work.chmod(0o755)
    (program := work / "busy").write_bytes(compile_c("busy").read_bytes())
    program.chmod(0o755)
    with Sandbox() as sandbox, ExitStack() as stack:
        agents = {}
        for number, (name, (change, config)) in enumerate(AGENTS.items()):
            make_working_jobs(root := sandbox.make(f"jobs-{number}"), program)
            command = [sys.executable, "-c", MAIN.format(change)]
            agent = MeasuredAgent(
                sandbox, work / f"agent-{number}", root, HZ, JOBS, sampling=config, program=command
            )
            stack.callback(agent.close)
            agents[name] = agent
        for agent in agents.values():
            agent.start()
        time.sleep(window / 2)
        with on_one_cpu([agent.cgroup for agent in agents.values()]):
            before = {name: agent.cgroup.cput for name, agent in agents.items()}
            time.sleep(window)
            used = {name: agent.cgroup.cput - before[name] for name, agent in agents.items()}
        memory = {name: agent.memory_mib() for name, agent in agents.items()}
        assert all(job["programs"][0]["name"] == "busy" for job in agents["with"].jobs())
    report("without, share of one CPU", f"{used['without'] / window:.2%}")
    for name in list(AGENTS)[1:]:
        more, larger = used[name] / used["without"] - 1, memory[name] - memory["without"]
        report(f"CPU time {name}", f"{more:+.1%}", "20%", more <= 0.2)
        report(f"resident memory {name}", f"{larger:+.1f} MiB", "3 MiB", larger <= 3)
