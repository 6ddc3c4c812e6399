import os
import signal
import socket
import subprocess

from tests.support.agent import CPUTALLY, cputally
from tests.support.cgroups import NOBODY
from tests.support.users import as_nobody
from tests.support.wait import wait_for


def test_start_up_lines_and_a_clean_stop(sandbox, serve):
    sandbox.slurm_job(1)
    agent = serve()
    for line in (f"cgroup root: {sandbox.root.path}", "controllers: ", "found: slurm (1 job)"):
        assert line in agent.log
    agent.process.send_signal(signal.SIGINT)
    assert agent.process.wait() == 0
    assert agent.log.endswith("stopped\n")
    assert "no agent answers" in agent.cli("jobs", status=1).stderr


def test_reload_takes_a_good_config_and_keeps_the_old_one_for_a_bad(serve):
    agent = serve()
    agent.reload('[sampling]\ninterval = "1s"')
    assert agent.metrics().value("sample_interval_seconds") == 1
    said = agent.reload('[sampling]\ninterval = "1h"')
    assert f"keeping the old config: {agent.config_file}: sampling.interval" in said
    metrics = agent.metrics()
    assert metrics.value("sample_interval_seconds") == 1
    assert metrics.value("config_last_reload_successful") == 0


def test_a_taken_address_is_named(sandbox, agents):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        agent = agents(sandbox.root.path)
        agent.launch(f"127.0.0.1:{taken.getsockname()[1]}")
        assert agent.process.wait() == 1
    assert "Address already in use; choose another address" in agent.log


def test_a_second_agent_on_the_same_state_refuses_to_start(serve):
    agent = serve()
    refused = agent.cli("serve", "--listen", "127.0.0.1:0", status=1)
    assert "another agent is already running" in refused.stderr
    assert agent.cli("jobs", "--format=json").stdout == "[]\n"


def test_it_raises_its_own_open_file_limit(sandbox, serve):
    for number in range(150):
        sandbox.pbs_job(number)
    agent = serve(prefix=["prlimit", "--nofile=64:4096"])
    assert agent.metrics().value("jobs_tracked") == 150


def test_it_runs_without_root_with_what_it_can_read(sandbox, public_dir, agents):
    job = sandbox.pbs_job("1.server")
    job.sleep(env={"PBS_QUEUE": "private"})
    job.burn(0.05)
    sandbox.pbs_job("hidden").path.chmod(0o700)
    agent = agents(sandbox.root.path, name=public_dir / "agent", program=as_nobody())
    os.chown(public_dir / "agent", NOBODY, NOBODY)
    agent.start()
    agent.job("1.server", user="root", queue=None, when=lambda seen: seen["cput"] == job.cput)
    assert agent.metrics().value("jobs_untracked") == 1
    assert "hidden/cpu.stat: Permission denied" in agent.log
    cputally("register", "1.server", "--ncpus=2", "--run-dir", agent.run_dir)
    agent.job("1.server", ncpus=2)


def test_a_log_that_nobody_reads_stops_nothing(sandbox, agents):
    agent = agents(sandbox.root.path)
    command = [*CPUTALLY, "serve", "--config", agent.config_file, "--listen", "127.0.0.1:0"]
    agent.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    agent.url = next(line for line in agent.process.stderr if "listening" in line).split()[-1][:-8]
    sandbox.pbs_job("first")
    agent.job("first")
    for number in range(300):
        sandbox.pbs_job(number).path.rmdir()
    wait_for(lambda: len(agent.records()) == 300)
    agent.process.terminate()
    assert agent.process.communicate()[1].count('"final":true') == 300
