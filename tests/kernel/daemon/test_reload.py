"""Each key outside [enforce] does after a reload what it does in a fresh agent."""

import json
import stat
import time
import tomllib
from contextlib import ExitStack

from cputally.config.load import known_keys
from cputally.daemon.agent import FIXED_UNTIL_RESTART
from cputally.model.profile import Trace
from cputally.sources.ledger import LedgerReader
from tests.support.connections import raw, was_closed
from tests.support.wait import wait_for

BEFORE = """
[sampling]
interval = "10s"
slow_interval = "1h"
memory_interval = "10s"
program_interval = 0
[discovery]
schedulers = ["slurm"]
empty_after = "1h"
rescan_interval = "1h"
max_jobs = 2
[exporter]
linger = "1h"
max_connections = 4
request_timeout = "10m"
[ledger]
checkpoint_interval = "1h"
profile_interval = 0
"""
AFTER = """
[sampling]
interval = "20ms"
slow_interval = "100ms"
memory_interval = "40ms"
program_interval = "1s"
[discovery]
schedulers = ["slurm", "torque"]
presets = ["services"]
patterns = [{name = "site", path = "site/{jobid}"}]
empty_after = "100ms"
rescan_interval = "100ms"
max_jobs = 100
[exporter]
linger = "1h"
max_lingering = 0
steps = true
compat = "jobstats"
socket_access = "owner"
collectors = ["tally"]
max_connections = 64
request_timeout = "10m"
[ledger]
checkpoint_interval = "100ms"
profile_interval = "20ms"
max_age = "200ms"
max_size = "1mb"
log_records = false
[node]
ncpus_are_cores = true
resources = {licences = 4}
[advice]
min_walltime = 7
"""
# tests/kernel/http has the reloads of these.
ELSEWHERE = {("exporter", "listen"), ("exporter", "web_config")}
JOB = "system.slice/slurmstepd.scope/job_1"


def test_every_key_is_tried():
    tried = {(table, key) for table, keys in tomllib.loads(AFTER).items() for key in keys}
    # The first two have tests of their own, and the agent reads neither of the other two.
    apart = {"enforce", "devices", "cluster", "client"}
    keys = {key[:2] for key in known_keys() if len(key) > 1 and key[0] not in apart}
    # The agent only passes [advice] on, as a whole.
    untried = {key for key in keys - tried if key[0] != "advice"}
    assert untried == {*ELSEWHERE, ("ledger", "enabled")}
    assert {key[0] for key in known_keys()} - {table for table, _ in keys} == {
        *apart,
        *FIXED_UNTIL_RESTART,
    }


def make_tree(root):
    for path in (JOB, f"{JOB}/step_0", "torque/2", "system.slice/3.service", "site/4", f"{JOB}5"):
        (root / path).mkdir(parents=True)
        (root / path / "cpu.stat").write_text("usage_usec 1000000\n")
    (root / f"{JOB}5/cgroup.events").write_text("populated 0\n")
    (root / "cgroup.controllers").touch()
    return root


def points_of(agent, jobid):
    with LedgerReader(agent.state_dir) as ledger:
        traces = [ledger.trace(job.key) for job in ledger.runs_of(jobid)]
    return sum(len(trace.points) // 32 for trace in traces if isinstance(trace, Trace))


def check_after(agent, root):
    """With BEFORE in force, each of these would wait for an hour or fail."""
    wait_for(lambda: {job["jobid"] for job in agent.jobs()} == {"1", "2", "3", "4", "15"})
    agent.job(15, state="finished")
    (root / JOB / "cpu.stat").write_text("usage_usec 2000000\n")
    (root / JOB / "memory.current").write_text("4096\n")
    agent.job(1, cput=2, memory_bytes=4096)
    wait_for(lambda: points_of(agent, "1") > 10)
    assert json.loads(agent.get("/api/v1/summary?jobid=1"))["advice"]["min_walltime"] == 7
    metrics = agent.metrics()
    assert metrics.value("sample_interval_seconds") == 0.02
    assert metrics.value("step_cpu_seconds_total", jobid="1") == 1
    assert metrics.value("cgroup_cpu_total_seconds", jobid="1") == 2
    assert metrics.value("node_resource_available", resource="licences") == 4
    assert metrics.value("node_cores") == sum(s.value for s in metrics.select("node_ncpus"))
    for path in (agent.state_dir / "agent.sock", agent.run_dir / "pending"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    with ExitStack() as stack:
        idle = [stack.enter_context(raw(agent.url)) for _ in range(20)]
        agent.metrics()
        assert not any(map(was_closed, idle))
    (root / "torque/2").rename(root / "gone")
    wait_for(lambda: agent.metrics().value("ledger_pruned_records_total", reason="age") == 1)
    assert json.loads(agent.get("/api/v1/records"))["pruned"] == 1
    assert ('"jobid":"2"' in agent.log, len(agent.jobs())) == (False, 4)


def test_a_reloaded_agent_does_what_a_fresh_one_does(agents, tmp_path):
    roots = [make_tree(tmp_path / name) for name in ("first", "second")]
    fresh, reloaded = agents(roots[0], AFTER, "fresh"), agents(roots[1], BEFORE, "reloaded")
    reloaded.start().reload(AFTER)
    check_after(fresh.start(), roots[0])
    check_after(reloaded, roots[1])


def test_a_profile_interval_of_0_stops_the_profile(agents, tmp_path):
    config = '[sampling]\ninterval = "10ms"\n[ledger]\ncheckpoint_interval = "100ms"\n'
    agent = agents(make_tree(tmp_path / "root"), config).start()
    agent.reload(f"{config}profile_interval = 0")
    began = time.time()

    def is_checkpointed_later():
        with LedgerReader(agent.state_dir) as ledger:
            return any(job.start + job.walltime > began + 0.5 for job in ledger.runs_of("1"))

    wait_for(is_checkpointed_later)
    assert points_of(agent, "1") == 1
