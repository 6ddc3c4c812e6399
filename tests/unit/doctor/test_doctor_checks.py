"""The checks whose facts this machine cannot be made to have: their files are given instead."""

from pathlib import Path

import pytest

from cputally.config.enforce import Enforce
from cputally.config.schema import Config
from cputally.doctor import kernel
from cputally.doctor.agent import AgentState
from cputally.doctor.examine import examine
from cputally.doctor.limits import check_limits
from cputally.doctor.mom import check_mom
from cputally.doctor.patterns import check_patterns, shape
from cputally.doctor.privileges import Privileges
from cputally.doctor.survey import Survey, take_survey
from cputally.host import cgroupfs
from cputally.host.mounts import Mount, is_read_only, read_mounts
from cputally.model.schedulers import site_layout
from cputally.util.errors import CputallyError


def no_agent(state_dir):
    return AgentState(state_dir, was_named=False, is_local=True, error=CputallyError("down"))


def test_a_host_without_cgroup2_is_a_fault(tmp_path, monkeypatch):
    (tmp_path / "mounts").write_text("cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0\n")
    monkeypatch.setattr(cgroupfs.find_mount, "__defaults__", (tmp_path,))
    finding, _ = examine(Config(), lambda: no_agent(tmp_path))
    assert (finding.check, finding.status) == ("cgroup", "fault")
    assert "systemd.unified_cgroup_hierarchy=1" in finding.advice


def test_a_hybrid_host_and_the_jobs_that_it_keeps_in_v1(tmp_path):
    (tmp_path / "cpuset/slurm/uid_1000/job_7").mkdir(parents=True)
    (tmp_path / "cgroup.controllers").write_text("cpu memory\n")
    mounts = [Mount(tmp_path / "cpuset", "cgroup", frozenset({"rw", "cpuset"}))]
    assert [f.status for f in kernel.check_version(tmp_path, [])] == ["ok"]
    assert [f.status for f in kernel.check_version(tmp_path, mounts)] == ["note"]
    absent, present = kernel.check_controllers(Survey(tmp_path), mounts)
    assert "lacks cpuset" in absent.message
    assert "cgroup v1 holds them" in absent.advice
    assert present.message == "available: cpu, memory"
    findings = check_patterns(Config(), Survey(tmp_path), mounts)
    (in_v1,) = (finding for finding in findings if finding.status == "warning")
    assert str(tmp_path / "cpuset/slurm") in in_v1.message
    assert "CgroupPlugin=cgroup/v2" in in_v1.advice


def test_the_stock_pbs_hooks_v1_cgroups_are_no_fault_once_ours_has_run(tmp_path):
    (tmp_path / "v1/pbs_jobs.service").mkdir(parents=True)
    (tmp_path / "v2").mkdir()
    mounts = [Mount(tmp_path / "v1", "cgroup", frozenset({"rw", "cpuset"}))]

    def warnings():
        survey = take_survey(tmp_path / "v2", Config().discovery.layouts())
        findings = check_patterns(Config(), survey, mounts)
        return [finding.advice for finding in findings if finding.status == "warning"]

    assert "install cputally's hook" in warnings()[0]
    (tmp_path / "v2/pbs_jobs.service/jobid").mkdir(parents=True)
    assert warnings() == []


def test_pressure(tmp_path):
    (off,) = kernel.check_pressure(Survey(tmp_path), tmp_path / "cpu")
    assert "psi=1" in off.advice
    (tmp_path / "cpu").write_text("some avg10=0.00 total=0\n")
    (on,) = kernel.check_pressure(Survey(tmp_path), tmp_path / "cpu")
    assert on.status == "ok"


def test_nohz_full(tmp_path):
    (tmp_path / "online").write_text("0-7\n")
    (tmp_path / "nohz_full").write_text("2-7\n")
    (finding,) = kernel.check_tick(Config(), tmp_path)
    assert finding.status == "note"
    assert "nohz_full CPUs (2-7)" in finding.message
    assert "over 20s" in finding.message


@pytest.mark.parametrize(("watches", "status"), [(100, "warning"), (8192, "ok")])
def test_watches_for_a_full_node(tmp_path, watches, status):
    (tmp_path / "max_user_watches").write_text(f"{watches}\n")
    (tmp_path / "max_user_instances").write_text("128\n")
    (tmp_path / "cgroup.controllers").touch()
    _, finding = check_limits(Config(), Survey(tmp_path), no_agent(tmp_path), 64, tmp_path)
    assert finding.status == status


def test_a_site_pattern_is_shown_as_it_was_written():
    for path in ("batch.d/*/job-{jobid}.scope", "a b/?(x)/{jobid}"):
        assert shape(site_layout("site", path, None, True)) == path


def test_the_nearest_and_latest_mount_decides_what_is_read_only(tmp_path):
    (tmp_path / "mounts").write_text(
        "a / ext4 ro 0 0\nb /var/my\\040state ext4 rw 0 0\n"
        "c /sys/fs/cgroup cgroup2 rw 0 0\nc /sys/fs/cgroup cgroup2 ro,nosuid 0 0\n"
    )
    mounts = read_mounts(tmp_path)
    assert is_read_only(Path("/var/lib"), mounts)
    assert not is_read_only(Path("/var/my state/ledger"), mounts)
    root = Privileges(True, 0, frozenset(), ~0, mounts)
    assert root.why_not_writable(Path("/sys/fs/cgroup/job/cpu.max")) == "it is mounted read-only"


@pytest.mark.parametrize(
    ("mom", "ours", "status", "text"),
    [
        ("$enforce cpuburst", {"mode": "on", "cpuburst": True}, "warning", "both enforce cpuburst"),
        ("$enforce mem", {"mode": "on", "queues": {"q": {"mem": True}}}, "warning", "enforce mem"),
        ("$enforce cpuburst", {"mode": "warn", "cpuburst": True}, "note", "MoM itself kills"),
        ("$enforce mem\n$enforce !mem", {"mode": "on", "mem": True}, "ok", "turns on none"),
        ("$enforce cpuburst false", {}, "note", "takes no value"),
    ],
)
def test_mom_is_found_through_pbs_conf(tmp_path, monkeypatch, mom, ours, status, text):
    (tmp_path / "mom_priv").mkdir()
    (tmp_path / "mom_priv/config").write_text(mom)
    (tmp_path / "pbs.conf").write_text(f"PBS_START_MOM=1\nPBS_HOME={tmp_path}\n")
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "pbs.conf"))
    (finding,) = check_mom(Enforce.model_validate(ours))
    assert finding.status == status
    assert text in finding.message
