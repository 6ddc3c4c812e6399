import signal

import pytest

from cputally.host.cgroup import Cgroup, Quota


def handle_of(made):
    return Cgroup(str(made.path), made.path.stat().st_ino)


def test_a_new_cgroup_on_a_reused_path_is_never_touched(sandbox):
    job = sandbox.pbs_job("1.s")
    old = handle_of(job)
    job.remove()
    innocent = sandbox.pbs_job("1.s").sleep()
    for act, argument in (
        (old.terminate, ["."]),
        (old.kill, ["."]),
        (old.write_quota, Quota(1000, 1000)),
    ):
        with pytest.raises(FileNotFoundError, match="the cgroup was removed"):
            act(argument)
    assert (old.exists(), old.cput(), innocent.poll()) == (False, None, None)
    handle_of(job).terminate(["."])
    assert innocent.wait() == -signal.SIGTERM


def test_without_the_cpu_controller_a_cgroup_exists_but_has_no_quota_file(sandbox):
    path = sandbox.make("parent").path / "job"
    path.mkdir()  # with no controller passed down
    job = Cgroup(str(path), path.stat().st_ino)
    with pytest.raises(FileNotFoundError):
        job.read_quota()
    assert (job.exists(), job.cput()) == (True, 0)
