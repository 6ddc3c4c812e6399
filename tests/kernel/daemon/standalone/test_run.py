import csv
import json
import os
import pty
import signal
import subprocess
import sys
from statistics import mean

import pytest

from tests.support.agent import CPUTALLY, cputally
from tests.support.cgroups import NOBODY, SPIN
from tests.support.users import as_nobody
from tests.support.wait import wait_for

BURN = "import time\nwhile time.process_time() < {}: pass"


@pytest.fixture
def config(sandbox, tmp_path):
    """Keeps every run inside the sandbox, and checks that each cleaned up."""
    path = tmp_path / "config.toml"
    path.write_text(f'cgroup_root = "{sandbox.root.path}"\nrun_dir = "{tmp_path}/agent/run"\n')
    yield path
    assert not list(sandbox.root.path.rglob("cputally-run-*"))


@pytest.fixture
def run(config, tmp_path):
    def run_it(*arguments, enforce="", **options):
        config.write_text(
            f"{config.read_text()}[enforce]\n{enforce}" if enforce else config.read_text()
        )
        report = tmp_path / "report.json"
        done = cputally("run", "--config", config, "--report", report, *arguments, **options)
        return done, json.loads(report.read_text() or "null")

    return run_it


def test_it_passes_on_stdio_and_status_and_prints_resources_used(run):
    done, job = run(
        "--ncpus=2", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="hi", status=7
    )
    assert done.stdout == "hi"
    assert done.stderr.startswith(
        "oops\n    resources_used.cpupercent = 0\n    resources_used.cput = 00:00:00\n"
    )
    assert "    resources_used.ncpus = 2\n    resources_used.walltime = 00:00:0" in done.stderr
    expected = {"scheduler": "run", "state": "finished", "user": "root", "exit_status": 7, "run": 1}
    expected |= {"ncpus_source": "registered", "cpupercent": None, "exact": True, "violations": []}
    assert expected.items() <= job.items()
    assert job["walltime"] > 0


def test_cput_counts_children_that_nobody_waited_for(run):
    _, job = run("--", "sh", "-c", '("$0" -Sc "$1" &) | cat', sys.executable, BURN.format(0.3))
    assert 0.3 <= job["cput"] < 0.4


def test_what_the_command_leaves_behind_is_killed_and_removed(run, sandbox):
    nest = (
        f"d={sandbox.root.path}/cputally-run-$PPID/a/b; mkdir -p $d; sleep 999 & echo $! "
        "> $d/cgroup.procs"
    )
    run("--", "sh", "-c", nest)
    assert not sandbox.root.populated


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_run(run, command, status):
    done, _ = run("--", command, status=status)
    assert f"cannot run {command}" in done.stderr


def test_bad_usage_exits_2_before_anything_runs(run, tmp_path):
    marker = tmp_path / "ran"
    assert "needs a unit" in cputally("run", "--mem", 4000, "--", "touch", marker, status=2).stderr
    assert (
        "cannot write" in run("--profile=/no/such/p.csv", "--", "touch", marker, status=2)[0].stderr
    )
    assert not marker.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_are_passed_on(config, number):
    command = [*CPUTALLY, "run", "--config", config, "--", "sh", "-c", "echo up; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert b"resources_used.walltime" in process.stderr.read()
    assert process.returncode == 128 + number


def test_ctrl_c_reaches_the_command_once(config):
    counter = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("up", flush=True)
signal.sigwaitinfo([signal.SIGINT])
raise SystemExit(2 if signal.sigtimedwait([signal.SIGINT], 0.5) else 1)"""
    terminal, inner = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        *CPUTALLY,
        "run",
        "--config",
        config,
        "--",
        sys.executable,
        "-c",
        counter,
    ]
    with subprocess.Popen(command, stdin=inner, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(terminal, b"\x03")
    os.close(terminal)
    os.close(inner)
    assert process.returncode == 1


def test_a_cgroup_left_by_a_sigkill_is_removed_by_the_next_run(run, config, sandbox):
    command = [*CPUTALLY, "run", "--config", config, "--", "sh", "-c", "echo up; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    wait_for(lambda: not sandbox.root.populated)
    assert list(sandbox.root.path.glob("cputally-run-*"))
    run("--", "true")


@pytest.mark.parametrize("rule", ["walltime", "cput"])
def test_its_own_time_limits_always_hold(run, rule):
    done, job = run(f"--{rule}=300ms", "--", "sh", "-c", SPIN, status=128 + signal.SIGTERM)
    assert f"=>> cputally: job killed: {rule} 1 exceeded limit 0.3" in done.stderr
    assert [(v["rule"], v["action"]) for v in job["violations"]] == [(rule, "kill")]
    assert job[rule] > 0.3


def test_the_cpu_rules_follow_the_config(run):
    policy = 'mode = "on"\naction = "kill"\ncpuburst = true\nmax_check_poll = "100ms"\n'
    policy += 'delta_percent_over = 0\nkill_delay = "200ms"'
    stubborn = f"trap '' TERM; {SPIN}"
    done, job = run("--ncpus=0.05", "--", "sh", "-c", stubborn, enforce=policy, status=137)
    assert "exceeded limit 0.05 (burst)" in done.stderr
    assert job["violations"][0]["action"] == "kill"


def test_it_nests_beneath_an_enclosing_job(config, sandbox):
    job, task = sandbox.slurm_job(5)
    process = task.spawn(
        *CPUTALLY,
        "run",
        "--config",
        config,
        "--",
        "cat",
        "/proc/self/cgroup",
        stdout=subprocess.PIPE,
    )
    assert b"/job_5/step_batch/user/task_0/cputally-run-" in process.communicate()[0]
    assert job.cput > 0


def test_without_root_it_needs_a_delegated_cgroup_and_never_leaves_a_job(sandbox):
    def run_in(cgroup):
        process = cgroup.spawn(*as_nobody(), "run", "--", "true", stderr=subprocess.PIPE, text=True)
        return process.communicate()[1], process.returncode

    said, status = run_in(sandbox.slurm_job(5)[1])
    assert (status, "it will not leave the job" in said) == (125, True), said
    own = sandbox.make("own")
    said, status = run_in(own)
    assert (status, "systemd-run --user" in said) == (125, True), said
    for name in (".", "cgroup.procs"):
        os.chown(own.path / name, NOBODY, NOBODY)
    said, status = run_in(own)
    assert (status, "resources_used.cput" in said) == (0, True), said


def test_a_daemon_records_a_run_but_never_enforces_it(run, serve):
    agent = serve('[enforce]\nmode = "on"\ncpuburst = true\naction = "kill"\nmax_check_poll = 0.1')
    _, job = run("--ncpus=0.05", "--", sys.executable, "-Sc", BURN.format(0.6))
    record = agent.record(job["jobid"])
    assert (record["ncpus"], record["violations"], record["cput"]) == (0.05, [], job["cput"])


@pytest.mark.alone
def test_a_steady_spinner_profiled_at_10_ms_is_smooth(run, tmp_path):
    path = tmp_path / "profile.csv"
    _, job = run("--interval=10ms", "--profile", path, "--", sys.executable, "-Sc", BURN.format(3))
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) > 250
    assert float(rows[-1]["cput_seconds"]) == job["cput"]
    utilizations = [float(row["cpu_utilization"]) for row in rows]
    middle = mean(utilizations)
    assert sum(abs(value - middle) <= middle / 10 for value in utilizations) >= 0.95 * len(rows)
