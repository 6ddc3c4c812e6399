"""What a job needs of its page cache, on a real disk and under real limits."""

import json
import subprocess
import time

import pytest

from tests.support.slurm import output_of
from tests.support.wait import wait_for

MIB = 1 << 20
CONFIG = '[advice]\nmin_walltime = "0s"\nmin_idle_memory = "1mb"\n[sampling]\nslow_interval = "1s"'
LIMIT = 850 * MIB


@pytest.fixture(scope="module")
def disks(tmp_path_factory):
    """Two block devices that are larger than the limit. They are all holes, and take no memory."""
    made = []
    for name in "ab":
        path = tmp_path_factory.mktemp("disk") / name
        with path.open("wb") as image:
            image.truncate(1000 * MIB)
        made.append(output_of("losetup", "--find", "--show", path))
    yield made
    output_of("losetup", "--detach", *made)


def limited(sandbox, jobid, limit):
    job = sandbox.pbs_job(jobid)
    job.write("memory.max", str(limit))
    return job


def answer_for(sandbox, agent, jobid, limit, script, disk="/dev/null"):
    job = limited(sandbox, jobid, limit)
    with open(disk, "rb"):  # a device's cache is dropped when its last user closes it
        job.sleep()
        agent.job(jobid)
        assert job.spawn("sh", "-c", script, stderr=subprocess.DEVNULL).wait() == 0
        job.empty()
        agent.job(jobid, usage_cpus=0)
        job.remove()
        agent.record(jobid)
    return json.loads(agent.cli("job", jobid, "--format", "json").stdout)


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


def read(disk, mib, times=1):
    return f"dd if={disk} of=/dev/null bs=1M count={mib};" * times


def test_a_job_that_streams_a_file_is_told_a_small_request_and_runs_as_fast(sandbox, serve, disks):
    agent = serve(CONFIG)
    answer = answer_for(sandbox, agent, "1", LIMIT, read(disks[0], 1000), disks[0])
    assert answer["memory_peak_bytes"] > 0.99 * LIMIT
    assert answer["memory_needed_bytes"] < 32 * MIB
    assert "cache_may_hide_a_peak" in codes(answer)
    advised = answer["suggestion"]["mem_bytes"]
    assert advised <= 768 * MIB

    # Side by side, so that whatever else the host does slows both alike.
    jobs = limited(sandbox, "2", LIMIT), limited(sandbox, "3", advised)
    began, took = time.monotonic(), {}
    readers = [
        job.spawn("sh", "-c", read(disk, 1000), stderr=subprocess.DEVNULL)
        for job, disk in zip(jobs, disks, strict=True)
    ]

    def both_have_ended():
        for reader in readers:
            if reader.poll() is not None:
                took.setdefault(reader, time.monotonic() - began)
        return len(took) == 2

    wait_for(both_have_ended)
    print("seconds:", *map(took.get, readers), "cput:", *(job.cput for job in jobs))
    assert [reader.returncode for reader in readers] == [0, 0]
    assert took[readers[1]] < 1.2 * took[readers[0]]
    assert jobs[1].cput < 1.2 * jobs[0].cput


def test_a_job_that_needs_its_cache_is_not_told_to_shrink(sandbox, serve, disks):
    agent, disk = serve(CONFIG), disks[0]
    fits = answer_for(sandbox, agent, "1", LIMIT, read(disk, 200, times=3), disk)
    assert 200 * MIB <= fits["memory_needed_bytes"] < 204 * MIB
    assert fits["suggestion"]["mem_bytes"] is None

    squeezed = answer_for(sandbox, agent, "2", 64 * MIB, read(disk, 100, times=3), disk)
    assert squeezed["memory_needed_bytes"] > 63 * MIB
    assert "memory_squeezed" in codes(squeezed)
    assert (squeezed["suggestion"]["mem_bytes"] or 64 * MIB) >= 64 * MIB


def test_a_spike_between_samples_is_never_advised_away(sandbox, serve):
    agent = serve(CONFIG.replace('"1s"', '"1h"\nmemory_interval = "1h"'))
    spike = "sleep 2; dd if=/dev/zero of=/dev/null bs=300M count=1"
    answer = answer_for(sandbox, agent, "1", 8192 * MIB, spike)
    assert answer["memory_resident_peak_bytes"] < 100 * MIB, "no sample saw it"
    assert 300 * MIB <= answer["memory_needed_bytes"] < answer["suggestion"]["mem_bytes"]
    assert "cache_may_hide_a_peak" not in codes(answer)
