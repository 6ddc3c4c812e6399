"""The life of the package on a node. The tests share one node, and the last ones remove it."""

import json
import os
import re
import ssl
import stat
import subprocess
import uuid
from pathlib import Path

import pytest

from cputally.sources.ledger_schema import FILE_NAME
from tests.support.cgroups import SPIN
from tests.support.connections import ask_once
from tests.support.devices import Gpu, Nvidia
from tests.support.service import CONFIG_DIR, DROP_INS, dpkg_install
from tests.support.slurm import output_of
from tests.support.wait import wait_for

CPUTALLY = "/usr/bin/cputally"
TOLD = Path("/run/cputally/told")
ENFORCING = f"""
[enforce]
mode = "on"
cpuburst = true
delta_percent_over = 0
min_check_poll = "1s"
max_check_poll = "1s"
kill_delay = "2s"
verdict_timeout = "3m"
verdict_command = ["/bin/sh", "-c", "/usr/share/cputally/slurm/verdict && touch {TOLD}"]
[enforce.queues.strict]
action = "kill"
"""


def spin_when_told(slurm, before, *options):
    """The guest's CPUs share one of the host's, so a spinner slows everything else down."""
    go = Path(f"/tmp/go-{uuid.uuid4().hex}")
    os.mkfifo(go)
    jobid = slurm.submit(f"read line <{go}; {before}; {SPIN}", *options)
    return jobid, lambda: go.write_text("\n")


def test_the_unit_starts_at_install_and_is_hardened(service):
    assert (service.show("ActiveState"), service.show("UnitFileState")) == ("active", "enabled")
    report = output_of("systemd-analyze", "security", "cputally.service")
    print(report.splitlines()[-1])
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 3.0

    assert os.sched_getaffinity(int(service.show("MainPID"))) == {0, 1}
    assert service.show("MemoryMax") == str(256 << 20)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        ask_once(service.url, service.site.client("node"))


def test_a_job_is_throttled_after_a_reload_and_outlives_a_crash(service, slurm):
    jobid, spin = spin_when_told(slurm, "true", "--account=physics")
    cgroup = slurm.cgroup(jobid)
    # Only the environment of another user's process tells the account.
    service.job(jobid, user="alice", account="physics")
    service.register(jobid, "--ncpus", "0.25")
    service.job(jobid, ncpus_source="registered")
    assert service.metrics().value("job_cpu_seconds_total", jobid=jobid) > 0
    assert cgroup.read("cpu.max") == "max 100000"

    pid = service.show("MainPID")
    service.reload(ENFORCING)
    spin()
    before = service.job(jobid, lambda job: job["violations"])
    assert before["violations"][0]["action"] == "throttle"
    assert cgroup.read("cpu.max") == "25000 100000"
    assert service.show("MainPID") == pid
    wait_for(TOLD.exists)

    service.systemctl("kill", "--signal", "KILL")
    wait_for(lambda: service.show("MainPID") not in (pid, "0"))
    wait_for(lambda: service.show("ActiveState") == "active")
    used = cgroup.cput
    after = service.job(jobid, lambda job: job["cput"] >= used, ncpus_source="registered")
    assert after["cput"] <= cgroup.cput
    assert after["walltime"] > before["walltime"]
    same = "key", "run", "start", "ncpus", "user", "account", "violations"
    assert {name: after[name] for name in same} == {name: before[name] for name in same}
    assert cgroup.read("cpu.max") == "25000 100000"

    saved = f"/api/v1/runs?jobid={jobid}"  # a crash loses what came after the last checkpoint
    wait_for(lambda: json.loads(service.get(saved))[0]["cput"] >= after["cput"])
    registrations = list(Path("/run/cputally/bound").iterdir())
    service.systemctl("kill", "--signal", "KILL")  # so it is not the agent that lifts the cap
    service.systemctl("stop")
    assert cgroup.read("cpu.max") == "max 100000"
    assert registrations
    assert all(path.exists() for path in registrations)
    slurm.clear()
    service.systemctl("start")
    assert service.record(jobid)["cput"] >= after["cput"]


def test_the_capabilities_are_enough_to_kill(service, slurm):
    mark = "/tmp/got-sigterm"
    if not service.metrics().value("agent_info", mode="on"):
        service.reload(ENFORCING)
    jobid, spin = spin_when_told(slurm, f"trap ': >{mark}' TERM")
    service.job(jobid, user="alice")  # in the guest, slurmstepd's own start would break the rule
    service.register(jobid, "--ncpus", "0.25", "--queue", "strict")
    spin()
    slurm.wait_for_state(jobid, "FAILED")
    assert service.record(jobid)["violations"][0]["action"] == "kill"
    assert Path(mark).exists()


def test_a_bad_config_fails_the_reload_and_the_agent_goes_on(service):
    pid = service.show("MainPID")
    service.configure("no_such_key = 1")
    assert subprocess.run(["systemctl", "reload", "cputally"]).returncode != 0
    service.configure("")
    assert (service.show("ActiveState"), service.show("MainPID")) == ("active", pid)
    started = int(service.show("ActiveEnterTimestampMonotonic"))
    wait_for(lambda: int(service.show("WatchdogTimestampMonotonic")) > started)


def test_nvml_runs_in_the_units_sandbox_and_other_devices_are_closed(service):
    nvidia = Nvidia(Path("/var/lib/cputally/nvidia"), Gpu("GPU-aa", 0))
    os.mknod("/dev/nvidia0", 0o666 | stat.S_IFCHR, os.makedev(195, 0))
    variables = " ".join(f"{name}={value}" for name, value in nvidia.variables.items())
    (DROP_INS / "stand-in.conf").write_text(f"[Service]\nEnvironment={variables}\n")
    service.configure(nvidia.config(interval=2))
    output_of("systemctl", "daemon-reload")
    service.systemctl("restart")
    wait_for(lambda: service.metrics().value("device_source_up", source="nvidia"))
    assert Path(f"/proc/{service.show('MainPID')}/root/dev/nvidia0").exists()

    unit = f"/sys/fs/cgroup{service.show('ControlGroup')}"
    read_disk = f"echo 0 >{unit}/cgroup.procs && head -c1 /dev/loop0"
    refused = subprocess.run(["sh", "-c", read_disk], capture_output=True, text=True)
    assert "Operation not permitted" in refused.stderr
    service.reload("")


def test_a_user_reads_jobs_without_the_certificate_or_the_ledger(service, slurm):
    jobid = slurm.submit("sleep 1000")
    service.job(jobid, user="alice")
    assert jobid in as_user(CPUTALLY, "jobs").stdout.split()
    slurm.clear()
    service.record(jobid)
    assert json.loads(as_user(CPUTALLY, "job", jobid, "--format", "json").stdout)["final"]


def as_user(*command, status=0):
    """With no session, and a Python set-up as an environment module might leave it."""
    environment = {"PATH": "/usr/bin:/bin", "HOME": "/home/alice", "PYTHONHOME": "/nowhere"}
    done = subprocess.run(
        command,
        user="alice",
        group="alice",
        cwd="/",
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return done


def test_run_needs_a_user_session_and_gets_controllers_in_one(cluster):
    refused = as_user(CPUTALLY, "run", "--ncpus", "1", "--", "true", status=125)
    assert "systemd user session" in refused.stderr

    command = f"PYTHONHOME=/nowhere {CPUTALLY} run --ncpus 1 --report used.json -- true"
    output_of("runuser", "--login", "bob", "--command", command)
    job = json.loads(Path("/home/bob/used.json").read_text())
    assert (job["user"], job["ncpus"], job["exit_status"]) == ("bob", 1, 0)
    assert re.search(r"/user@\d+\.service/.*\.scope/", job["cgroup"])
    assert job["memory_peak_bytes"] is not None


def test_an_upgrade_keeps_config_and_ledger_and_a_removal_the_ledger(service, slurm):
    if not service.records():
        service.record(slurm.submit("true"))
    config = CONFIG_DIR / "config.toml"
    config.write_text(edited := config.read_text() + "# The site's own line.\n")
    records, pid = service.records(), service.show("MainPID")

    dpkg_install("later.deb")
    assert config.read_text() == edited
    assert "A later release" in config.with_suffix(".toml.dpkg-dist").read_text()
    assert service.show("MainPID") not in (pid, "0")
    assert service.records() == records

    output_of("dpkg", "--remove", "--no-triggers", "cputally")
    assert service.show("ActiveState") == "inactive"
    assert not Path("/usr/lib/cputally").exists()
    assert config.read_text() == edited
    assert (Path("/var/lib/cputally") / FILE_NAME).exists()


def test_a_login_node_gets_the_commands_and_no_agent(service):
    assert "kept in /var/lib/cputally" in output_of("dpkg", "--purge", "--no-triggers", "cputally")
    began = service.show("InactiveExitTimestampMonotonic")
    dpkg_install("first.deb", "login.deb")
    assert (service.show("ActiveState"), service.show("UnitFileState")) == ("inactive", "disabled")
    assert service.show("InactiveExitTimestampMonotonic") in (began, "0")
    assert (Path("/var/lib/cputally") / FILE_NAME).exists()
    assert not Path("/var/lib/cputally/agent.sock").exists()
    assert os.access(CPUTALLY, os.X_OK)
