"""The cluster service's package, beside the agent's. It is removed again after these tests."""

import json
import os
import pwd
import re
import subprocess
import urllib.request
from pathlib import Path
from urllib.error import URLError

import pytest

from tests.support.agent import Metrics, fetch
from tests.support.paths import REPOSITORY
from tests.support.service import CONFIG_DIR, dpkg_install
from tests.support.slurm import output_of
from tests.support.wait import wait_for

CPUTALLY, UNIT, URL = "/usr/bin/cputally", "cputally-collect", "http://127.0.0.1:19307"
STATE = Path("/var/lib/cputally-cluster")
CONFIG_FILE = CONFIG_DIR / "config.d/cluster.toml"
CONFIG = f"""
[cluster]
nodes = "{CONFIG_DIR}/nodes"
allow_users = true
agent_ca = "{CONFIG_DIR}/tls/ca.crt"
agent_cert = "{CONFIG_DIR}/tls/prometheus.crt"
agent_key = "{CONFIG_DIR}/tls/prometheus.key"
"""


def show(name):
    return output_of("systemctl", "show", "--value", "--property", name, UNIT)


def metrics():
    try:
        with fetch(f"{URL}/metrics") as reply:
            return Metrics(reply.read().decode())
    except URLError:
        return Metrics("")


def as_alice(*arguments):
    user = {"user": "alice", "group": "alice", "extra_groups": [], "env": {"PATH": "/usr/bin"}}
    return subprocess.check_output([CPUTALLY, *arguments], cwd="/", text=True, **user)


@pytest.fixture(scope="module")
def record(cluster):
    """Of a job that ended before the service was installed, so that its first poll has it."""
    slurm, agent = cluster
    jobid = slurm.submit("exec sleep 1000")
    agent.job(jobid, user="alice")
    slurm.clear()
    ended = agent.record(jobid)
    (CONFIG_DIR / "nodes").write_text("127.0.0.1\n")
    CONFIG_FILE.write_text(CONFIG)
    if STATE.exists():  # an earlier test has installed it, and that is slow
        output_of("systemctl", "start", UNIT)
    else:
        dpkg_install("cluster.deb")
    yield ended
    said = output_of("dpkg", "--purge", "--no-triggers", "cputally-cluster")
    CONFIG_FILE.unlink()
    log = output_of("journalctl", "--unit", UNIT, "--output", "cat")
    print(log)
    assert "Traceback" not in log
    assert show("ActiveState") == "inactive"
    assert (STATE / "cluster.sqlite").exists()
    assert f"are kept in {STATE}" in said


def test_the_service_starts_as_its_user_reads_the_agent_and_answers(record, cluster):
    assert (show("ActiveState"), show("UnitFileState")) == ("active", "enabled")
    uid = pwd.getpwnam("cputally").pw_uid
    assert Path(f"/proc/{show('MainPID')}").stat().st_uid == uid != 0
    report = output_of("systemd-analyze", "security", UNIT)
    print(report.splitlines()[-1])
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5

    wait_for(lambda: metrics().value("collect_node_up"))
    usage = json.loads(as_alice("usage", "--by", "user", "--format", "json"))
    cput = round(sum(each["cput"] for each in cluster[1].records()), 6)
    assert [(row["user"], row["cput"]) for row in usage["rows"]] == [("alice", cput)]
    assert {path.stat().st_uid for path in (STATE, *STATE.iterdir())} == {uid}
    assert int(show("WatchdogTimestampMonotonic")) > 0


@pytest.mark.soak
@pytest.mark.timeout(3000)
def test_the_manuals_postgresql_with_munge_pages_and_a_reload_in_the_sandbox(record, tmp_path):
    manual = (REPOSITORY / "docs/deployment.md").read_text()
    commands = re.search(r"### PostgreSQL\n.*?```sh\n(.*?)```", manual, re.S)[1]
    output_of("systemctl", "start", "postgresql")
    wait_for(lambda: subprocess.run(["pg_isready", "-q"]).returncode == 0)
    *set_up, restart = commands.strip().split("\n")
    output_of("bash", "-ec", "\n".join(set_up))
    # Root makes the tables, and the service must still be able to use them.
    (saved := tmp_path / "sacct").write_text(
        "JobID|User|Account|State|Start|End|Elapsed|TotalCPU|AllocCPUS\n"
        "9000|bob|bio|COMPLETED|2026-01-01T10:00:00|2026-01-01T11:00:00|01:00:00|30:00|1\n"
    )
    assert output_of(CPUTALLY, "import", saved).endswith("1 new.")
    output_of("bash", "-ec", restart)
    wait_for(lambda: metrics().value("collect_node_up"))
    usage = json.loads(output_of(CPUTALLY, "usage", "--by", "user", "--format", "json"))
    assert {row["user"]: row["cput"] for row in usage["rows"]}["alice"] >= record["cput"]
    findings = json.loads(output_of(CPUTALLY, "doctor", "--format", "json"))
    # Slurm may remove a cgroup before its last read. Doctor must then note that gap, and no other.
    notes = [each for each in findings if (each["check"], each["status"]) == ("nodes", "note")]
    host_gaps = [gap["reason"] for gap in usage["gaps"] if gap["host"]]
    assert host_gaps == ["unattributed"] * len(notes), (host_gaps, notes)
    said = {each["check"]: each for each in findings if each not in notes}
    for check in "files", "database", "nodes", "munge", "service", "identity":
        assert said[check]["status"] == "ok", said[check]
    assert "postgresql" in said["database"]["message"]

    # By name, so that MUNGE is used, and not the local socket.
    (CONFIG_DIR / "config.d/login.toml").write_text('[client]\nserver = "http://guest:19307"\n')
    assert as_alice("job", record["jobid"]).startswith(f"Job {record['jobid']} ")
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    with browser.open(as_alice("link", record["jobid"]).strip()) as page:
        assert "alice" in page.read().decode()
    assert metrics().value("process_resident_memory_bytes")

    pid = show("MainPID")
    CONFIG_FILE.write_text(CONFIG + 'interval = "50s"\n')
    output_of("systemctl", "reload", UNIT)
    wait_for(lambda: metrics().value("collect_interval_seconds") == 50)
    assert show("MainPID") == pid
    for name in "login", "database":
        os.unlink(CONFIG_DIR / f"config.d/{name}.toml")
