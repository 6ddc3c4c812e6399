"""Local I/O, on real block devices."""

import subprocess

import pytest

from tests.support.slurm import output_of
from tests.support.wait import wait_for

MIB = 1 << 20


@pytest.fixture
def disks(tmp_path):
    made = []
    for name in "ab":
        with (tmp_path / name).open("wb") as image:
            image.truncate(16 * MIB)
        made.append(output_of("losetup", "--find", "--show", tmp_path / name))
    yield made
    output_of("losetup", "--detach", *made)


def copy(job, source, target, mib, flag):
    command = ["dd", f"if={source}", f"of={target}", "bs=1M", f"count={mib}", flag]
    assert job.spawn(*command, stderr=subprocess.DEVNULL).wait() == 0


def test_bytes_count_once_never_fall_and_are_final(sandbox, serve, disks):
    plain, beneath = disks
    table = f"0 {16 * MIB // 512} linear {beneath} 0"
    output_of("dmsetup", "create", "--noudevsync", "volume", "--table", table)
    agent = serve('[sampling]\nslow_interval = "500ms"')
    job = sandbox.pbs_job("1")
    job.sleep()
    copy(job, "/dev/zero", plain, 2, "oflag=direct")
    copy(job, "/dev/zero", "/dev/dm-0", 5, "oflag=direct")
    copy(job, "/dev/dm-0", "/dev/null", 3, "iflag=direct")
    assert job.read("io.stat").count(f"wbytes={5 * MIB} ") == 2, "the kernel lists it twice"
    agent.job("1", io_write_bytes=7 * MIB, io_read_bytes=3 * MIB)
    assert agent.metrics().value("job_io_write_bytes_total", jobid="1") == 7 * MIB

    output_of("dmsetup", "remove", "--noudevsync", "volume")
    wait_for(lambda: job.read("io.stat").count(f"wbytes={5 * MIB} ") == 1)
    copy(job, "/dev/zero", beneath, 1, "oflag=direct")
    agent.job("1", io_write_bytes=8 * MIB, io_read_bytes=3 * MIB)

    agent.reload('[sampling]\nslow_interval = "1h"')
    copy(job, "/dev/zero", plain, 4, "oflag=direct")
    job.empty()
    agent.job("1", io_write_bytes=12 * MIB)
    job.remove()
    assert agent.record("1")["io_write_bytes"] == 12 * MIB
