"""What needs the cpu, cpuset and memory controllers, or changes the whole machine."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cputally.host.registry import Registry
from cputally.model.registration import Registration
from tests.support.agent import AgentProcess, cputally
from tests.support.cgroups import Sandbox
from tests.support.wait import wait_for

RULES = 'cpuburst = true\nmem = true\nmax_check_poll = "500ms"\nkill_delay = 1'
NO_CAP = "max 100000"
SYSTEMD_FILE_LIMIT = ["prlimit", "--nofile=524288"]  # under which jobs keep their files open


def policy(mode="on", more=""):
    return f'[sampling]\nslow_interval = "500ms"\n[enforce]\nmode = "{mode}"\n{RULES}\n{more}'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Sandbox() as sandbox:
        directory = tmp_path_factory.mktemp("agent")
        agent = AgentProcess(directory, sandbox.root.path, prefix=SYSTEMD_FILE_LIMIT).start()
        yield sandbox, agent
        agent.close()
        assert "Traceback" not in agent.log


@pytest.fixture
def agent(node):
    yield node[1]
    node[0].root.empty()


@pytest.fixture
def job(node, request):
    made = node[0].pbs_job(request.node.name[5:25])
    made.id = made.path.name
    return made


def register(agent, job, **fields):
    """In this process, for each start of Python takes seconds here."""
    Registry(agent.run_dir).write(Registration(job.id, **fields))
    return agent.job(job.id, ncpus=fields.get("ncpus"))


def test_limits_and_memory_come_from_the_cgroup(agent, job):
    agent.reload(policy("off"))
    assert agent.job(job.id)["ncpus"] is None, "an inherited cpuset is no request"
    job.write("cpu.max", "50000 100000")
    job.spin()
    agent.job(job.id, ncpus=0.5, ncpus_source="quota", when=lambda seen: seen["throttled"])
    job.write("cpuset.cpus", "0-1")
    job.write("memory.max", "16M")
    job.write("memory.swap.max", "0")
    agent.job(job.id, ncpus=2, ncpus_source="cpuset", cpuset="0-1", memory_limit_bytes=16 << 20)
    job.spawn("dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1").wait()
    job.remove()
    record = agent.record(job.id)
    assert record["oom_kills"] >= 1
    assert record["memory_peak_bytes"] == pytest.approx(16 << 20, rel=0.05)


def test_a_short_spike_of_memory_is_in_the_record_and_the_profile(agent, job):
    agent.reload('[ledger]\nprofile_interval = "1h"')
    job.sleep()
    agent.job(job.id, when=lambda seen: seen["memory_bytes"])
    spike = "import time; held = b'x' * (64 << 20); time.sleep(2)"
    job.spawn(sys.executable, "-I", "-S", "-c", spike).wait()
    agent.job(job.id, when=lambda seen: seen["memory_bytes"] < 32 << 20)
    job.remove()
    assert agent.record(job.id)["memory_resident_peak_bytes"] > 62 << 20
    rows = json.loads(agent.cli("profile", job.id, "--format=json").stdout)
    assert max(row["memory_bytes"] or 0 for row in rows) > 64 << 20


def test_mem_counts_anon_and_shmem_but_not_page_cache(agent, job):
    agent.reload(policy())
    register(agent, job, mem=12 << 20)
    sleeper = job.sleep()
    job.spawn("cat", "/usr/bin/promtool", stdout=subprocess.DEVNULL).wait()
    cached = agent.job(job.id, when=lambda seen: seen["memory_bytes"] > 14 << 20)
    assert (
        agent.job(job.id, when=lambda seen: seen["walltime"] > cached["walltime"] + 2)["violations"]
        == []
    )
    job.spawn("dd", "if=/dev/zero", "of=/dev/shm/held", "bs=1M", "count=16")
    assert sleeper.wait() == -signal.SIGTERM
    (violation,) = agent.job(job.id, lambda seen: seen["violations"])["violations"]
    assert violation["message"].endswith("kb exceeded limit 12288kb")


def test_confine_caps_from_the_start_and_never_loosens_another_limit(node, agent, job):
    agent.reload(policy("warn", "confine = true"))
    register(agent, job, ncpus=1)
    tighter, looser = node[0].pbs_job("tighter"), node[0].pbs_job("looser")
    for other, quota in ((tighter, "25000 50000"), (looser, "150000 50000")):
        other.id = other.path.name
        other.write("cpu.max", quota)
        register(agent, other, ncpus=1)
    assert job.read("cpu.max") == NO_CAP
    agent.reload(policy("on", "confine = true"))
    assert [c.read("cpu.max") for c in (job, tighter, looser)] == [
        "100000 100000",
        "25000 50000",
        "100000 100000",
    ]
    job.spin(3)
    assert agent.job(job.id, when=lambda seen: seen["cput"] > 3)["violations"] == []
    register(agent, job, ncpus=2)
    wait_for(lambda: job.read("cpu.max") == "200000 100000")
    job.write("cpu.max", NO_CAP)
    wait_for(lambda: job.read("cpu.max") == "200000 100000")
    job.write("cpu.max", "10000 100000")
    agent.stop()
    assert [c.read("cpu.max") for c in (job, tighter, looser)] == [
        "10000 100000",
        "25000 50000",
        "150000 50000",
    ]
    job.empty()
    agent.start()
    assert looser.read("cpu.max") == "100000 100000"
    agent.kill()
    agent.configure(policy("off"))
    agent.start()
    assert looser.read("cpu.max") == "150000 50000"


def test_a_changed_cpuset_an_offline_cpu_and_a_stepped_date_fool_nothing(agent, job):
    agent.reload(policy("on", 'action = "kill"\ncpuaverage = true\naverage_trialperiod = 1'))
    job.write("cpuset.cpus", "0")
    job.spin(4)
    first = agent.job(job.id, ncpus=1, when=lambda seen: seen["cpupercent"])
    began = time.monotonic()
    online = Path("/sys/devices/system/cpu/cpu3/online")
    for change in (
        lambda: job.write("cpuset.cpus", "0-3"),
        lambda: time.clock_settime(time.CLOCK_REALTIME, time.time() + 3600),
        lambda: online.write_text("0"),
        lambda: time.clock_settime(time.CLOCK_REALTIME, time.time() - 7200),
        lambda: online.write_text("1"),
        lambda: time.clock_settime(time.CLOCK_REALTIME, time.time() + 3600),
        lambda: job.write("cpuset.cpus", "0"),
    ):
        change()
        later = agent.job(job.id)["walltime"] + 1.5
        seen = agent.job(job.id, when=lambda seen, later=later: seen["walltime"] > later)
        assert (seen["violations"], seen["start"]) == ([], first["start"])
        assert seen["walltime"] - first["walltime"] == pytest.approx(
            time.monotonic() - began, abs=1.5
        )
        assert seen["peak_cpus"] < 4.5


def test_run_enforces_mem_and_throttles_by_the_config(tmp_path):
    (tmp_path / "config.toml").write_text(policy())
    spin = "timeout 6 sh -c 'while :; do :; done'"
    script = (
        f"{spin} & {spin} & {spin}; {sys.executable} -Sc 'import time; x = bytearray(64 << "
        "20); time.sleep(99)'"
    )
    flags = (
        "--ncpus=1",
        "--mem=32m",
        "--config",
        tmp_path / "config.toml",
        "--report",
        tmp_path / "r.json",
    )
    done = cputally("run", *flags, "--", "sh", "-c", script, status=128 + signal.SIGTERM)
    assert "=>> cputally: job throttled: ncpus " in done.stderr
    assert "=>> cputally: job killed: mem " in done.stderr
    assert "resources_used.mem = " in done.stderr
    assert json.loads((tmp_path / "r.json").read_text())["throttled"] > 0
    wait_for(lambda: not list(Path("/sys/fs/cgroup").glob("cputally-run-*")))
