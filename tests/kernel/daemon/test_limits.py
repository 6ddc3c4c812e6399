"""Past a limit the agent says so, keeps what it has, and recovers by itself."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from cputally.daemon.sampling.sampler import Pace, Sampler
from tests.support.cgroups import NOBODY, PBS_JOBS, Cgroup
from tests.support.wait import wait_for


def limited_inotify(name, value):
    """In a user namespace these limits are the agent's own, and the host's stay as they are."""
    script = f'echo {value} > /proc/sys/user/{name} && exec "$@"'
    return ["unshare", "--user", "--map-root-user", "sh", "-c", script, "-"]


@pytest.mark.parametrize(
    ("config", "prefix", "said"),
    [
        ("[discovery]\nmax_jobs = 50", [], "discovery.max_jobs is 50"),
        ("", ["prlimit", "--nofile=120"], "the open-file limit leaves room for 50 jobs"),
    ],
)
def test_past_the_limit_on_jobs_or_descriptors(sandbox, serve, config, prefix, said):
    agent = serve(config, prefix=prefix)
    jobs = [sandbox.pbs_job(number) for number in range(60)]
    jobs[-1].burn(0.1)
    wait_for(lambda: agent.metrics().value("jobs_untracked") == 10)
    assert said in agent.log
    assert {job["jobid"] for job in agent.jobs()} == set(map(str, range(50)))
    for job in jobs[:10]:
        job.remove()
    agent.job(59, cput=jobs[-1].cput)
    metrics = agent.metrics()
    assert (metrics.value("jobs_tracked"), metrics.value("jobs_untracked")) == (50, 0)
    assert metrics.value("unattributed_cpu_seconds_total") == 0


@pytest.mark.parametrize(
    ("name", "value"), [("max_inotify_watches", 3), ("max_inotify_instances", 0)]
)
def test_out_of_inotify_watches(sandbox, serve, name, value):
    agent = serve('[discovery]\nempty_after = "100ms"', prefix=limited_inotify(name, value))
    agent.register(1, "--ncpus=2")
    job, task = sandbox.slurm_job(1)
    task.sleep()
    task.burn(0.1)
    agent.job(1, state="running", ncpus=2)
    assert "fs.inotify.max_user_" in agent.log
    job.empty()
    agent.job(1, state="finished", cput=job.cput)
    raise_it = ["sh", "-c", f"echo 1000 > /proc/sys/user/{name}"]
    sandbox.make("admin").spawn(
        "nsenter", "--user", "--target", str(agent.process.pid), *raise_it
    ).wait()
    if value:
        wait_for(lambda: agent.watches() == 8)
    job.remove()
    assert agent.record(1)["exact"] is True


@pytest.mark.slow
def test_an_overflowed_event_queue(sandbox, serve):
    ending = sandbox.pbs_job("ending")
    agent = serve("[discovery]\nrescan_interval = 3600")
    agent.pause()
    noise = sandbox.root.path / "noise"
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        noise.mkdir()
        noise.rmdir()
    ending.remove()
    sandbox.pbs_job("new")
    agent.process.send_signal(signal.SIGCONT)
    agent.job("new")
    agent.record("ending")
    assert agent.metrics().value("errors_total", kind="overflow") == 1


def test_a_sampler_that_cannot_keep_its_rate_counts_overruns_and_rests(sandbox):
    path = sandbox.make("job").path
    sampler = Sampler()
    sampler.set_pace(Pace(0.0001, 1, 10, 10, 0))
    probes = [sampler.open(path, token) for token in range(500)]
    began, used = time.monotonic(), time.process_time() - time.thread_time()
    sampler.start()
    wait_for(lambda: sampler.stats().samples > 200 * len(probes))
    sampler.stop()
    used = time.process_time() - time.thread_time() - used
    assert sampler.stats().overruns > 200
    # Resting for half of the time worked leaves two thirds, on however fast a machine.
    assert used < 0.75 * (time.monotonic() - began)


def open_files(agent):
    for descriptor in os.scandir(f"/proc/{agent.process.pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(descriptor.path)


def footprint(agent):
    process, samples = Path(f"/proc/{agent.process.pid}"), agent.metrics().samples
    return {
        "descriptors": sum("cgroup" in file for file in open_files(agent)),
        "watches": agent.watches(),
        "threads": len(list((process / "task").iterdir())),
        # A finished job has more or fewer series, by how long it lived.
        "jobs with series": len({sample.labels.get("jobid") for sample in samples}),
        "other series": sum("jobid" not in sample.labels for sample in samples),
    }


def resident_mib(agent):
    return int(Path(f"/proc/{agent.process.pid}/statm").read_text().split()[1]) * 4 / 1024


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "lingering"), [(1500, 100), pytest.param(50_000, 2048, marks=pytest.mark.soak)]
)
def test_churn_leaves_the_agent_flat(sandbox, serve, count, lingering):
    scope = sandbox.make("system.slice/slurmstepd.scope").path
    sandbox.make(PBS_JOBS)
    agent = serve(f'[exporter]\nlinger = "1h"\nmax_lingering = {lingering}')

    def churn(numbers):
        for first in numbers[::100]:
            payloads = [scope / f"job_{n}/step_0/user" for n in range(first, first + 100)]
            for payload in payloads:
                payload.mkdir(parents=True)
            for payload in payloads[::10]:
                Cgroup(sandbox, payload).spawn("true").wait()
            wait_for(lambda last=payloads[-1]: opened(last.parent.parent / "cpu.stat"))
            for payload in payloads:
                for directory in (payload, payload.parent, payload.parent.parent):
                    directory.rmdir()
        wait_for(lambda: agent.metrics().value("runs_closed_total") == 1 + numbers.stop)

    def opened(path):
        return str(path) in open_files(agent)

    # Each kind of look-up starts its thread when first needed, which brief jobs may never cause.
    (lasting := sandbox.pbs_job("999999")).sleep(uid=NOBODY)
    agent.job("999999", when=lambda run: run["user"] == "nobody" and run["programs"][1:])
    lasting.remove()
    warm_up = max(count // 10, 500)
    churn(range(warm_up))
    wait_for(lambda: agent.metrics().value("node_outside_jobs_cpus") is not None)
    before, memory = footprint(agent), resident_mib(agent)
    churn(range(warm_up, warm_up + count))
    print(before, footprint(agent))
    wait_for(lambda: all(now <= before[name] for name, now in footprint(agent).items()))
    assert len(agent.jobs()) == lingering
    print(f"resident {memory:.1f} MiB, then {resident_mib(agent):.1f} MiB")
    if "ASAN_OPTIONS" not in os.environ:  # it holds freed memory back
        assert resident_mib(agent) - memory < 5
