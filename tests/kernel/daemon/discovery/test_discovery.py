import os
import signal
import time

from tests.support.cgroups import NOBODY, PBS_JOBS, SLURM_SCOPE
from tests.support.wait import wait_for

SLUID = "s5K1KKYAYG5D00"
SITE = """
[discovery]
presets = ["htcondor", "ocs", "sessions", "containers", "services"]
[[discovery.patterns]]
name = "grid"
path = "grid.slice/*/task-{jobid}.scope"
"""
LAYOUTS = {
    f"{SLURM_SCOPE}/job_1": ("slurm", "1"),
    "hpc.slice/node3_slurmstepd.scope/job_2": ("slurm", "2"),
    f"{PBS_JOBS}/3[4].server": ("pbs", "3[4].server"),
    "torque/5.head": ("torque", "5.head"),
    "cputally-run-6": ("run", "6"),
    "htcondor/condor_var_lib_condor_execute_slot1_1@n": (
        "htcondor",
        "condor_var_lib_condor_execute_slot1_1@n",
    ),
    "htcondor/execute_slot1_2.slice/execute_slot1_2.scope": ("htcondor", "execute_slot1_2"),
    "system.slice/htcondor/_x_slot1_3@n.slice/_x_slot1_3@n.scope": ("htcondor", "_x_slot1_3@n"),
    "system.slice/condor.service/htcondor/_x_slot4.slice": ("htcondor", "_x_slot4"),
    "ocs6444.slice/ocs6444-jobs.slice/ocs6444.8.2.scope": ("ocs", "8.2"),
    "ocs6444.slice/ocs6444-jobs.slice/ocs6444-jobs-11.slice/ocs6444.11.master.scope": ("ocs", "11"),
    "hpc.slice/hpc-jobs.slice/hpc-jobs-12.3.slice/hpc.12.3.1.n2.scope": ("ocs", "12.3"),
    "hpc.slice/hpc-b.slice/hpc-b-jobs.slice/hpc-b.13.scope": ("ocs", "13"),
    "user.slice/user-1000.slice": ("sessions", "1000"),
    "system.slice/docker-abc123.scope": ("containers", "abc123"),
    "machine.slice/libpod-def456.scope": ("containers", "def456"),
    "system.slice/sshd.service": ("services", "sshd"),
    "grid.slice/a/task-x9.scope": ("grid", "x9"),
}
NOT_JOBS = [f"{SLURM_SCOPE}/system", f"{SLURM_SCOPE}/slurmd", f"{SLURM_SCOPE}/job_x", "other/job_9"]


def found(agent):
    return {(job["scheduler"], job["jobid"]) for job in agent.jobs()}


def titled(cgroup, title, **options):
    return cgroup.spawn(title, "100000", executable="/bin/sleep", **options)


def test_every_layout_is_found_and_presets_only_when_turned_on(sandbox, serve):
    agent = serve()
    for path in [*NOT_JOBS, *LAYOUTS]:
        sandbox.make(path)
    by_default = {job for job in LAYOUTS.values() if job[0] in ("slurm", "pbs", "torque", "run")}
    wait_for(lambda: found(agent) == by_default)
    agent.reload(SITE)
    assert found(agent) == set(LAYOUTS.values())
    assert found(serve(SITE, name="later")) == set(LAYOUTS.values())


def test_a_slurm_job_gets_its_owner_and_variables(sandbox, serve):
    agent = serve()
    job, task = sandbox.slurm_job(21)
    job.make("step_extern/user/task_special").sleep()
    assert agent.job(21, when=lambda seen: seen["walltime"] > 0.3)["user"] is None
    variables = {
        "SLURM_JOB_USER": "root",
        "SLURM_JOB_NAME": "fold",
        "SLURM_JOB_ACCOUNT": "bio",
        "SLURM_JOB_PARTITION": "long",
        "SLURM_CPUS_ON_NODE": "4",
        "SLURM_ARRAY_JOB_ID": "20",
        "SLURM_ARRAY_TASK_ID": "1",
    }
    task.sleep(uid=NOBODY, env=variables)
    agent.job(21, user="nobody", name="fold", account_source="environment", ncpus=4)
    (info,) = agent.metrics().select("job_info")
    assert info.labels == {
        "scheduler": "slurm",
        "jobid": "21",
        "run": "1",
        "user": "nobody",
        "account": "bio",
        "queue": "long",
        "array_id": "20_1",
        "ncpus_source": "environment",
        "cpuset": "",
    }


def test_a_sluid_takes_its_id_from_slurmstepd_and_from_no_imitation(sandbox, serve):
    agent = serve()
    job = sandbox.make(f"{SLURM_SCOPE}/{SLUID}")
    titled(job.make("step_batch/user/task_0"), "slurmstepd: [666.batch]")
    titled(job.make("step_batch/user/task_0/step_1/slurm"), "slurmstepd: [667.batch]")
    titled(job.make("step_0/slurm"), "slurmstepd: [668.0]", uid=NOBODY)
    agent.job(SLUID)
    agent.register(3385, "--ncpus", 3)
    titled(job.make("step_batch/slurm"), "slurmstepd: [3385.batch stepmgr]")
    job.make("step_2/user").sleep()
    agent.job(3385, run=1, ncpus=3)
    assert found(agent) == {("slurm", "3385")}


def test_pbs_professional_ids_are_completed_but_never_replaced_by_the_environment(sandbox, serve):
    agent = serve()
    sandbox.make("pbs_jobs.service/jobs/30.5/1").sleep(env={"PBS_JOBID": "30[4].head"})
    sandbox.make("pbs_jobs.service/jobs/31").sleep(env={"PBS_JOBID": "99.head", "PBS_QUEUE": "q"})
    agent.job("30[4].head", array_id="30[4]")
    agent.job("31", queue="q")
    agent.register("31.head", "--ncpus", 2)
    agent.job("31.head", ncpus=2)


def test_pbs_professional_counts_an_arrays_tasks_from_one(sandbox, serve):
    agent = serve()
    names = {"500": "500", "501.1": "501", "502.1": "502[0]", "503.2": "503[1]", "503.3": "503[2]"}
    for ncpus, (name, jobid) in enumerate(names.items(), 1):
        agent.register(f"{jobid}.head", "--ncpus", ncpus)
        sandbox.make(f"pbs_jobs.service/jobs/{name}").sleep(env={"PBS_JOBID": f"{jobid}.head"})
    for ncpus, jobid in enumerate(names.values(), 1):
        agent.job(f"{jobid}.head", ncpus=ncpus)
    sandbox.make("pbs_jobs.service/jobs/504.2").sleep(env={"PBS_JOBID": "504[2].head"})
    agent.job("504[1]")


def test_an_htcondor_job_is_its_slice_with_all_that_its_owner_makes_there(sandbox, serve):
    agent = serve('[discovery]\npresets = ["htcondor"]')
    job = sandbox.make("system.slice/htcondor/_x_slot1_1@n.slice")
    job.make("_x_slot1_1@n.scope").sleep()
    job.make("x.scope").burn(0.1)
    agent.job("_x_slot1_1@n", cput=job.cput)
    job.remove()
    agent.record("_x_slot1_1@n")
    assert found(agent) == {("htcondor", "_x_slot1_1@n")}
    assert agent.metrics().value("unattributed_cpu_seconds_total", scheduler="htcondor") < 0.05


def test_a_reused_name_is_a_new_run(sandbox, serve):
    agent = serve()
    first = sandbox.pbs_job("7.server")
    first.burn(0.1)
    used = agent.job("7.server", when=lambda job: job["cput"] == first.cput)["cput"]
    first.remove()
    sandbox.pbs_job("7.server")
    agent.job("7.server", run=2, cput=0)
    metrics = agent.metrics()
    assert metrics.value("job_cpu_seconds_total", run="1") == used
    assert metrics.value("job_cpu_seconds_total", run="2") == 0


def test_two_scopes_that_each_hold_job_7_give_two_runs(sandbox, serve):
    agent = serve()
    idle, _ = sandbox.slurm_job(7, "system.slice/a_slurmstepd.scope")
    busy, task = sandbox.slurm_job(7, "system.slice/b_slurmstepd.scope")
    task.burn(0.1)
    agent.job(7, cgroup=str(idle.path), cput=0)
    agent.job(7, cgroup=str(busy.path), when=lambda job: job["cput"] == busy.cput)
    assert {s.labels["run"] for s in agent.metrics().select("job_cpu_seconds_total")} == {"1", "2"}


def test_odd_names_stay_text(sandbox, serve):
    agent = serve()
    names = [
        'a"b',
        "back\\slash",
        os.fsdecode(b"bad\xff"),
        "bad\\xff",
        "esc\x1b[2J",
        "é {x}=1,",
        "r\r",
    ]
    for name in names:
        sandbox.pbs_job(name).sleep(env={"PBS_QUEUE": 'two\nlines"', "PBS_JOBNAME": "\x1b]0;x\x07"})
    wait_for(lambda: sum(job["queue"] is not None for job in agent.jobs()) == len(names))
    labels = [series.labels for series in agent.metrics().select("job_info")]
    assert sorted(own["jobid"] for own in labels) == sorted(
        ['a"b', "back\\slash", "bad\\xff", "bad\\xff", "esc\\x1b[2J", "é {x}=1,", "r\\r"]
    )
    assert {own["queue"] for own in labels} == {'two\nlines"'}
    table = agent.cli("jobs").stdout
    assert table.count("\n") == len(names) + 1
    assert table.replace("\n", "").isprintable()


def test_cgroups_removed_in_mid_read_fail_no_scrape_and_harm_no_other_job(sandbox, serve):
    agent = serve('[sampling]\ninterval = "10ms"\nslow_interval = "100ms"\n[exporter]\nlinger = 0')
    steady = sandbox.pbs_job("steady")
    steady.burn(0.05)
    agent.job("steady", when=lambda job: job["cput"] == steady.cput)
    for _ in range(10):
        passing = [sandbox.pbs_job(number) for number in range(30)]
        time.sleep(0.01)
        for job in passing:
            job.path.rmdir()
        assert agent.metrics().value("job_cpu_seconds_total", jobid="steady") == steady.cput
    wait_for(lambda: agent.metrics().value("runs_closed_total") == 300)
    metrics = agent.metrics()
    assert metrics.value("jobs_tracked") == 1
    assert metrics.value("sample_errors_total") == 0
    assert not any(series.value for series in metrics.select("errors_total"))


def test_what_a_job_makes_in_its_own_subtree_is_never_seen(sandbox, serve):
    agent = serve()
    job, task = sandbox.slurm_job(40)
    task.sleep(uid=NOBODY)
    agent.job(40, user="nobody")
    watches = agent.watches()
    task.make(f"job_41/step_0/user/{SLURM_SCOPE}/job_42")
    task.make("/".join(["deep"] * 200))
    for number in range(2000):
        (task.path / f"nested{number}").mkdir()
    job.make("step_0/user").sleep()
    wait_for(lambda: agent.watches() == watches + 2)
    assert found(agent) == {("slurm", "40")}


def test_a_job_that_root_began_is_its_users(sandbox, serve):
    agent = serve()
    job = sandbox.pbs_job("1.s")
    job.sleep(env={"PBS_QUEUE": "q"})
    agent.job("1.s", user="root", queue="q")
    job.sleep(uid=NOBODY)
    agent.job("1.s", user="nobody")


def test_a_name_used_twice_before_the_agent_looks_gives_two_runs(sandbox, serve):
    sandbox.make(PBS_JOBS)
    agent = serve()
    agent.pause()
    sandbox.pbs_job("1.s").remove()
    sandbox.pbs_job("1.s")
    agent.process.send_signal(signal.SIGCONT)
    agent.job("1.s", final=True, exact=False)
    agent.job("1.s", final=False)
