import os
import signal
import subprocess
import sys
import time

import pytest
from pytest import approx

from cputally.daemon.discovery import process_reader
from cputally.daemon.discovery.process_reader import MAX_PROCESSES, ProcessReader, Request
from tests.support.programs import by_name
from tests.support.wait import wait_for

# The agent, with a /proc in which a test can make a read hang: a FIFO never opens.
WITH_OTHER_PROC = """
import sys
from cputally.cli.main import main
from cputally.daemon.discovery.program_watcher import ProgramWatcher
ProgramWatcher.__init__.__defaults__ = (sys.argv[1],)
sys.exit(main(sys.argv[2:]))
"""
FORK_SLEEPERS = """
use POSIX; $0 = "sleeper";
for (1..$ARGV[0]) { defined(my $pid = fork) or die; POSIX::pause() unless $pid }
print "forked\\n"; close STDOUT; POSIX::pause()
"""


@pytest.mark.slow
def test_a_read_that_hangs_stalls_neither_its_own_job_nor_another(sandbox, serve, tmp_path):
    (proc := tmp_path / "proc").mkdir()
    agent = serve(program=[sys.executable, "-c", WITH_OTHER_PROC, proc])
    agent.pause()
    jobs = {jobid: sandbox.pbs_job(jobid) for jobid in "12"}
    (stuck := proc / str(jobs["1"].sleep().pid)).mkdir()
    os.mkfifo(stuck / "stat")
    for job in jobs.values():
        (spinner,) = job.spin()
        (proc / str(spinner.pid)).symlink_to(f"/proc/{spinner.pid}")
    agent.process.send_signal(signal.SIGCONT)
    for jobid, job in jobs.items():
        agent.job(jobid, when=lambda run: by_name(run["programs"]).get("sh", {}).get("cput"))
        job.remove()
        agent.record(jobid)
    began = time.monotonic()
    agent.stop()
    assert time.monotonic() - began < 10


@pytest.mark.slow
def test_many_processes_take_bounded_room_and_the_sum_is_right(sandbox, serve):
    job = sandbox.pbs_job("1")
    assert job.spawn("perl", "-e", FORK_SLEEPERS, "5000", stdout=subprocess.PIPE).stdout.readline()
    agent = serve()

    def is_full(run):
        return by_name(run["programs"]).get("sleeper", {}).get("processes") == MAX_PROCESSES

    wait_for(lambda: any(map(is_full, agent.jobs())), timeout=120)
    job.remove()
    record = agent.record("1")
    assert sum(each["cput"] for each in record["programs"]) == approx(record["cput"], abs=1e-4)
    if "ASAN_OPTIONS" not in os.environ:  # whose own memory is several times the agent's
        assert agent.metrics().value("process_resident_memory_bytes") < 75 << 20


def reader_of(tmp_path, pids):
    (job := tmp_path / "job").mkdir()
    (job / "cgroup.procs").write_text("".join(f"{pid}\n" for pid in pids))
    return ProcessReader(str(job), job.stat().st_ino, str(tmp_path))


def test_of_50_000_processes_only_a_bounded_number_are_read(tmp_path, monkeypatch):
    read = []
    stat = b"1 (sleeper) S" + b" 1" * 49
    monkeypatch.setattr(process_reader, "read_small", lambda path, *_: read.append(path) or stat)
    request = Request({}, 0, 0, is_thorough=True, pinning_below=0)
    look = reader_of(tmp_path, range(1, 50_001)).look(request)
    assert (len(look.processes), len(read)) == (MAX_PROCESSES, 2 * MAX_PROCESSES + 1)


@pytest.mark.parametrize(
    ("command", "arguments", "name"),
    [
        ("python3.11", "python3 -u /home/a/train.py --key k.py", "train.py"),
        ("python3", "python3 -c import_x secret.py", "python3"),
        ("python3", "python3 -m tool secret.py", "python3"),
        ("python3", "python3 -W secret.py", "python3"),
        ("python3", "python3 secret", "python3"),
        ("bash", "bash -c secret.sh", "bash"),
        ("bash", "/bin/bash run.sh secret", "run.sh"),
        ("R", "/usr/lib/R/bin/exec/R --no-echo --no-restore --file=fit.R --args secret", "fit.R"),
        ("java", "java -Xmx4g -Dkey=secret.jar -jar /opt/gatk.jar secret", "gatk.jar"),
        ("samtools", "samtools secret.py", "samtools"),
        ("(other)", "x", "other"),
        ("a) R (\n\udcff", "x", "a) R (\n\\xff"),
    ],
)
def test_a_name_is_the_kernels_or_a_scripts_and_never_an_argument(
    tmp_path, command, arguments, name
):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/stat").write_bytes(os.fsencode(f"7 ({command}) S{' 1' * 49}\n"))
    (tmp_path / "7/cmdline").write_text(f"{arguments} ".replace(" ", "\0"))
    reader = reader_of(tmp_path, [7])
    (process,) = reader.look(Request({}, 0, 0, is_thorough=True, pinning_below=0)).processes
    assert (process.name, process.read) == (name, None)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("cpus", [1, 2])
def test_threads_are_pinned_only_if_they_share_too_few_cpus(sandbox, cpus):
    job = sandbox.pbs_job("1")
    for spinner in job.spin(4):
        os.sched_setaffinity(spinner.pid, sorted(os.sched_getaffinity(0))[:cpus])
    reader = ProcessReader(str(job.path), job.path.stat().st_ino)
    look = reader.look(Request({}, 0, 0, is_thorough=True, pinning_below=2))
    assert look.pinning == (("sh", 4, 1) if cpus == 1 else None)
