"""The native sampler alone, on plain files."""

import os
import struct
import time
from collections import Counter
from contextlib import suppress

from cputally._fastpath import Probe, Sampler
from cputally._linux import lib
from cputally.model.reading import Reading
from tests.support.wait import wait_for

# The closes are watched too, for the kernel merges an event with an equal one before it.
IN_OPEN, IN_CLOSE_NOWRITE = 0x20, 0x10
JOBS = 200


def test_a_new_job_is_read_twice_more_at_once_and_then_jobs_take_turns(tmp_path):
    sampler, opens, probes = Sampler(), Counter(), []
    sampler.set_pace(0.01, 1, 300, 0)
    with open(lib.inotify_init1(lib.IN_NONBLOCK), "rb", buffering=0) as events:
        for token in range(1, JOBS + 1):
            job = tmp_path / str(token)
            job.mkdir()
            (job / "cpu.stat").write_text("usage_usec 1\n")
            (job / "cpuset.cpus").write_text("0\n")
            watched = os.fsencode(job / "cpuset.cpus")
            lib.inotify_add_watch(events.fileno(), watched, IN_OPEN | IN_CLOSE_NOWRITE)
            probes.append(Probe(sampler, os.fsencode(job), token))

        def read_at_least(times):
            with suppress(BlockingIOError):
                seen = struct.iter_unpack("iIII", os.read(events.fileno(), 1 << 20))
                opens.update(watch for watch, mask, _, _ in seen if mask & IN_OPEN)
            return sum(count >= times for count in opens.values())

        sampler.start()
        wait_for(lambda: read_at_least(3) == JOBS)
        wait_for(lambda: read_at_least(4))
        sampler.stop()
        assert read_at_least(4) < JOBS / 4
        assert read_at_least(5) == 0


def test_a_reused_slot_shows_nothing_of_its_last_job_and_every_job_is_read(tmp_path):
    sampler = Sampler()
    sampler.set_pace(0.001, 0.01, 300, 0)
    sampler.start()

    def job(number, text):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/cpu.stat").write_text(text)
        return Probe(sampler, os.fsencode(tmp_path / str(number)), number)

    probes = {number: job(number, "usage_usec 9000000\nuser_usec 5\n") for number in range(JOBS)}
    for number in [*range(1, JOBS, 3), *range(64, 128)]:
        probes.pop(number, None)
    probes |= {number: job(number, "usage_usec 1000000\n") for number in range(JOBS, JOBS + 30)}
    opened = time.monotonic()
    wait_for(lambda: all(Reading(*probe.figures()).at > opened for probe in probes.values()))
    sampler.stop()
    for number, probe in probes.items():
        reading = Reading(*probe.figures())
        assert (reading.cput, reading.user) == ((9, 5e-6) if number < JOBS else (1, None))
        assert not reading.peak_cpus
    assert sampler.tally()[1] == 0
