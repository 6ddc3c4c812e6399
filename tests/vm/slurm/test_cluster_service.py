"""Real Slurm jobs in the cluster service, asked for by ordinary users through real MUNGE."""

import json
import multiprocessing
import os
import pwd
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock
from urllib.parse import urlencode

import pytest

from cputally.cluster.reports.catalog import REPORTS
from cputally.http import munge
from tests.support.agent import cputally
from tests.support.cgroups import Cgroup
from tests.support.cluster import Cluster
from tests.support.cluster_service import ServiceProcess
from tests.support.paths import REPOSITORY
from tests.support.slurm import PROGRAM, output_of
from tests.support.wait import wait_for

LOGIN_CONFIG = Path("/etc/cputally/config.toml")
MONTH = f"{date.today():%Y-%m}"
SAMPLING_INTERVAL = 0.1
MANAGER = "nobody"  # of alice's account. Any third user will do


class Jobs(NamedTuple):
    requeued: str  # alice's
    array: str  # bob's
    records: list[dict]  # the agent's: both runs of the first, and then each task
    kernel_cput: float  # of them all


def cput_of_all_jobs():
    """Slurm's scope keeps the time of its removed jobs. Its other children are the daemons'."""
    (scope,) = Path("/sys/fs/cgroup").glob("*.slice/*slurmstepd.scope")
    wait_for(lambda: not list(scope.glob("job_*")))
    daemons = [each for each in scope.iterdir() if each.is_dir()]

    def read():
        return Cgroup(None, scope).cput - sum(Cgroup(None, each).cput for each in daemons)

    return wait_for(lambda: (first := read()) == read() and [first])[0]


@pytest.fixture(scope="module")
def jobs(cluster):
    slurm, agent = cluster
    before = cput_of_all_jobs()
    requeued = slurm.submit("exec sleep 999", "--requeue", "--job-name=hush")
    array = slurm.submit("exec sleep 999", "--array=3,5", user="bob")
    for run in 1, 2:
        agent.job(requeued, run=run, user="alice", name="hush", state="running")
        agent.register(requeued, "--scheduler=slurm", "--account=hushlab")
        agent.job(requeued, run=run, account_source="registered")
        if run == 1:
            output_of("scontrol", "requeue", requeued)
            agent.record(requeued)
            slurm.start_again(requeued)
    tasks = [slurm.show(f"{array}_{index}")["JobId"] for index in (3, 5)]
    for task in tasks:
        agent.job(task, user="bob", when=lambda job: job["array_id"])
    slurm.clear()
    records = [agent.record(requeued, 1), agent.record(requeued, 2), *map(agent.record, tasks)]
    return Jobs(requeued, array, records, cput_of_all_jobs() - before)


@pytest.fixture(scope="module")
def service(cluster, jobs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("service")
    store = Cluster(f"sqlite:///{directory}/cluster.sqlite", directory)
    store.configure(f'allow_users = true\nmanagers = {{hushlab = ["{MANAGER}"]}}')
    with ServiceProcess(store, "--node", cluster[1].url) as running:
        wait_for(lambda: running.metrics().value("collect_node_up"))
        # By name, since a loopback address would lead to the local socket, and not to MUNGE.
        url = running.url.replace("127.0.0.1", "guest")
        LOGIN_CONFIG.parent.mkdir(exist_ok=True)
        LOGIN_CONFIG.write_text(f'[client]\nserver = "{url}"\n')
        yield running
        LOGIN_CONFIG.unlink()


def become(name):
    user = pwd.getpwnam(name)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.chdir("/")


@pytest.fixture(scope="module")
def as_user(service):
    """Calls a function in a fork that has given up root, since Python starts slowly here."""
    for place in Path(sys.executable).resolve(), REPOSITORY:  # which may lie in root's home
        for folder in (place, *place.parents):
            if not (mode := folder.stat().st_mode) & 0o001:
                folder.chmod(mode | 0o005)
    cputally("jobs")  # so that each fork has the modules
    with ExitStack() as stack:
        fork = multiprocessing.get_context("fork")
        users = {
            name: stack.enter_context(ProcessPoolExecutor(1, fork, become, (name,)))
            for name in ("alice", "bob", MANAGER)
        }
        yield lambda name, *call, **options: users[name].submit(*call, **options).result()


def test_a_requeued_job_and_an_array_appear_once_each_with_the_kernels_cput(service, jobs):
    listed = json.loads(cputally("jobs", "--finished", "--format=json").stdout)
    ours = [job for job in listed if int(job["jobid"]) >= int(jobs.requeued)]
    first, second, *tasks = jobs.records
    assert sorted((job["array_id"] or job["jobid"], job["attempts"]) for job in ours) == sorted(
        [(jobs.requeued, 2), (f"{jobs.array}_3", 1), (f"{jobs.array}_5", 1)]
    )
    assert {job["jobid"]: job["cput"] for job in ours} == {
        jobs.requeued: round(first["cput"] + second["cput"], 6),
        **{task["jobid"]: task["cput"] for task in tasks},
    }
    assert jobs.kernel_cput > 0.5
    # Slurm can remove a cgroup before its last read. Such a record says that it is not exact,
    # and lacks at most what slurmstepd used since the sample before.
    may_lack = SAMPLING_INTERVAL * sum(not record["exact"] for record in jobs.records)
    assert -1e-4 < jobs.kernel_cput - sum(job["cput"] for job in ours) < may_lack + 1e-4


def test_a_user_needs_no_flag_no_root_and_no_password(as_user, jobs):
    user = {"user": "alice", "group": "alice", "extra_groups": [], "cwd": "/"}
    user |= {"env": {"PATH": "/usr/bin:/bin"}, "stdin": subprocess.DEVNULL, "text": True}
    answer = subprocess.check_output([PROGRAM, "job", jobs.requeued], **user)
    assert answer.startswith(f"Job {jobs.requeued} ")
    assert "hushlab" in answer
    rows = [line.split() for line in as_user("alice", cputally, "jobs").stdout.splitlines()]
    assert [row[1] for row in rows].count(jobs.requeued) == 1
    array = as_user("bob", cputally, "job", jobs.array).stdout
    assert array.startswith(f"Array {jobs.array} has 2 tasks in the cluster")

    findings = json.loads(as_user("alice", cputally, "doctor", "--format=json", status=None).stdout)
    said = {each["check"]: (each["status"], each["message"]) for each in findings}
    assert said["munge"][0] == said["service"][0] == "ok"
    assert said["identity"] == (
        "ok",
        "by MUNGE, the service takes you for alice: you see your own jobs",
    )


def ask(service, as_user, user, name, /, **parameters):
    query = urlencode(parameters)
    credential = as_user(user, munge.sign, "GET", name, query, b"")
    return service.request(f"/api/v1/{name}?{query}", Authorization=f"MUNGE {credential}")


def test_no_route_shows_another_users_job_but_to_its_accounts_manager(service, as_user, jobs):
    key = jobs.records[0]["key"]
    showing = {
        "job": {"jobid": jobs.requeued},
        "jobs": {},
        "runs": {"user": "alice", "profiles": 1},
        "browse": {"search": jobs.requeued},
        "usage": {"by": "account,user"},
        "bill": {"month": MONTH},
    }
    for name, parameters in showing.items():
        assert "hush" in ask(service, as_user, MANAGER, name, **parameters).text, name
        reply = ask(service, as_user, "bob", name, **parameters)
        assert reply.status == 200, reply.text
        assert not any(word in reply.text for word in ("hush", "alice", key)), name
    assert ask(service, as_user, MANAGER, "profile", key=key).status == 200
    assert ask(service, as_user, "bob", "profile", key=key).status == 404
    assert ask(service, as_user, "bob", "timeline", jobid=jobs.requeued).status == 404
    others = {
        "status": 200,
        "verdicts": 200,
        "reconcile": 403,
        "close": 400,
        "credit": 400,
        "rerate": 400,
        "balance": 200,
        "capacity": 403,
        "digest": 403,
        "grant": 400,
        "digest_sent": 400,
    }
    for name, status in others.items():
        reply = ask(service, as_user, "bob", name)
        assert (reply.status, "hush" in reply.text) == (status, False), name
    assert {*showing, "profile", "timeline", *others} == set(REPORTS)


def with_no_scheduler(*arguments, **options):
    munge_program = shutil.which("munge")
    with TemporaryDirectory() as programs, mock.patch.dict(os.environ, PATH=programs):
        Path(programs, "munge").symlink_to(munge_program)
        return cputally(*arguments, **options)


def test_job_tells_another_user_only_what_slurm_would(as_user, jobs):
    job = json.loads(as_user("bob", cputally, "job", jobs.requeued, "--format=json").stdout)
    assert job["user"] == "alice"
    assert not any(job.get(name) for name in ("runs", "cput", "programs"))


def test_no_command_does(as_user, jobs):
    def printed(user, command, status=0):
        done = as_user(user, with_no_scheduler, *command.split(), status=status)
        return done.stdout + done.stderr

    for command in "job", "profile":
        assert printed(MANAGER, f"{command} {jobs.requeued}")
        refused = printed("bob", f"{command} {jobs.requeued}", 1)
        assert refused == printed("bob", f"{command} 9999", 1).replace("9999", jobs.requeued)
    for command in "jobs", "jobs --finished", "usage --by account,user", f"bill {MONTH}":
        assert "hush" in printed(MANAGER, f"{command} --format=json"), command
        assert "hush" not in printed("bob", f"{command} --format=json"), command
    replay = "policy replay --account hushlab --format=json"
    assert printed("bob", replay) == printed("bob", replay.replace("hushlab", "none"))
    assert printed(MANAGER, replay) != printed("bob", replay)
    assert "only the cluster's admins" in printed("bob", "reconcile", 1)
    assert "no job" in printed(MANAGER, f"job {jobs.array}", 1)


def test_a_credential_is_good_once_and_for_one_request(service, as_user):
    def sent(path, credential):
        reply = service.request(f"/api/v1/{path}", Authorization=f"MUNGE {credential}")
        return reply.status, reply.json()

    credential, another = (as_user("alice", munge.sign, "GET", "status", "", b"") for _ in "12")
    status, answer = sent("status", credential)
    assert (status, answer["user"]) == (200, "alice")
    status, answer = sent("status", credential)
    assert (status, "used before" in answer["error"]) == (401, True)
    status, answer = sent("jobs", another)
    assert (status, "made for another request" in answer["error"]) == (401, True)
