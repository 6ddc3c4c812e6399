"""What the OpenPBS hook does only where cgroup v2 has the cpu and memory controllers."""

import subprocess

from tests.support.mom import Mom, pbs_job

MIB = 1 << 20


def test_a_job_gets_the_controllers_and_its_mem_has_no_page_cache(sandbox, serve, tmp_path):
    agent = serve("[sampling]\nslow_interval = 0.5")
    mom = Mom(sandbox, agent, tmp_path)
    mom.settings["resources_used"] = ["mem"]
    job = pbs_job(exec_vnode="(node1:ncpus=3)")
    mom.event("execjob_begin", job)
    cgroup = mom.cgroup(job)
    assert cgroup.read("cgroup.controllers").split() == ["cpu", "io", "memory"]
    assert cgroup.read("cpu.weight") == "30"

    # dd holds its buffer, for nobody reads the pipe. Only the host's files are true page cache.
    cgroup.spawn("dd", "if=/dev/zero", "bs=16M", stdout=subprocess.PIPE)
    cgroup.spawn("cat", "/usr/bin/qemu-system-x86_64", stdout=subprocess.DEVNULL).wait()
    figures = agent.job(
        job["id"],
        lambda now: (
            (now["memory_resident_peak_bytes"] or 0) >= 16 * MIB
            and now["memory_cache_bytes"] >= 8 * MIB
        ),
    )
    written = mom.event("execjob_epilogue", job).used[job["id"]]["mem"]
    assert 16 * MIB <= int(written.removesuffix("kb")) * 1024 < figures["memory_bytes"] - 4 * MIB
