"""Real agents on real cgroups, of this release and of the earlier ones."""

import json
import subprocess
import sys

import pytest

from tests.support.munge import CPUTALLY_ELSEWHERE, own_munged
from tests.support.paths import REPOSITORY
from tests.support.tls import MUTUAL, PASSWORD, Site, hashed
from tests.support.wait import wait_for

FIRST_RELEASE, SECOND_RELEASE = "0898fd7", "1ced86a"


def run_job(root, agent, jobid):
    """Returns the kernel's count of its CPU time."""
    job = root.make(f"pbs_jobs.service/jobid/{jobid}")
    job.sleep()
    agent.register(jobid, "--ncpus=2", "--user=ann", "--account=physics")
    job.burn(0.1)
    job.empty()
    cput = job.cput
    # On a busy machine, the removal could come before the last read.
    wait_for(
        lambda: (
            cput in [each["cput"] for each in json.loads(agent.cli("jobs", "--format=json").stdout)]
        )
    )
    job.remove()
    wait_for(lambda: jobid in agent.cli("jobs", "--finished").stdout)
    return cput


def cput_of(cluster, jobid, *agents):
    def final():
        cluster.collect(*agents)
        jobs = cluster.json("jobs", "--finished")
        return next((job for job in jobs if job["jobid"] == jobid and job["final"]), None)

    return wait_for(final)["cput"]


def test_an_agent_behind_tls_and_a_password_gives_the_kernels_cput(
    on_sqlite, sandbox, serve, tmp_path
):
    site = Site(tmp_path / "site")
    agent = serve(site.configure({"prometheus": hashed()}, **MUTUAL))
    cput = run_job(sandbox.root, agent, "1.head")
    (site.directory / "password").write_text(PASSWORD + "\n")
    on_sqlite.collect(agent)
    assert "not trusted" in on_sqlite.cli("usage").stdout
    files = {"ca": "ca.crt", "cert": "prometheus.crt", "key": "prometheus.key"}
    tls = "".join(f'agent_{key} = "{site.directory / name}"\n' for key, name in files.items())
    on_sqlite.configure(tls)
    on_sqlite.collect(agent)
    assert "refuses the password" in on_sqlite.cli("usage").stdout
    password = f'agent_user = "prometheus"\nagent_password_file = "{site.directory}/password"'
    on_sqlite.configure(tls + password)
    assert cput_of(on_sqlite, "1.head", agent) == cput == on_sqlite.total()["cput"]
    assert on_sqlite.json("usage")["complete"]


def test_steps_programs_and_their_profiles_reach_the_cluster(on_sqlite, sandbox, serve):
    agent, (job, task) = serve(), sandbox.slurm_job("5")
    task.spin()
    agent.job("5", when=lambda run: run["programs"][0]["name"] == "sh")
    job.remove()
    record = agent.record("5")
    cput_of(on_sqlite, "5", agent)
    stored = on_sqlite.json("job", "5")
    assert (stored["steps"], stored["programs"]) == (record["steps"], record["programs"])
    assert stored["syscall_read_bytes"] == record["syscall_read_bytes"] > 0
    by_task = "profile", "5", "--by=task"
    assert on_sqlite.json(*by_task) == json.loads(agent.cli(*by_task, "--format=json").stdout)


def built(place, commit, extras=""):
    """Return a release's command, built from this repository's history."""
    for command in (
        ["git", "clone", "-q", REPOSITORY, "source"],
        ["git", "-C", "source", "checkout", "-q", commit],
        [sys.executable, "-m", "venv", "venv"],
        ["venv/bin/pip", "install", "-q", f"./source{extras}"],
    ):
        subprocess.run(command, cwd=place, check=True)
    return [place / "venv/bin/cputally"]


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return built(tmp_path_factory.mktemp("first-release"), FIRST_RELEASE)


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    return built(tmp_path_factory.mktemp("second-release"), SECOND_RELEASE, "[cluster]")


@pytest.mark.soak
@pytest.mark.parametrize("first", ["nodes", "service"])
def test_an_upgrade_in_either_order_loses_no_record(
    cluster, sandbox, agents, second_release, public_dir, first
):
    """The two are as on different hosts, where the newer one needs proof that the older lacks."""
    programs = {"nodes": second_release, "service": second_release}
    address, cputs, read = "127.0.0.1:0", {}, []
    with own_munged(public_dir):
        for jobid, upgraded in zip("123", (None, first, "both"), strict=True):
            programs |= {
                part: CPUTALLY_ELSEWHERE for part in programs if upgraded in (part, "both")
            }
            agent = agents(sandbox.root.path, program=programs["nodes"]).start(address)
            address = agent.url.removeprefix("http://")
            cputs[jobid] = run_job(sandbox.root, agent, jobid)
            wait_for(lambda agent=agent, jobid=jobid: f'"jobid":"{jobid}"' in agent.log)
            flags = "--once", "--node", address, "--config", cluster.config_file
            subprocess.run([*programs["service"], "collect", *flags], check=True)
            asked = "jobs", "--finished", "--format=json", "--config", cluster.config_file
            listed = subprocess.check_output(
                [*programs["service"], *asked, "--database", cluster.url]
            )
            read.append({job["jobid"]: job["cput"] for job in json.loads(listed)})
            agent.stop()
    assert [sorted(each) for each in read] == [["1"], ["1"], ["1", "2", "3"]]
    assert read[-1] == cputs


@pytest.mark.soak
def test_an_agent_of_the_first_release_is_a_gap_until_it_is_upgraded(
    cluster, sandbox, agents, first_release
):
    agent = agents(sandbox.root.path, program=first_release).start()
    cput = run_job(sandbox.root, agent, "1.head")
    cluster.collect(agent)
    assert "upgrade it" in cluster.cli("usage").stdout
    agent.stop()
    assert cput_of(cluster, "1.head", agents(sandbox.root.path).start()) == cput
