"""`cputally doctor` on real cgroups."""

import csv
import io
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.agent import AgentProcess
from tests.support.cgroups import NOBODY, Cgroup
from tests.support.doctor import Report, as_nobody, in_process

CHECKS = """
    config cgroup controllers psi tick limits permissions patterns unmatched ncpus actions
    gpus energy io
"""
KILLING = '[enforce]\nmode = "on"\naction = "kill"\ncpuburst = true\n'


@pytest.fixture
def down(sandbox, agents):
    """An agent that is not running."""
    return agents(sandbox.root.path)


@pytest.fixture
def public(sandbox):
    """The same, in a folder that any user may enter."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        agent = AgentProcess(Path(directory), sandbox.root.path)
        yield agent
        agent.close()


def test_every_check_runs_with_the_agent_down_and_nothing_is_written(sandbox, down):
    sandbox.slurm_job(7)[1].sleep()
    sandbox.pbs_job("12.head")
    report = Report(down)
    assert report.status == 0
    assert {f["check"] for f in report.findings} == {*CHECKS.split(), "mom", "agent"}
    report.one("patterns", "ok", "slurm: *.slice/*slurmstepd.scope/job_{jobid} matches 1 job: 7")
    report.one("patterns", "ok", "matches 1 job: 12.head (empty)")
    report.one("patterns", "ok", "torque/{jobid} has no parent cgroup here")
    report.one("unmatched", "ok")
    assert "cputally serve" in report.one("agent", "warning", "no agent answers")["advice"]
    assert not down.state_dir.exists()
    assert not down.run_dir.exists()


@pytest.mark.parametrize(
    ("path", "matched"),
    [
        ("htcondor/execute_slot1_1@node", "execute_slot1_1@node"),
        ("ocs6444.slice/ocs6444-jobs.slice/ocs6444.31.scope", "31"),
        ("slurm/uid_1000/job_42", "42"),
        ("site/123[4].head", "123[4].head"),
        ("batch.slice/lsf-job-77.scope", "77"),
        ("kubepods/pod1/system.slice/slurmstepd.scope/job_9", "9"),
        ('a "b\\/job.5.0', "5.0"),
    ],
)
def test_the_advice_for_a_missing_job_finds_it(sandbox, down, path, matched):
    sandbox.make(f"{path}/task_1/job_3").sleep()
    finding = Report(down).one("unmatched", "warning", f"1 job-like cgroup: {path}")
    down.root = None if finding["config"].startswith("cgroup_root") else down.root
    down.configure(finding["config"])
    cured = Report(down)
    cured.one("patterns", "ok", f"matches 1 job: {matched}")
    cured.one("unmatched", "ok")


def test_ordinary_cgroups_do_not_look_like_jobs(sandbox, down):
    for path in (
        "system.slice/cron.service",
        "system.slice/docker-0123abcd.scope",
        "system.slice/slurmstepd.scope/system",
        "user.slice/user-1000.slice/session-12.scope",
        "pbs_jobs.service/jobid",
    ):
        sandbox.make(path)
    report = Report(down)
    report.one("unmatched", "ok")
    report.one("patterns", "note", "no job is on this node")


def test_a_scheduler_that_makes_no_cgroups(sandbox, down, tmp_path):
    slurmd = shutil.copy(shutil.which("sleep"), tmp_path / "slurmd")
    sandbox.make("system.slice/slurmd.service").spawn(slurmd, "100000")
    assert "proctrack/cgroup" in Report(down).one("patterns", "warning", "slurmd is run")["advice"]
    sandbox.make("system.slice/slurmstepd.scope")
    assert not Report(down).all("patterns", "warning")


def test_unknown_ncpus_with_the_agent_down_and_up(sandbox, down):
    sandbox.slurm_job(1)[1].sleep()
    sandbox.slurm_job(2)[1].sleep(env={"SLURM_CPUS_ON_NODE": "4"}, uid=NOBODY)
    sandbox.slurm_job(3)[1].sleep()
    assert in_process("register", 3, "--ncpus", 2, "--config", down.config_file)[0] == 0
    Report(down).one("ncpus", "warning", "2 jobs (slurm 1, slurm 2)")

    agent = down.start()
    agent.job(2, ncpus_source="environment")
    report = Report(agent)
    report.one("ncpus", "warning", "1 job (slurm 1)")
    report.one("ncpus", "note", "1 job (slurm 2)")
    report.one("agent", "ok", "follows 3 jobs")
    report.one("permissions", "ok", "the agent (uid 0) can keep its state")
    assert not report.all("agent", "warning")
    Report(agent, "--agent", agent.url).one("agent", "ok", agent.url)

    agent.kill()
    report = Report(agent)
    report.one("ncpus", "warning", "2 jobs (slurm 1, slurm 2)")
    assert "died" in report.one("agent", "warning")["advice"]
    Report(agent, "--agent", agent.url).one("agent", "fault", "no agent answers")


def test_an_agent_that_is_behind_its_config_or_out_of_room(sandbox, serve):
    sandbox.make("torque/1.head").sleep()
    sandbox.make("torque/2.head").sleep()
    agent = serve("[discovery]\nmax_jobs = 1")
    report = Report(agent)
    assert report.status == 1
    report.one("limits", "fault", "discovery.max_jobs is 1")
    report.one("agent", "fault", "1 job that it cannot follow")
    report.one("agent", "warning", "does not show 1 job that this config matches: torque 2.head")
    report.one("agent", "note", "job_limit")

    agent.reload("nonsense = 1")
    agent.configure(KILLING)
    report = Report(agent)
    report.one("agent", "warning", "refused its last reload")
    report.one("agent", "warning", "enforce.mode is off, and this config says on")


def test_the_agents_privileges_count_and_not_doctors(sandbox, serve):
    sandbox.slurm_job(1)[1].sleep(uid=NOBODY)
    confined = ["prlimit", "--nofile=48", "setpriv", "--bounding-set=-kill,-sys_ptrace"]
    agent = serve(KILLING, prefix=confined)
    report = Report(agent)
    report.one("actions", "fault", "the agent (uid 0) lacks CAP_KILL")
    report.one("permissions", "note", "cannot read other users' job variables")
    assert any("the agent's limit of 48 open files" in f["message"] for f in report.findings)
    agent.stop()
    Report(agent).one("actions", "ok", "kill can work")


@pytest.mark.parametrize(("mode", "status"), [("on", "fault"), ("warn", "warning")])
def test_actions_that_need_a_controller(sandbox, down, mode, status):
    (sandbox.root.path / "torque/1.head").mkdir(parents=True)  # with no controller enabled
    Cgroup(sandbox, sandbox.root.path / "torque/1.head").sleep()
    down.configure(f'[enforce]\nmode = "{mode}"\ncpuburst = true\nmem = true\nwalltime = true')
    report = Report(down)
    report.one("actions", status, "throttle cannot work")
    report.one("actions", status, "the mem rule cannot work")
    report.one("actions", "note", "--enforce-time")


def test_unusable_folders_and_commands(down):
    down.state_dir.touch()
    down.run_dir.mkdir()
    down.run_dir.chmod(0o777)
    down.configure(f'{KILLING}verdict_command = ["/no/such/program"]')
    report = Report(down)
    report.one("permissions", "fault", f"{down.state_dir}: it is not a directory")
    assert "chmod go-w" in report.one("permissions", "fault", "others can write")["advice"]
    report.one("actions", "fault", "/no/such/program")


def test_a_bad_config_is_a_finding_and_exit_2(down, tmp_path):
    (tmp_path / "web.yml").write_text("basic_auth_user: {}")
    for config, flags, text in (
        ("[sampling]\ninterval = 99", (), "sampling.interval"),
        (f'[exporter]\nweb_config = "{tmp_path}/web.yml"', (), "did you mean basic_auth_users"),
        ("", ("--cgroup-root", tmp_path), "not a cgroup v2 directory"),
    ):
        down.configure(config)
        report = Report(down, *flags)
        assert report.status == 2
        report.one("config", "fault", text)


def test_an_ordinary_user_gets_no_fault_for_what_only_root_may_do(sandbox, public):
    sandbox.slurm_job(7)[1].sleep()
    secret = public.config_file.with_name("secret")
    secret.touch(0o600)
    public.configure(f'[exporter]\nweb_config = "{secret}"\n{KILLING}mom_config = "{secret}"')
    report = Report(public, run=as_nobody)
    assert report.status == 0
    report.one("patterns", "ok", "matches 1 job: 7")
    report.one("config", "note", "web_config was not checked")
    report.one("mom", "note", "Permission denied")
    report.one("actions", "note", f"an agent run as uid {NOBODY} cannot write")

    public.start()
    Report(public, run=as_nobody).one("actions", "ok", "kill can work: the agent (uid 0)")
    assert as_nobody("jobs", "--config", public.config_file)[0] == 0


def test_names_stay_text_in_the_table_and_in_csv(sandbox, down):
    sandbox.make("torque/\x1b[31m\udcff").sleep()
    sandbox.make("=\x1b[2J/job_1").sleep()
    flags = "doctor", "--config", down.config_file, "--state-dir", down.state_dir
    table, rows = in_process(*flags)[1], in_process(*flags, "--format", "csv")[1]
    assert "\x1b" not in table + rows
    assert "\\x1b[31m\\xff" in table
    assert "-> If they are jobs" in table
    assert {row["check"] for row in csv.DictReader(io.StringIO(rows))} >= set(CHECKS.split())
