"""The native sampler alone, on cgroup files that come and go."""

import pytest

from cputally.daemon.sampling.sampler import Pace, Sampler
from tests.support.wait import wait_for

MIB = 1 << 20


@pytest.mark.parametrize("jobs_kept_open", [0, 1])
def test_it_follows_controllers_that_are_turned_off_and_on_but_not_a_reused_name(
    sandbox, jobs_kept_open
):
    parent, job = sandbox.make("jobs"), sandbox.make("jobs/1")
    sampler = Sampler(jobs_kept_open)
    sampler.set_pace(Pace(0.05, 1, 3600, 0.05, 0))
    probe = sampler.open(job.path, 1)

    def limits_after_writing(cgroup, cpu):
        cgroup.write("cpuset.cpus", str(cpu))
        cgroup.write("memory.max", str(64 * MIB * cpu))
        probe.read(slow_files=True)
        return probe.limits().cpuset, probe.reading().figures["memory_limit_bytes"]

    assert limits_after_writing(job, 1) == ({1}, 64 * MIB)
    parent.write("cgroup.subtree_control", "-cpuset -memory")
    parent.write("cgroup.subtree_control", "+cpuset +memory")
    assert limits_after_writing(job, 2) == ({2}, 128 * MIB)

    job.sleep()
    sampler.start()
    wait_for(lambda: probe.reading().figures["memory_bytes"])
    sampler.stop()

    job.remove()
    assert limits_after_writing(sandbox.make("jobs/1"), 3) == ({2}, 128 * MIB)
