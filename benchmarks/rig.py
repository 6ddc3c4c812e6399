"""What the benchmarks share: real jobs, a complete agent, and exact counts of CPU time."""

import os
import re
import signal
import subprocess
import time
import urllib.error
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from cputally.host.registry import Registry
from cputally.model.registration import Registration
from tests.support.agent import CPUTALLY, AgentProcess
from tests.support.cgroups import NOBODY, SLURM_SCOPE, Cgroup, Sandbox

BUILD = Path(__file__).parent.parent / "build/benchmarks"
# At exactly the agent's rate, one of the two could find the CPU warmed by the other all run long.
DRIFT = 1.013

# The complete agent: the ledger is on by default, and every job is judged.
CONFIG = """
[sampling]
interval = {interval}
{sampling}
[enforce]
mode = "warn"
cpuburst = true
cpuaverage = true
"""


def report(what: str, value: str, target: str = "", met: bool = True) -> None:
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"  {what:<52} {value:>22}  {verdict}", flush=True)


def timed(work: Callable[[int], object], times: int) -> float:
    """The median, in seconds. `work` is given the round's number."""
    took = []
    for number in range(times):
        began = time.perf_counter()
        work(number)
        took.append(time.perf_counter() - began)
    return median(took)


def compile_c(name: str) -> Path:
    BUILD.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", "-O2", "-pthread", "-o", BUILD / name, source], check=True)
    return BUILD / name


def make_jobs(root: Cgroup, count: int) -> list[Cgroup]:
    """Laid out as Slurm does, each with a sleeping process of an ordinary user."""
    scope = root.make(SLURM_SCOPE)
    jobs = [scope.make(f"job_{number}") for number in range(1, count + 1)]
    for job in jobs:
        job.make("step_batch/user/task_0").sleep(uid=NOBODY, env={"SLURM_JOB_NAME": "bench"})
    return jobs


def in_cgroup(cgroup: Cgroup) -> list[str]:
    return ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(cgroup.path)]


@contextmanager
def on_one_cpu(cgroups: list[Cgroup]) -> Iterator[None]:
    """Two virtual CPUs can differ in speed by more than the programs that are compared."""

    def move(cpus: set[int]) -> None:
        for cgroup in cgroups:
            for thread in cgroup.read("cgroup.threads").split():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), cpus)

    allowed = os.sched_getaffinity(0)
    move({max(allowed)})
    yield
    move(allowed)


class MeasuredAgent(AgentProcess):
    """In a cgroup of its own, whose counter has every thread, ended ones too."""

    def __init__(
        self,
        sandbox: Sandbox,
        directory: Path,
        root: Cgroup,
        hz: float,
        jobs: int,
        more: str = "",
        env: dict[str, str] | None = None,
        sampling: str = "",
        program: Sequence[str] = CPUTALLY,
    ) -> None:
        self.cgroup = sandbox.make(f"measured/{directory.name}")
        config = CONFIG.format(interval=1 / hz, sampling=sampling) + more
        super().__init__(directory, root.path, config, in_cgroup(self.cgroup), program, env=env)
        for number in range(1, jobs + 1):
            Registry(self.run_dir).write(Registration(str(number), "slurm", ncpus=1))

    def is_ready(self) -> bool:
        try:
            return bool(self.get("/-/ready"))
        except urllib.error.HTTPError:
            return False

    def counter(self, name: str) -> float:
        return float(re.search(rf"^cputally_{name} (\S+)", self.get("/metrics"), re.M)[1])

    def memory_mib(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


class Floor:
    def __init__(
        self, sandbox: Sandbox, jobs: list[Cgroup], hz: float, others: dict[str, int] | None = None
    ) -> None:
        """`others` has the files besides cpu.stat, each with the sweeps between its reads."""
        self.cgroup = sandbox.make("measured/floor")
        self._process = self.cgroup.spawn(
            compile_c("floor"),
            str(hz * DRIFT),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, every in {"cpu.stat": 1, **(others or {})}.items():
            self._process.stdin.writelines(f"{every} {job.path}/{name}\n" for job in jobs)
        self._process.stdin.close()
        self._process.stdin = None

    def reads(self) -> int:
        self._process.send_signal(signal.SIGUSR1)
        return int(self._process.stdout.readline())
