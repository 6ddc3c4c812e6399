"""Each run's share of the GPUs and of the energy, in simulated time."""

import random

import pytest

from cputally.model.gpu_sample import GpuSample, find_gpus
from tests.simulation.devices import OUTSIDE, SimulatedDevices, lost
from tests.simulation.node import Node


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    yield node
    assert not node.errors.counts["internal"]


def start(node, config=None, **hardware):
    node.start_agent(devices=config or {})
    return SimulatedDevices(**hardware).attach(node.tracker, node.errors)


def job_with(node, *gpus, **fields):
    return node.start_job(str(len(node.cgroups)), request={"gpus": gpus}, **fields)


def test_a_job_gets_each_of_its_gpus_and_their_mean(node):
    devices = start(node)
    job, neighbour = job_with(node, "GPU-1", "2"), job_with(node)
    devices.gpus[1].work[job], devices.gpus[1].memory[job] = 0.8, 5000
    node.run_for(60)
    devices.gpus[1].memory[job] = 2000
    seen = node.run_for(50).job(job)
    assert (seen.gpu_utilization, seen.gpu_usage, seen.gpus_used) == (0.4, 0.4, 1)
    # The interval in which it started may hold another job's work, so it is left out.
    assert (seen.gpu_measured_seconds, seen.gpu_busy_seconds, seen.gpu_idle_seconds) == (
        200,
        80,
        120,
    )
    assert (seen.gpu_memory_bytes, seen.gpu_memory_peak_bytes) == (2000, 5000)
    assert seen.gpu_energy_joules == seen.energy_joules == 2 * 100 * 100
    each = [(gpu.uuid, gpu.utilization, gpu.memory_peak_bytes) for gpu in seen.gpu_devices]
    assert each == [("GPU-1", 0.8, 5000), ("GPU-2", 0, 0)]
    assert node.job(neighbour).gpu_utilization is node.job(neighbour).energy_joules is None


def test_the_figures_outlive_the_agent_and_reach_the_record(node):
    devices = start(node)
    job = job_with(node, "0")
    devices.gpus[0].work[job] = 1
    node.run_for(30).crash()
    node.run_for(100).start_agent()
    devices.attach(node.tracker, node.errors)
    devices.gpus[0].work[job] = 0
    node.run_for(20).remove(job)
    (record,) = node.records
    assert (record.gpu_utilization, record.gpu_measured_seconds) == (0.5, 40)
    assert record.gpu_usage is record.gpu_memory_bytes is None


SHUFFLED = [GpuSample(f"GPU-{n}", n, minor) for n, minor in enumerate((2, 3, 0, 1))]


@pytest.mark.parametrize(
    ("names", "numbering", "found"),
    [
        ("0", "index", "GPU-0"),
        ("0", "minor", "GPU-2"),
        ("0", "auto", ""),
        ("0 2", "auto", "GPU-0 GPU-2"),
        ("1", ("GPU-3", "GPU-1"), "GPU-1"),
        ("GPU-3 GPU-9 7 ²", "index", "GPU-3"),
    ],
)
def test_a_number_names_a_gpu_only_if_it_is_certain(names, numbering, found):
    assert find_gpus(names.split(), SHUFFLED, numbering) == found.split()


def test_numbers_are_not_read_beside_mig_or_a_gpu_that_never_answered():
    for odd in GpuSample("GPU-4", 4, 4, is_partitioned=True), GpuSample("unknown-4", 4):
        assert find_gpus(["0"], [*SHUFFLED, odd], "index") == []


@pytest.mark.parametrize("given", [{"gpus": ("0", "1")}, {"exec_vnode": "(n1:ncpus=1:ngpus=2)"}])
def test_gpus_that_are_not_identified_are_found_by_the_jobs_processes(node, given):
    devices = start(node, minors=(2, 3, 0, 1))
    job = node.start_job(request=given)
    assert node.run_for(20).job(job).gpu_utilization == 0
    devices.gpus[3].work[job] = 1
    seen = node.run_for(30).job(job)
    assert [gpu.uuid for gpu in seen.gpu_devices] == ["GPU-3"]
    assert (seen.gpu_busy_seconds, seen.gpu_measured_seconds) == (30, 80)
    devices.gpus[0].work[OUTSIDE] = 1  # which may be working for it
    assert node.run_for(30).job(job).gpu_measured_seconds == 110


def test_a_job_on_another_gpu_than_its_number_is_believed(node):
    devices = start(node)
    job, other = job_with(node, "0"), job_with(node)
    devices.gpus[0].work[other] = 1
    node.run_for(30)
    devices.gpus[1].work[job] = 0.5
    seen = node.run_for(30).job(job)
    assert ([gpu.uuid for gpu in seen.gpu_devices], seen.gpu_utilization) == (["GPU-1"], 0.5)
    assert node.errors.counts["read"] == 1


def test_a_shared_gpu_is_split_by_process(node):
    devices = start(node)
    big, small, idle = (job_with(node, "GPU-0") for _ in range(3))
    gpu = devices.gpus[0]
    gpu.work, gpu.memory = {big: 0.6, small: 0.2}, {big: 300, small: 100}
    seen = [node.run_for(110 * (job is big)).job(job) for job in (big, small, idle)]
    assert [job.gpu_utilization for job in seen] == [0.6, 0.2, 0]
    assert [job.gpu_memory_bytes for job in seen] == [300, 100, 0]
    assert [job.gpu_energy_joules for job in seen] == [7500, 2500, 0]
    assert sum(job.gpu_idle_seconds for job in seen) == pytest.approx(20, abs=0.01)
    assert all(job.gpu_devices[0].shared for job in seen)


def test_work_through_a_server_outside_the_jobs_is_unknown_if_they_share(node):
    devices = start(node)
    one, other = job_with(node, "GPU-0"), job_with(node, "GPU-0")
    devices.gpus[0].work[OUTSIDE] = 0.9
    assert node.run_for(60).job(one).gpu_utilization is None
    node.remove(other)
    assert node.run_for(60).job(one).gpu_utilization == 0.9


def test_time_that_is_suspended_lost_or_missed_is_not_measured(node):
    devices = start(node)
    job = job_with(node, "GPU-0")
    devices.gpus[0].work[job] = 1
    node.run_for(21)
    for begin, end in (
        (lambda: job.change(frozen=True), lambda: job.change(frozen=False)),
        (lambda: devices.gpus[0].overrides.update(lost()), devices.gpus[0].overrides.clear),
        (lambda: setattr(devices, "hangs", True), lambda: setattr(devices, "hangs", False)),
    ):
        before = node.job(job).gpu_measured_seconds
        begin()
        node.run_for(100)
        end()
        assert node.run_for(10).job(job).gpu_measured_seconds <= before + 10
    assert node.job(job).gpu_utilization == 1


@pytest.mark.parametrize("includes_gpus", [False, True])
def test_a_job_gets_the_hosts_energy_by_the_cores_that_it_used(node, includes_gpus):
    devices = start(node, host_watts=320, includes_gpus=includes_gpus)
    quarter, sleeper = job_with(node, "0", load=4), job_with(node)
    seen = node.run_for(1000).job(quarter)
    assert seen.energy_joules - seen.gpu_energy_joules == 320 * 1000 / 4
    assert node.job(sleeper).energy_joules == 0
    assert devices.accounts.energy.unattributed["host"] == pytest.approx(320 * 1000 * 3 / 4)


@pytest.mark.parametrize("seed", range(10))
def test_the_jobs_and_the_rest_add_up_to_the_meters(node, seed):
    chance, devices, jobs = random.Random(seed), start(node, host_watts=300), []
    for _ in range(60):
        gpu = chance.choice(devices.gpus)
        names = chance.choice([(), (gpu.uuid,), (str(chance.randrange(4)),)])
        jobs.append(job_with(node, *names, load=chance.uniform(0, 9)))
        gpu.work[chance.choice([*jobs, OUTSIDE])] = chance.choice([0, 0.3])
        gpu.reset_at = node.loop.now() if chance.random() < 0.1 else gpu.reset_at
        gpu.overrides = lost() if chance.random() < 0.1 else {}
        node.run_for(chance.uniform(0, 25))
        if len(jobs) > 4:
            node.remove(jobs.pop(chance.randrange(5)))
    given = [job.energy_joules or 0 for job in [*node.records, *map(node.job, jobs)]]
    totals = devices.accounts.energy
    rest, metered = sum(totals.unattributed.values()), sum(totals.metered.values())
    assert 0 < rest < metered
    assert sum(given) + rest == pytest.approx(metered, abs=len(given) / 2)  # whole joules
    assert totals.metered["host"] == pytest.approx(300 * ((node.loop.now() - 1000) // 10 * 10))
