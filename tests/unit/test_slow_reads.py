"""When the sampler opens a job's slow files, as the kernel reports it."""

import os
import struct
from collections import Counter
from contextlib import suppress

from cputally._fastpath import Probe, Sampler
from cputally._linux import lib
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
