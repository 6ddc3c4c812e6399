"""A few months of made-up jobs, with the habits that real ones have."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cputally.model.device_use import DeviceUse, GpuUse
from cputally.model.profile import POINT, FigureChanges, Trace, part_point
from cputally.model.run import Run
from cputally.model.steps import Program, Step, Task, largest_programs

HOUR, DAY, GIB = 3600, 86400, 1 << 30
HOSTS = [f"n{number:02}" for number in range(1, 17)]
POINTS = 90
STEP_NAMES = {"0": "prepare", "1": "compute"}
Shape = Callable[
    [float], float
]  # from the share of its time gone, to the share of its request used


@dataclass(frozen=True)
class Habit:
    name: str
    ncpus: int  # this and the memory are for each host
    gib: int
    hours: float
    cpu: Shape
    memory: Shape = lambda gone: 0.75 * min(1, 0.3 + gone * 4)
    outcome: str = "completed"
    hosts: int = 1
    tasks: int = 1
    queue: str = "main"
    gpus: tuple[float, ...] = ()  # how busy each is
    more: dict[str, Any] = field(default_factory=dict)


def _verdict(action: str, after: float) -> dict[str, Any]:
    verdict = {"rule": "cpuburst", "action": action, "measured": 14.2, "limit": 5.0}
    verdict |= {"message": "ncpus 14.2 exceeded limit 4 (burst)", "elapsed_seconds": after}
    return {"violations": [verdict | {"arithmetic": "1420 > 4 × 100 × 1.125 + 50 = 500"}]}


ALIGN = Habit("align-reads", 16, 32, 5, lambda gone: 0.95 if 0.06 < gone < 0.9 else 0.3)
SERIAL = Habit("call-variants", 32, 64, 7, lambda gone: 1 / 32, lambda gone: 0.05 + 0.03 * gone)
SWEEP = Habit("bootstrap", 2, 4, 1, lambda gone: 0.9, tasks=12, queue="short")
CLIMATE = Habit("ocean-model", 64, 120, 14, lambda gone: 0.82 + 0.1 * math.sin(gone * 40), hosts=6)
RELAX = Habit("relax-lattice", 48, 96, 9, lambda gone: 0.97)
NOTEBOOK = Habit("notebook", 8, 32, 6, lambda gone: 0.5 * (gone * 7 % 1 < 0.2), lambda gone: 0.2)
ASSEMBLE = Habit(
    "assemble-genome",
    16,
    48,
    3,
    lambda gone: 0.9 if gone % 0.34 < 0.27 else 0.25,
    lambda gone: 0.15 + 0.85 * gone**1.6,
    "out_of_memory",
    more={"oom_kills": 1, "exit_status": 137},
)
SLOW = Habit("build-tree", 8, 16, 12, lambda gone: 0.96, outcome="timeout")
CRASH = Habit(
    "parse-output", 4, 8, 0.1, lambda gone: 0.25, outcome="failed", more={"exit_status": 1}
)
GREEDY = Habit(
    "fit-model",
    4,
    16,
    0.5,
    lambda gone: 0.9 if gone < 0.93 else 3.6,
    outcome="killed_by_policy",
    more=_verdict("kill", 0.5 * HOUR - 10),
)
WARNED = Habit(
    "fit-model",
    4,
    16,
    2,
    lambda gone: 3.5 if 0.48 < gone < 0.52 else 0.9,
    more=_verdict("warn", HOUR),
)
TRAIN = Habit("train-model", 8, 64, 6, lambda gone: 0.4, queue="gpu", gpus=(0.85, 0.85))
ONE_OF_FOUR = replace(TRAIN, name="predict-folds", hours=3, gpus=(0.7, 0, 0, 0))
# Each user's account, and the jobs that they run.
USERS = {
    "researcher": ("genomics", [ALIGN] * 5 + [SERIAL, SERIAL, SWEEP, ASSEMBLE, SLOW, CRASH]),
    "manager": ("genomics", [ALIGN, NOTEBOOK, TRAIN]),
    "student1": ("genomics", [SERIAL, NOTEBOOK, CRASH, GREEDY, ALIGN]),
    "student2": ("materials", [RELAX] * 4 + [WARNED, SLOW]),
    "postdoc1": ("materials", [RELAX, RELAX, SWEEP, TRAIN, ONE_OF_FOUR]),
    "postdoc2": ("climate", [CLIMATE, NOTEBOOK, NOTEBOOK]),
    "guest": (None, [NOTEBOOK, CRASH]),
}


class MadeUp(NamedTuple):
    job: Run
    trace: Trace


def _device_use(habit: Habit, seconds: float, cput: float) -> DeviceUse:
    """Only the GPU nodes have meters."""
    busy = seconds - 150 * math.sin(seconds / 1500) ** 2
    gpus = tuple(
        GpuUse(
            f"GPU-{number}a7c51e0",
            number,
            "Made-up GPU",
            measured=seconds,
            busy=share * busy,
            idle=seconds - share * busy,
            usage=share,
            **dict.fromkeys(("memory", "memory_peak"), 31 * GIB * bool(share)),
            joules=60 * seconds + 300 * share * busy,
        )
        for number, share in enumerate(habit.gpus)
    )
    memory = sum(gpu.memory or 0 for gpu in gpus)
    return DeviceUse(4 * cput, gpus, None, memory) if gpus else DeviceUse()


def _inside(habit: Habit, rank: int, times: list[float], cputs: list[float]) -> tuple[dict, bytes]:
    """Return a run's steps and programs, and their points. Its second step has two tasks."""
    turn, tasks, points = POINTS // 10, {2 * rank: 0.55, 2 * rank + 1: 0.45}, b""
    for number in range(0, POINTS + 1, 3):
        if number <= turn:
            points += part_point(times[number], "0", None, cputs[number])
        for task, share in {None: 1, **tasks}.items() if number >= turn else ():
            points += part_point(times[number], "1", task, share * (cputs[number] - cputs[turn]))
    first, second = round(cputs[turn], 6), round(cputs[-1] - cputs[turn], 6)
    own = tuple(Task(task, round(share * second, 6)) for task, share in tasks.items())
    steps = [Step("0", "0", first, times[turn], task_count=1, exact=True)]
    steps += [Step("1", "1", second, times[-1] - times[turn], task_count=2, tasks=own, exact=True)]
    most = int(0.98 * habit.gib * GIB * max(habit.memory(n / POINTS) for n in range(POINTS)))
    threads = max(round(habit.ncpus * habit.cpu(0.5)), 2)
    programs = (
        Program("gzip", 0.9 * first, memory_resident_peak_bytes=GIB // 64, processes=1, threads=1),
        Program(habit.name.replace("-", "_"), second, 0, most, processes=2, threads=threads),
    )
    return {"steps": steps, "programs": largest_programs(programs, round(cputs[-1], 6))}, points


class Generator:
    def __init__(self, now: float) -> None:
        self._now, self._chance, self._ids = now, random.Random(7), itertools.count(41000)

    def history(self, days: int) -> Iterator[list[MadeUp]]:
        """Each start of a job, with a run on each of its hosts."""
        chance, start = self._chance, self._now - days * DAY
        while (start := start + chance.expovariate(9 / DAY)) < self._now - DAY:
            user = chance.choice(list(USERS))
            yield from self.job(user, chance.choice(USERS[user][1]), start)
        # So that the researcher's first page has one of each kind.
        spread = replace(CLIMATE, name="fold-proteins", ncpus=8, gib=16, hours=4)
        recent = SLOW, spread, SERIAL, SWEEP, GREEDY, ASSEMBLE, ALIGN, ALIGN, ONE_OF_FOUR
        for habit, ago in zip(recent, (23, 22, 15, 9, 7, 5, 8.5, 2, 13), strict=True):
            yield from self.job("researcher", habit, self._now - ago * HOUR, ago == 8.5)

    def job(
        self, user: str, habit: Habit, start: float, is_requeued: bool = False
    ) -> Iterator[list[MadeUp]]:
        chance, jobids = self._chance, list(itertools.islice(self._ids, habit.tasks))
        for task, jobid in enumerate(jobids):
            fields = {"jobid": str(jobid), "user": user, "account": USERS[user][0], "run": 1}
            fields["array_id"] = f"{jobids[0]}_{task}" if habit.tasks > 1 else None
            hosts, length = chance.sample(HOSTS, habit.hosts), habit.hours * HOUR
            if habit.outcome != "timeout" and "violations" not in habit.more:
                length *= chance.uniform(0.7, 1.1)
            if is_requeued:
                cut_short = fields | {"reported_outcome": "requeued", "exit_status": None}
                yield [self._run(habit, host, start, length / 4, cut_short) for host in hosts]
                start, fields["run"] = start + length / 4 + 600, 2
            yield [self._run(habit, host, start, length, fields) for host in hosts]

    def _run(
        self, habit: Habit, host: str, start: float, length: float, fields: dict[str, Any]
    ) -> MadeUp:
        chance, limit = self._chance, habit.gib * GIB
        walltime = round(min(length, self._now - start))
        is_over, step = walltime == round(length), walltime / POINTS
        pace = chance.uniform(0.75 if habit.hosts > 1 else 0.97, 1)
        cput, points, rates = 0.0, [], []
        for number in range(POINTS + 1):
            gone = min(number * step / length, 1)
            rates.append(habit.ncpus * habit.cpu(gone) * pace * chance.uniform(0.96, 1))
            cput += step * rates[-1] * bool(number)
            resident = round(limit * habit.memory(gone) * chance.uniform(0.98, 1))
            cached = min(round(resident * 1.12), limit)
            points.append((round(number * step * 1e9), round(cput * 1e6), cached, resident))
        known = {
            "key": f"{host}:{fields['jobid']}:{fields['run']}",
            "scheduler": "slurm",
            "host": host,
            "name": habit.name,
            "queue": habit.queue,
            **{f"{name}_source": "registered" for name in ("account", "queue", "ncpus")},
            **dict.fromkeys(("ncpus", "threads"), habit.ncpus),
            **dict.fromkeys(("mem_request_bytes", "memory_limit_bytes"), limit),
            "host_count": habit.hosts,
            "walltime_limit": habit.hours * HOUR * (1 if habit.outcome == "timeout" else 1.5),
            "state": "running",
            "start": round(start),
            "walltime": walltime,
            "cput": round(cput, 6),
            "average_cpus": cput / walltime,
            "peak_cpus": max(rates),
            "efficiency": cput / walltime / habit.ncpus,
            "memory_peak_bytes": max(point[2] for point in points),
            "memory_resident_peak_bytes": max(point[3] for point in points),
        }
        times = [number * step for number in range(POINTS + 1)]
        uses = [
            _device_use(habit, at, point[1] / 1e6) for at, point in zip(times, points, strict=True)
        ]
        known |= uses[-1].figures(is_over) | {"gpus": [gpu.uuid for gpu in uses[-1].gpus]}
        if is_over:
            known |= {"state": "finished", "final": True, "exact": True, "closed_by": "removal"}
            known |= {"end": round(start) + walltime, "reported_outcome": habit.outcome}
            known |= {"exit_status": 0 if habit.outcome == "completed" else None, **habit.more}
        changes, figures = FigureChanges(), (use.figures() for use in uses)
        packed = map(changes.add_to, itertools.starmap(POINT.pack, points), figures)
        inside, parts = _inside(habit, HOSTS.index(host), times, [p[1] / 1e6 for p in points])
        trace = Trace.of_mixed(0, 0.004, b"".join(packed) + parts)
        return MadeUp(Run.model_validate(known | inside | fields), trace)
