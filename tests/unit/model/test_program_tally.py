"""The tally against a model of the kernel's accounting, in which the true times are known."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter
from pytest import approx

from cputally.model.program_tally import (
    MAX_NAMES,
    SAVED_PROCESSES,
    Glimpse,
    Look,
    Process,
    ProgramTally,
    ProgramUse,
)
from cputally.model.steps import MAX_PROGRAMS, OTHER

STORED = TypeAdapter(ProgramUse)


@dataclass
class Running:
    name: str
    parent: int
    started: int
    cpus: float
    own: float = 0
    children: float = 0
    read: int = 0


class Job:
    """Each process reads 1,000 bytes for a second of CPU time."""

    def __init__(self):
        self.now, self.running, self.truth = 0, {}, Counter()
        self.tally, self.glimpses, self._pids = ProgramTally(), {}, 1

    def start(self, name, parent=0, cpus=1.0):
        self._pids += 1
        self.running[self._pids] = Running(name, parent, round(self.now * 100), cpus)
        return self._pids

    def end(self, pid):
        ended = self.running.pop(pid)
        if parent := self.running.get(ended.parent):
            parent.children += ended.own + ended.children
            parent.read += ended.read
        for each in self.running.values():
            each.parent = 0 if each.parent == pid else each.parent

    def run(self, seconds):
        self.now += seconds
        for each in self.running.values():
            each.own += each.cpus * seconds
            each.read += round(each.cpus * seconds * 1000)
            self.truth[each.name] += each.cpus * seconds

    def read(self, pid):
        p = self.running[pid]
        rate = (p.own + p.children) / max(self.now - p.started / 100, 0.1)
        figures = {"own": p.own, "children": p.children, "read": p.read, "written": 0, "cpus": rate}
        return Process(pid, p.started, p.parent, p.name, p.name, self.now, threads=1, **figures)

    def glance(self):
        for pid, known in self.tally.processes.items():
            last, changed_at = self.glimpses.get(pid) or Glimpse(known)
            if pid in self.running and self.running[pid].name == known.name:
                self.glimpses[pid] = Glimpse(self.read(pid))
            elif changed_at is None:
                self.glimpses[pid] = Glimpse(last, self.now)
        return any(each.changed_at for each in self.glimpses.values())

    def look(self):
        glimpses, self.glimpses = self.glimpses, {}
        look = Look(self.now, list(map(self.read, self.running)))
        return self.tally.add(look, glimpses, self.truth.total())

    def restart_agent(self):
        self.tally = ProgramTally(STORED.validate_json(STORED.dump_json(self.tally.use)))
        self.glimpses = {}

    def programs(self):
        programs = self.tally.use.programs_at(self.now, self.truth.total())
        assert sum(each.cput for each in programs) == approx(self.truth.total(), abs=1e-4)
        assert (programs[-1].name, min(each.cput for each in programs) >= 0) == (OTHER, True)
        return {each.name: each for each in programs}


@pytest.mark.parametrize("seed", range(60))
def test_a_random_tree_of_long_programs_is_named_within_5_percent(seed):
    """Looks come every 30 s, and when a glance sees an end or a new program starts."""
    chance, job, ends = random.Random(seed), Job(), {}
    job.start("script", cpus=0)
    for tick in range(1, 2000):
        for pid in [pid for pid, end in ends.items() if end <= job.now]:
            if chance.random() < 0.3 and len(job.truth) < MAX_PROGRAMS - 4:
                job.running[pid].name, ends[pid] = f"exec{tick}", job.now + chance.uniform(30, 90)
            else:
                job.end(pid)
                del ends[pid]
        is_new = chance.random() < 0.006 and len(job.truth) < MAX_PROGRAMS - 4
        if is_new:
            parent = chance.choice([0, *job.running])
            pid = job.start(f"program{tick}", parent, chance.uniform(0.1, 4))
            ends[pid] = job.now + chance.uniform(30, 120)
        job.run(0.25)
        if (tick % 4 == 0 and job.glance()) or tick % 120 == 0 or is_new:
            job.look()
            if chance.random() < 0.1:
                job.restart_agent()
    job.look()
    found = job.programs()
    for name, seconds in job.truth.items():
        if seconds and name not in (each.name for each in job.running.values()):
            assert found[name].cput == approx(seconds, rel=0.05), name
    assert job.tally.use.read <= job.truth.total() * 1000 + 2000


def test_unseen_children_go_to_the_program_that_ran_them():
    job = Job()
    make = job.start("make", cpus=0.1)
    job.look()
    for _ in range(100):
        child = job.start("cc1", make)
        job.run(0.1)
        job.end(child)
    use = job.look()
    assert (use.programs[0].cput, use.programs[0].children_cput) == approx((11, 10))
    assert use.read == 11_000


def test_a_brief_child_that_a_look_catches_takes_nothing_from_those_that_follow_it():
    job = Job()
    shell = job.start("sh", cpus=0)
    for _ in range(10):
        caught = job.start("true", shell)
        job.run(0.01)
        job.look()
        job.end(caught)
        unseen = job.start("work", shell)
        job.run(1)
        job.end(unseen)
    job.look()
    found = job.programs()
    assert (found["true"].cput, found["sh"].cput) == approx((0.1, 10), abs=1e-4)


def test_a_child_is_counted_once_though_its_parent_was_read_before_it_ended():
    job = Job()
    shell = job.start("sh", cpus=0)
    child = job.start("work", shell)
    job.run(10)
    job.look()
    stale = job.read(shell)
    job.end(child)
    job.tally.add(Look(job.now, [stale]), {}, job.truth.total())
    job.truth["unexplained"] += 20  # so that the cgroup's counter would have room for a second time
    assert job.look().read == 10_000
    assert (job.programs()["work"].cput, job.programs()["sh"].cput) == (10, 0)


def test_time_from_before_a_process_joined_the_job_is_not_the_jobs():
    job = Job()
    job.start("worker")
    job.run(5)
    job.look()
    job.running[job.start("adopted", cpus=0.2)].own = 1000
    job.run(5)
    job.look()
    assert (job.programs()["worker"].cput, job.programs()["adopted"].cput) == approx((10, 1))


def test_a_restart_counts_no_process_twice_though_few_are_saved():
    job = Job()
    for _ in range(3 * SAVED_PROCESSES):
        job.start("rank")
    job.run(10)
    before = job.look()
    job.restart_agent()
    after = job.look()
    assert len(before.processes) == SAVED_PROCESSES
    assert (after.read, after.programs[0].cput) == (before.read, before.programs[0].cput)


@pytest.mark.parametrize("names", [5000, pytest.param(1_000_000, marks=pytest.mark.soak)])
def test_any_number_of_names_takes_bounded_room_and_keeps_the_largest(names):
    job = Job()
    job.start("steady")
    for batch in range(names // 500):
        pids = [job.start(f"n{batch}-{number}", cpus=0.001) for number in range(500)]
        job.run(1)
        job.look()
        for pid in pids:
            del job.running[pid]
        job.truth = Counter(steady=job.truth["steady"], rest=job.truth.total() - job.now)
    assert len(job.tally._totals) <= MAX_NAMES
    assert len(STORED.dump_json(job.tally.use)) < 30_000
    assert len(job.programs()) == MAX_PROGRAMS + 1
    assert job.programs()["steady"].cput == approx(job.now)


def test_time_since_the_last_look_goes_to_those_that_were_running():
    job = Job()
    job.start("big", cpus=3), job.start("small")
    job.run(10)
    job.look()
    job.run(20)
    assert {name: each.cput for name, each in job.programs().items()} == approx(
        {"big": 90, "small": 30, OTHER: 0}, abs=1e-4
    )
