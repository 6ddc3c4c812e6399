import json
import os
import subprocess
import sys

import pytest

from cputally.model.registration import BIND_WITHIN
from tests.support.cgroups import NOBODY
from tests.support.wait import wait_for


def pending(agent):
    return list((agent.run_dir / "pending").glob("*.json"))


def test_it_works_before_the_cgroup_exists_and_while_the_agent_is_down(sandbox, agents):
    agent = agents(sandbox.root.path)
    agent.register(1, "--ncpus=4", "--mem=2g", "--user=alice", "--account=bio", "--gpus=0,1")
    agent.register(2, "--ncpus=2")
    sandbox.slurm_job(2)[1].sleep()
    agent.start().job(2, ncpus=2)
    sandbox.slurm_job(1)
    expected = {"ncpus_source": "registered", "mem_request_bytes": 2 << 30, "gpus": ["0", "1"]}
    agent.job(1, ncpus=4, user="alice", account="bio", **expected)


def test_registering_again_replaces_it_and_can_report_suspension(sandbox, serve):
    agent = serve()
    sandbox.pbs_job("1.s").sleep()
    agent.register("1.s", "--ncpus=4", "--account=bio", "--suspended")
    agent.job("1.s", ncpus=4, state="suspended")
    agent.register("1.s", "--ncpus=2", "--mem=0")
    assert agent.job("1.s", ncpus=2, account=None, mem_request_bytes=None, state="running")[
        "suspended"
    ]


def test_a_requeued_job_inherits_nothing_even_across_a_crash(sandbox, serve):
    agent = serve()
    agent.register(1, "--ncpus=4")
    job, _ = sandbox.slurm_job(1)
    agent.job(1, ncpus=4)
    job.remove()
    job, _ = sandbox.slurm_job(1)
    assert agent.job(1, run=2)["ncpus"] is None
    agent.register(1, "--ncpus=2")
    agent.job(1, run=2, ncpus=2)
    agent.stop()
    agent.register(1, "--ncpus=3")
    job.remove()
    sandbox.slurm_job(1)
    assert agent.start().job(1, run=3)["ncpus"] is None


def test_a_prolog_that_runs_before_the_old_cgroup_is_gone_means_the_next_run(sandbox, serve):
    agent = serve('[discovery]\nempty_after = "100ms"')
    job, task = sandbox.slurm_job(1)
    task.sleep()
    agent.job(1, when=lambda seen: seen["walltime"] > 0.2)
    job.empty()
    agent.job(1, state="finished")
    agent.register(1, "--ncpus=4")
    job.remove()
    sandbox.slurm_job(1)
    agent.job(1, run=2, ncpus=4)
    assert agent.record(1)["ncpus"] is None


def test_a_run_that_emptied_while_the_agent_was_down_keeps_its_own_registration(sandbox, serve):
    agent = serve()
    agent.register(1, "--ncpus=1")
    job, task = sandbox.slurm_job(1)
    task.sleep()
    agent.job(1, ncpus=1, user="root")
    agent.stop()
    job.empty()
    agent.register(1, "--ncpus=4")
    agent.start()
    job.remove()
    assert agent.record(1)["ncpus"] == 1
    wait_for(lambda: "may be meant for run 1" in agent.log)


def test_with_several_matches_it_binds_to_none_and_says_so(sandbox, serve):
    agent = serve()
    for scope in ("a_", "b_"):
        sandbox.slurm_job(7, f"system.slice/{scope}slurmstepd.scope")
    sandbox.pbs_job(7)
    wait_for(lambda: len(agent.jobs()) == 3)
    agent.register(7, "--ncpus=4", "--scheduler=slurm")
    wait_for(lambda: "several matches, so it binds to none" in agent.log)
    assert {job["ncpus"] for job in agent.jobs()} == {None}
    assert not pending(agent)
    agent.register(7, "--ncpus=4", "--scheduler=pbs")
    agent.job(7, scheduler="pbs", ncpus=4)


@pytest.mark.parametrize(
    "tamper",
    [
        lambda file: os.chown(file, NOBODY, 0),
        lambda file: file.chmod(0o664),
        lambda file: file.parent.chmod(0o1777),
        lambda file: os.chown(file.parent.parent, NOBODY, 0),
        lambda file: file.symlink_to(file.rename(file.with_suffix(".real"))),
        lambda file: file.write_text('{"jobid": "1", "ncpus": "many"}'),
    ],
    ids=["owner", "mode", "directory", "run_dir", "symlink", "content"],
)
def test_a_file_that_others_could_have_written_is_refused(sandbox, agents, tamper):
    agent = agents(sandbox.root.path)
    agent.register(1, "--ncpus=4")
    tamper(*pending(agent))
    sandbox.slurm_job(1)
    assert agent.start().job(1)["ncpus"] is None
    assert "refused the registration" in agent.log


def test_a_stale_one_expires(sandbox, agents):
    agent = agents(sandbox.root.path)
    agent.register(1, "--ncpus=4")
    (file,) = pending(agent)
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored | {"written_at": stored["written_at"] - 2 * BIND_WITHIN}))
    sandbox.slurm_job(1)[1].sleep()
    assert agent.start().job(1)["ncpus"] is None
    wait_for(lambda: not pending(agent))


def test_register_does_not_import_pydantic_and_an_id_is_never_a_path(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "cputally", "register", "../../x\n"]
    done = subprocess.run(
        [*command, "--run-dir", tmp_path], capture_output=True, text=True, check=True
    )
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "-", *done.args], check=True)
    assert "cputally.host.registry" in done.stderr
    assert "pydantic" not in done.stderr
    assert [path.parent.name for path in tmp_path.rglob("*.json")] == ["pending"]
