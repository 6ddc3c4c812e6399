"""The native sampler alone, on plain files."""

import os
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from cputally._fastpath import Inotify
from cputally.daemon.sampling.figure_table import figure_table
from cputally.daemon.sampling.sampler import Pace, Sampler
from cputally.model.resources.declaration import FromFile
from cputally.model.run import FIGURES
from tests.support.wait import wait_for

# The closes are watched too, because the kernel merges an event with an equal one before it.
IN_OPEN, IN_CLOSE_NOWRITE = 0x20, 0x10
JOBS = 200


def test_a_new_job_is_read_twice_more_at_once_and_then_jobs_take_turns(tmp_path):
    sampler, inotify, opens, probes = Sampler(), Inotify(), Counter(), []
    sampler.set_pace(Pace(0.01, 1, 300, 300, 0))
    for token in range(1, JOBS + 1):
        job = tmp_path / str(token)
        job.mkdir()
        (job / "cpu.stat").write_text("usage_usec 1\n")
        (job / "cpuset.cpus").write_text("0\n")
        inotify.watch(job / "cpuset.cpus", IN_OPEN | IN_CLOSE_NOWRITE)
        probes.append(sampler.open(job, token))

    def read_at_least(times):
        while events := inotify.read():
            opens.update(event["watch"] for event in events if event["mask"] & IN_OPEN)
        return sum(count >= times for count in opens.values())

    sampler.start()
    wait_for(lambda: read_at_least(3) == JOBS)
    wait_for(lambda: read_at_least(4))
    sampler.stop()
    assert read_at_least(4) < JOBS / 4
    assert read_at_least(5) == 0


def test_a_reused_slot_shows_nothing_of_its_last_job_and_every_job_is_read(tmp_path):
    sampler = Sampler()
    sampler.set_pace(Pace(0.001, 0.01, 300, 300, 0))
    sampler.start()

    def job(number, text):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/cpu.stat").write_text(text)
        return sampler.open(tmp_path / str(number), number)

    probes = {number: job(number, "usage_usec 9000000\nuser_usec 5\n") for number in range(JOBS)}
    for number in [*range(1, JOBS, 3), *range(64, 128)]:
        probes.pop(number, None)
    probes |= {number: job(number, "usage_usec 1000000\n") for number in range(JOBS, JOBS + 30)}
    opened = time.monotonic()
    wait_for(lambda: all(probe.reading().at > opened for probe in probes.values()))
    sampler.stop()
    for number, probe in probes.items():
        figures = probe.reading().figures
        expected = (9, 5e-6) if number < JOBS else (1, None)
        assert (figures["cput"], figures.get("cput_user")) == expected
        assert not figures.get("peak_cpus")
    assert sampler.stats().errors == 0


def test_only_so_many_jobs_keep_their_files_open_and_one_that_ends_makes_room(tmp_path):
    sampler, files = Sampler(jobs_kept_open=1), {"cpu.max", "memory.current", "memory.max"}

    def job(token):
        (tmp_path / str(token)).mkdir()
        for name in {"cpu.stat", *files}:
            (tmp_path / str(token) / name).write_text("1\n")
        return sampler.open(tmp_path / str(token), token)

    def open_files(token):
        paths = [Path(os.path.realpath(each)) for each in Path("/proc/self/fd").iterdir()]
        return {path.name for path in paths if path.is_relative_to(tmp_path / str(token))}

    probes = {token: job(token) for token in (0, 1, 2)}  # 0 is a step's
    assert open_files(0) == {"cpu.stat"}
    assert "memory_bytes" in probes[1].reading().figures.keys() - probes[0].reading().figures
    assert open_files(1) == {"cpu.stat", *files}
    assert open_files(2) == {"cpu.stat", "memory.current"}
    probes[1].close()
    del probes[1]  # which must not make room a second time
    probes |= {token: job(token) for token in (3, 4)}
    assert open_files(1) == set()
    assert open_files(3) == {"cpu.stat", *files}
    assert open_files(4) == {"cpu.stat", "memory.current"}


def test_files_that_are_kept_open_are_read_again_and_again(tmp_path):
    sampler = Sampler(jobs_kept_open=1)
    sampler.set_pace(Pace(0.001, 0.01, 0.01, 300, 0))
    (tmp_path / "cpu.stat").write_text("usage_usec 1\n")
    probe = sampler.open(tmp_path, 1)
    sampler.start()
    for cpu in range(8):
        (tmp_path / "cpuset.cpus").write_text(f"{cpu}\n")
        wait_for(lambda cpu=cpu: probe.limits().cpuset == {cpu})
    sampler.stop()


@pytest.mark.parametrize("jobs_kept_open", [0, 1])
def test_a_figure_outlives_its_file_but_a_limit_that_is_lifted_goes(tmp_path, jobs_kept_open):
    def read(**files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_text(content)
        probe.read(slow_files=True)
        return probe.reading().figures

    (tmp_path / "cpu.stat").write_text("usage_usec 1\n")
    probe = Sampler(jobs_kept_open).open(tmp_path, 1)
    assert read(memory_max="9\n", memory_peak="7\n") == {"cput": 1e-6}  # no memory.current
    assert read(memory_current="5\n", memory_stat="anon 3\nshmem 1\n")["memory_limit_bytes"] == 9
    (tmp_path / "memory.peak").unlink()
    figures = read(memory_max="max\n", memory_stat="anon 1\nshmem 1\n")
    assert (figures["memory_peak_bytes"], "memory_limit_bytes" in figures) == (7, False)
    assert (figures["memory_resident_bytes"], figures["memory_resident_peak_bytes"]) == (2, 4)


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([FromFile("pids.events", f"key{n}") for n in range(32)], "holds 32 figures"),
        ([FromFile("cpu.stat")], "disagree on its format"),
        ([FromFile("cpu.stat", "k" * 48)], "too long"),
    ],
)
def test_a_declaration_that_the_sampler_cannot_read_is_refused(sources, cause):
    added = [replace(FIGURES[0], name=f"new{n}", source=s) for n, s in enumerate(sources)]
    with pytest.raises(ValueError, match=cause):
        figure_table([*FIGURES, *added])
