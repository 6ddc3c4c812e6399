"""`cputally doctor` where the controllers are."""

from tests.support.doctor import Report


def test_doctor_tells_jobs_with_controllers_from_those_without(sandbox, agents):
    agent = agents(sandbox.root.path, '[enforce]\nmode = "on"\ncpuburst = true\nmem = true')
    pinned, capped = sandbox.pbs_job("1.head"), sandbox.pbs_job("2.head")
    pinned.write("cpuset.cpus", "0")
    capped.write("cpu.max", "50000 100000")
    pinned.sleep()
    capped.sleep()
    report = Report(agent)
    assert report.status == 0
    report.one("cgroup", "ok")
    report.one("controllers", "ok", "cpu, cpuset, memory")
    report.one("ncpus", "ok", "2 running jobs")
    report.one("actions", "ok", "throttle can work")
    report.one("actions", "ok", "the mem rule can work")

    (pinned.path.parent / "cgroup.subtree_control").write_text("-cpu")
    report = Report(agent)
    assert "+cpu" in report.one("controllers", "warning", "cpu is off for 2 jobs")["advice"]
    report.one("actions", "fault", "the cpu controller is off for pbs 1.head, pbs 2.head")
    report.one("ncpus", "warning", "1 job (pbs 2.head)")
