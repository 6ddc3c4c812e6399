"""The OpenPBS hook, with a mock `pbs` module, real cgroups and a real agent."""

import ast
import json
import os
import re
import signal
import subprocess
import time

import pytest

from tests.support.cgroups import NOBODY, SPIN
from tests.support.mock_pbs import EVENTS
from tests.support.mom import HOOK, Mom, pbs_job
from tests.support.wait import wait_for

FAST_POLLS = "[enforce]\nmin_check_poll = 0.1\nmax_check_poll = 0.1\n"
# Any use of the CPU breaks this rule, however busy the machine is.
KILLING = FAST_POLLS + (
    'mode = "on"\naction = "kill"\ncpuaverage = true\n'
    "average_cpufactor = 0.001\naverage_percent_over = 0\naverage_trialperiod = 0.5\n"
)
REASON = r"ncpus [\d.]+ exceeded limit 1 \(sum\)"


@pytest.fixture
def agent(sandbox, agents):
    """Not yet started, since many tests need only the hook."""
    return agents(sandbox.root.path, FAST_POLLS)


@pytest.fixture
def mom(sandbox, agent, tmp_path):
    return Mom(sandbox, agent, tmp_path)


@pytest.fixture
def spool(tmp_path_factory, monkeypatch):
    """The current directory, since other users cannot follow a full path to it."""
    directory = tmp_path_factory.mktemp("spool")
    directory.chmod(0o755)
    monkeypatch.chdir(directory)
    return directory


def members(cgroup):
    return set(map(int, cgroup.read("cgroup.procs").split()))


def waiting_registration(agent):
    (path,) = (agent.run_dir / "pending").iterdir()
    return json.loads(path.read_text())


def test_a_jobs_life(mom, agent):
    agent.start()
    job = pbs_job(
        "12[3].server",
        "(node1[0]:ncpus=16:mem=1gb+node1[1]:ncpus=4)+(node10:ncpus=8:mem=9gb)",
        Job_Name="--enforce-time $(id) é",
        Account_Name="-a",
        Resource_List={"walltime": 3600, "cput": 60},
    )
    registered = {
        "scheduler": "pbs",
        "ncpus": 20,
        "ncpus_source": "registered",
        "exec_vnode": "(node1[0]:ncpus=16:mem=1gb+node1[1]:ncpus=4)",
        "mem_request_bytes": 1 << 30,
        "walltime_limit": 3600,
        "cput_limit": 60,
        "user": "nobody",
        "group": "physics",
        "account": "-a",
        "queue": "workq",
        "name": job["Job_Name"],
        "array_id": job["id"],
    }
    task, cgroup = mom.start(job), mom.cgroup(job)
    wait_for(lambda: members(cgroup) == {task.pid})
    agent.job(job["id"], state="running", **registered)

    mom.event("execjob_postsuspend", job)
    stopped = agent.job(job["id"], state="suspended", **registered)
    later = agent.job(job["id"], lambda now: now["suspended"] > stopped["suspended"] + 0.05)
    assert later["walltime"] == pytest.approx(stopped["walltime"], abs=1e-3)
    mom.event("execjob_preresume", job)
    agent.job(job["id"], state="running", **registered)

    mom.event("execjob_resize", job | {"exec_vnode": "(node1[0]:ncpus=16)"})
    agent.job(job["id"], ncpus=16, mem_request_bytes=None)

    stray = cgroup.make("nested").sleep(start_new_session=True)
    cgroup.burn(0.05)
    used = cgroup.cput
    outcome = mom.event("execjob_epilogue", job)
    assert outcome.used == {job["id"]: {}}, "writing back is opt-in"
    assert outcome.job_log == []
    assert stray.wait() == task.wait() == -signal.SIGKILL
    assert not cgroup.path.exists()
    mom.event("execjob_end", job)
    record = agent.record(job["id"])
    assert record["exact"]
    assert record["cput"] >= used


def test_the_outcome_reaches_the_record_and_the_summary_the_output(mom, agent, spool):
    agent.start()
    mom.settings["summary"] = "output"
    select = "1:ncpus=1:ngpus=1"
    for number, (status, deleted, outcome, first_line) in enumerate(
        [
            (-29, False, "timeout", "ran out of time: its limit was 1 hour."),
            (271, True, "cancelled", "was cancelled by its owner or an administrator."),
            (271, False, None, "has ended, but nothing here says how."),
        ]
    ):
        output = spool / f"out{number}"
        output.write_text("results\n")
        os.chown(output, NOBODY, NOBODY)
        limits = {"walltime": 3600, "select": select}
        job = pbs_job(f"{number}.s", stdout=output.name, Resource_List=limits, Exit_status=status)
        mom.event("execjob_begin", job)
        mom.cgroup(job).sleep()
        agent.job(job["id"], select=select, host_count=1, state="running")
        if deleted:
            mom.event("execjob_preterm", job)
        mom.event("execjob_epilogue", job)
        lines = output.read_text().splitlines()
        assert (lines[0], lines[3]) == ("results", f"Job {job['id']} {first_line}")
        told = {"exit_status": 143} if status > 0 else {}
        agent.job(job["id"], final=True, outcome=outcome, **told)


@pytest.mark.parametrize(
    ("exec_vnode", "hosts", "ncpus", "mem"),
    [
        ("(node1:ncpus=2:mem=1mb)+(b:ncpus=9)+(NODE1:mem=2048kb:ncpus=3)", {}, 5, 3 << 20),
        ("(node1:ncpus=2:mem=1mb)+(node1:ncpus=1)", {}, 3, None),
        ("(node1:ncpus=2:xncpus=7:vmem=1gb)+(xnode1[0]:ncpus=4)", {}, 2, None),
        ("(gpu0:ncpus=4)+(gpu1:ncpus=8)", {"gpu0": "node1.example.org", "gpu1": "node2"}, 4, None),
        ("(node2:ncpus=4)", {"node2": "node2"}, None, None),
    ],
)
def test_only_this_hosts_share_is_registered(mom, agent, exec_vnode, hosts, ncpus, mem):
    mom.event("execjob_begin", pbs_job(exec_vnode=exec_vnode), hosts=hosts, faulty=not ncpus)
    registration = waiting_registration(agent)
    assert (registration["ncpus"], registration["mem"]) == (ncpus, mem)
    assert not registration["enforce_time"]


def test_attaching_takes_in_the_owners_processes_of_that_session_only(mom, sandbox):
    job, login = pbs_job(), sandbox.make("login")
    drop = f"setpriv --reuid {NOBODY} sh -c 'echo $$; exec sleep 100000'"
    roots = login.spawn(
        "sh", "-c", f"{drop} & {drop} & wait", stdout=subprocess.PIPE, start_new_session=True
    )
    owners = [int(roots.stdout.readline()) for _ in range(2)]
    other_session = login.sleep(uid=NOBODY, start_new_session=True)
    mom.event("execjob_begin", job)
    mom.event("execjob_attach", job, pid=owners[0])
    assert members(mom.cgroup(job)) == set(owners)
    assert members(login) == {roots.pid, other_session.pid}


def test_a_job_from_before_the_hook_is_taken_in_at_its_next_launch(mom, agent):
    job = pbs_job()
    task = mom.launch(job)
    assert task.pid in members(mom.cgroup(job))
    assert waiting_registration(agent)["ncpus"] == 1


@pytest.mark.parametrize("kind", ["execjob_end", "execjob_abort"])
def test_a_job_that_had_no_epilogue_is_cleaned_up(mom, sandbox, kind):
    job = pbs_job()
    left = sandbox.pbs_job(job["id"]).sleep()
    neighbour = sandbox.pbs_job("70.server").sleep()
    mom.event(kind, job)
    assert left.wait() == -signal.SIGKILL
    assert not mom.cgroup(job).path.exists()
    assert neighbour.poll() is None


def test_a_killed_job_is_told_why_and_its_next_run_is_not(mom, agent, spool):
    agent.configure(KILLING)
    agent.start()
    for name in ("out", "err"):
        (spool / name).write_text("before\n")
        os.chown(spool / name, NOBODY, NOBODY)
    job = pbs_job(stdout="out", stderr="err")
    assert mom.start(job, SPIN).wait() == -signal.SIGTERM
    agent.job(job["id"], lambda run: run["violations"])
    outcome = mom.event("execjob_epilogue", job)
    assert re.fullmatch(f"cputally: job killed: {REASON}", *outcome.job_log)
    told = (spool / "err").read_text()
    assert re.fullmatch(f"before\n=>> PBS: job killed: {REASON}\n", told)
    assert (spool / "out").read_text() == "before\n"

    # With the agent down, the latest run that cputally knows is the one that was killed.
    agent.record(job["id"])
    agent.stop()
    mom.event("execjob_begin", job)
    assert mom.event("execjob_epilogue", job).job_log == []
    assert (spool / "err").read_text() == told


def answer_with(mom, directory, script):
    program = directory / "cputally"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    mom.settings["cputally"] = str(program)


def killed(mom, sandbox, directory, job):
    cgroup = sandbox.pbs_job(job["id"])
    key = f"node1:$(cat /proc/sys/kernel/random/boot_id):{cgroup.path.stat().st_ino}:7.server"
    figures = {"key": key, "violations": [{"action": "kill", "message": "why"}]}
    answer_with(mom, directory, f"cat <<END\n{json.dumps(figures)}\nEND")
    return cgroup


@pytest.mark.parametrize(
    ("attributes", "written", "faulty"),
    [
        ({"Join_Path": "oe", "stdout": "owners", "stderr": "roots"}, True, False),
        ({"stderr": "link"}, False, True),
        ({"stderr": "fifo"}, False, True),
    ],
)
def test_the_reason_goes_only_where_the_owner_may_write(
    mom, sandbox, spool, attributes, written, faulty
):
    for name in ("owners", "roots"):
        (spool / name).touch(0o644)
    os.mkfifo(spool / "fifo")
    for name in ("owners", "fifo"):
        os.chown(spool / name, NOBODY, NOBODY)
    (spool / "link").symlink_to("roots")
    job = pbs_job(**attributes)
    cgroup = killed(mom, sandbox, spool, job)
    outcome = mom.event("execjob_epilogue", job, faulty=faulty)
    assert outcome.job_log == ["cputally: job killed: why"]
    assert (spool / "owners").read_text() == "=>> PBS: job killed: why\n" * written
    assert (spool / "roots").read_text() == ""
    assert not cgroup.path.exists()


@pytest.mark.parametrize(("join", "flag", "status"), [("n", "-E", 0), ("oe", "-O", 1)])
def test_another_host_sends_the_reason_with_qmsg_as_the_owner(
    mom, sandbox, public_dir, join, flag, status
):
    public_dir.chmod(0o777)
    qmsg, sent = public_dir / "bin/qmsg", public_dir / "sent"
    qmsg.parent.mkdir()
    qmsg.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >{sent}; exit {status}')
    qmsg.chmod(0o755)
    job = pbs_job(primary=False, Join_Path=join)
    cgroup = killed(mom, sandbox, public_dir, job)
    outcome = mom.event("execjob_epilogue", job, faulty=bool(status), pbs_exec=str(public_dir))
    assert all("cannot run qmsg from this host (status 1)" in line for line in outcome.log)
    assert sent.read_text().splitlines() == [flag, "=>> PBS: job killed on node1: why", job["id"]]
    assert sent.stat().st_uid == NOBODY
    assert not cgroup.path.exists()


def test_the_periodic_event_starts_no_program_that_it_does_not_need(mom, sandbox, tmp_path):
    job = pbs_job()
    sandbox.pbs_job(job["id"])
    answer_with(mom, tmp_path, "exit 1")
    mom.settings["resources_used"] = ["cput"]
    assert mom.event("exechost_periodic", job).used[job["id"]] == {"cput": 0}


def test_resources_used_is_written_on_request_and_cput_needs_no_agent(mom, agent):
    agent.start()
    mom.settings["resources_used"] = ["cput", "cpupercent"]
    job = pbs_job()
    mom.start(job)
    mom.cgroup(job).burn(1)
    agent.job(job["id"], lambda run: run["cpupercent"])
    mom.event("execjob_postsuspend", job)  # which holds cpupercent still
    cpupercent = agent.job(job["id"], state="suspended")["cpupercent"]
    used = mom.event("exechost_periodic", job).used[job["id"]]
    cput = int(mom.cgroup(job).cput)
    assert used == {"cput": cput, "cpupercent": int(cpupercent)}
    agent.stop()
    assert mom.event("exechost_periodic", job, faulty=True).used[job["id"]] == {"cput": cput}


def test_only_old_and_empty_cgroups_of_unknown_jobs_are_swept(mom, sandbox):
    swept, busy, young = (sandbox.pbs_job(f"{number}.server") for number in (1, 2, 3))
    process = busy.sleep()
    for cgroup in (swept, busy):
        os.utime(cgroup.path, (time.time() - 3600,) * 2)
    (line,) = mom.event("exechost_periodic", faulty=True).log
    assert "job 2.server: it still has processes" in line
    assert [cgroup.path.exists() for cgroup in (swept, busy, young)] == [False, True, True]
    assert process.poll() is None


def test_a_new_run_never_inherits_a_cgroup(mom, sandbox):
    job = pbs_job()
    stale = sandbox.pbs_job(job["id"])
    inode, left = stale.path.stat().st_ino, stale.sleep()
    mom.event("execjob_begin", job)
    assert left.wait() == -signal.SIGKILL
    assert stale.path.stat().st_ino != inode


@pytest.mark.parametrize(
    ("script", "logged"),
    [
        ("printf 'no\\nroom' >&2; exit 3", "status 3: no\\nroom"),
        ("exec sleep 100000", "did not finish by the deadline"),
        ("echo '{'", "JSONDecodeError"),
    ],
)
def test_a_faulty_cputally_stops_neither_the_job_nor_the_cleanup(
    mom, sandbox, tmp_path, script, logged
):
    answer_with(mom, tmp_path, script)
    if "sleep" in script:
        mom.settings["deadline"] = 1
    job = pbs_job()
    sandbox.pbs_job(job["id"])
    assert logged in mom.event("execjob_epilogue", job, faulty=True).log[0]
    assert not mom.cgroup(job).path.exists()


def test_a_job_gets_its_cgroup_without_cputally(mom):
    mom.settings["cputally"] = "/nonexistent"
    job = pbs_job()
    assert "/nonexistent" in mom.event("execjob_begin", job, faulty=True).log[0]
    assert mom.launch(job).pid in members(mom.cgroup(job))


@pytest.mark.parametrize(
    ("settings", "jobid", "logged"),
    [
        ({"dedline": 5}, "7.server", "'dedline' is not a setting"),
        ({"deadline": "5"}, "7.server", "deadline must be"),
        ({"resources_used": ["vmem"]}, "7.server", "may hold only cput, cpupercent, mem"),
        ({"cgroup_root": "/nonexistent"}, "7.server", "is not a v2 cgroup"),
        ({}, "../7", "is not a job id"),
    ],
)
def test_in_doubt_it_does_nothing_and_says_why(mom, sandbox, settings, jobid, logged):
    mom.settings |= settings
    (line,) = mom.event("execjob_begin", pbs_job(jobid), faulty=True).log
    assert logged in line
    assert not (sandbox.root.path / "pbs_jobs.service").exists()


def test_the_shipped_files_agree():
    tree = ast.parse(HOOK.read_text(), feature_version=(3, 6))
    assigned = (node for node in tree.body if isinstance(node, ast.Assign))
    defaults = next(node.value for node in assigned if ast.unparse(node.targets[0]) == "DEFAULTS")
    settings = json.loads(HOOK.with_suffix(".json").read_text())
    assert settings == ast.literal_eval(defaults)
    commands = HOOK.with_suffix(".qmgr").read_text()
    assert re.search('event = "(.*)"', commands)[1].upper().split(",") == list(EVENTS)
    assert int(re.search(r"alarm = (\d+)", commands)[1]) >= 2 * settings["deadline"]


def test_a_job_gets_the_gpus_that_the_stock_hook_chose(mom, agent, tmp_path):
    (tmp_path / "aux").mkdir()
    (tmp_path / "aux/7.server.env").write_text(
        "CUDA_DEVICE_ORDER=PCI_BUS_ID\nCUDA_VISIBLE_DEVICES=GPU-aa,GPU-bb\n"
    )
    mom.event(
        "execjob_begin", pbs_job(exec_vnode="(node1:ncpus=1:ngpus=2)"), pbs_home=str(tmp_path)
    )
    assert waiting_registration(agent)["gpus"] == ["GPU-aa", "GPU-bb"]


@pytest.mark.parametrize(("option", "file"), [("rw", "cpuset.cpus"), ("noprefix", "cpus")])
def test_a_job_may_use_every_thread_of_the_stock_hooks_cpuset(mom, agent, tmp_path, option, file):
    cpuset = tmp_path / "v1/pbs_jobs.service/jobid/7.server"
    cpuset.mkdir(parents=True)
    (cpuset / file).write_text("0-1,8,9\n")
    mounts = f"cgroup {tmp_path}/v1 cgroup {option},cpuset 0 0"
    mom.event("execjob_begin", pbs_job(exec_vnode="(node1:ncpus=2)"), mounts=mounts)
    assert agent.start().job("7.server", ncpus=2)["threads"] == 4


def test_the_sites_epilogue_still_runs_unless_another_hook_has_displaced_it(mom, spool):
    (hooks := spool / "mom_priv/hooks").mkdir(parents=True)
    (hooks / "cputally.HK").write_text("hook_name=cputally\nevent=execjob_epilogue\n")
    (hooks / "pbs_cgroups.HK").write_text("enabled=false\nevent=execjob_epilogue\n")
    (script := spool / "mom_priv/epilogue").write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    script.chmod(0o700)
    (output := spool / "out").touch()
    os.chown(output, NOBODY, NOBODY)
    job = pbs_job(stdout="out", Job_Name="a $(b)", Exit_status=3, Resource_List={"ncpus": 1})
    mom.event("execjob_epilogue", job, pbs_home=str(spool))
    said = "7.server|nobody|physics|a $(b)|4242|ncpus=1||workq|null|3|\n"
    assert output.read_text() == said
    script.chmod(0o777)
    mom.event("execjob_epilogue", job, pbs_home=str(spool), faulty=True)
    (hooks / "pbs_cgroups.HK").write_text("event=execjob_epilogue\n")
    mom.event("execjob_epilogue", job, pbs_home=str(spool))
    assert output.read_text() == said
