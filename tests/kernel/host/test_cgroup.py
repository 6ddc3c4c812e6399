import os
import signal

import pytest

from cputally.host.cgroup import Cap, Cgroup, Quota, marked_cgroups
from tests.support.cgroups import NOBODY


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


def test_a_caps_marker_counts_only_once_its_writer_is_gone_and_if_no_user_could_forge_it(sandbox):
    job, cap = handle_of(sandbox.make("job")), Cap(Quota(1000, 100000), Quota(5000, 100000))
    job.mark_cap(cap)
    assert (list(marked_cgroups(job.path)), job.abandoned_cap()) == ([job], None)
    if not (child := os.fork()):
        job.mark_cap(cap)
        os._exit(0)
    os.waitpid(child, 0)
    assert job.abandoned_cap() == cap
    os.chown(job.path, NOBODY, 0)
    assert (list(marked_cgroups(job.path)), job.abandoned_cap()) == ([], None)
