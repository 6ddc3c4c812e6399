"""The idle-GPU rule, in simulated time."""

import pytest

from cputally.model.join import one_job
from cputally.output.job import answer_for
from tests.simulation.devices import OUTSIDE, SimulatedDevices, lost
from tests.simulation.node import Node

RULE = {"mode": "on", "gpuidle": True, "gpuidle_warn_after": 600, "verdict_command": ["tell"]}
KILLING = RULE | {"gpuidle_kill_after": 300, "kill_delay": 1}


@pytest.fixture
def start(tmp_path):
    node = Node(tmp_path)

    def start(enforce, minors=(0, 1, 2, 3), **request):
        node.start_agent(enforce=enforce)
        devices = SimulatedDevices(minors).attach(node.tracker, node.errors)
        return node, devices, node.start_job(request={"gpus": ("0", "1")} | request)

    yield start
    assert not node.errors.counts["internal"]


def test_it_is_off_by_default(start):
    node, _, job = start({"mode": "on", "cpuburst": True})
    assert node.run_for(86400).verdicts(job) == []


@pytest.mark.parametrize(
    ("enforce", "request_"), [(RULE, {}), (KILLING | {"mode": "warn"}, {}), (KILLING, {"hosts": 2})]
)
def test_it_only_warns_unless_the_site_says_otherwise(start, enforce, request_):
    node, _, job = start(enforce, **request_)
    assert 600 < node.run_until(lambda: node.verdicts(job)) <= 630
    assert (node.run_for(5000).verdicts(job), job.signals) == ([("gpuidle", "warn")], [])
    assert node.job(job).violations[0].message == "its 2 GPUs have done no work for over 10 minutes"
    assert len(node.commands.sent) == 1


def test_a_kill_follows_a_warning_of_the_same_stretch(start):
    node, devices, job = start(KILLING)
    node.run_until(lambda: node.verdicts(job))
    assert node.job(job).violations[0].message.endswith("; it will be killed in 5 minutes")
    devices.gpus[1].work[job] = 0.01
    node.run_for(10)
    devices.gpus[1].work[job] = 0
    assert node.run_until(lambda: len(node.commands.sent) == 2) > 600
    assert 300 <= node.run_until(lambda: job.signals) < 320
    node.run_for(1).remove(job)
    answer = answer_for(one_job(node.records[:1]), node.tracker.config.advice)
    assert answer.headline == "Job 1 was killed for leaving its GPUs idle."


def doubts(node, devices, job):
    first, _, third, _ = devices.gpus
    return {
        "one of its GPUs works": lambda: first.work.update({job: 0.01}),
        "it works through a server": lambda: first.work.update({OUTSIDE: 0.5}),
        "it works on another GPU": lambda: third.work.update({job: 1}),
        "a server may work for it on another": lambda: third.work.update({OUTSIDE: 1}),
        "a GPU is shared": lambda: node.start_job("2", request={"gpus": ("GPU-0",)}),
        "a GPU is lost": lambda: first.overrides.update(lost()),
        "another GPU is lost": lambda: third.overrides.update(lost()),
        "a GPU does not say": lambda: first.overrides.update(utilization=None),
        "the driver hangs": lambda: setattr(devices, "hangs", True),
        "it is suspended": lambda: job.change(frozen=True),
        "it has no GPUs any more": lambda: node.register(job),
    }


@pytest.mark.parametrize("doubt", doubts(None, SimulatedDevices(), None))
def test_no_verdict_is_given_in_doubt(start, doubt):
    node, devices, job = start(KILLING)
    doubts(node.run_for(590), devices, job)[doubt]()
    assert node.run_for(5000).verdicts(job) == []


def test_nor_if_its_numbers_are_unclear(start):
    node, _, job = start(KILLING, minors=(2, 3, 0, 1))
    assert node.run_for(5000).verdicts(job) == []


@pytest.mark.parametrize("event", ["memory", "hang", "restart", "stall", "registration"])
def test_the_time_starts_again_after(start, event):
    node, devices, job = start(KILLING)
    node.run_for(590)
    if event == "memory":
        devices.gpus[0].memory[job] = 5
    elif event == "hang":
        devices.hangs = True
        node.run_for(30)
        devices.hangs = False
    elif event == "restart":
        node.crash()
        devices.attach(node.start_agent(enforce=KILLING).tracker, node.errors)
    elif event == "stall":
        node.loop.time += 5
    else:
        node.register(job, gpus=("0",))
    assert 600 < node.run_until(lambda: node.verdicts(job)) < 650


def test_turning_it_off_calls_a_kill_off(start):
    node, _, job = start(KILLING | {"kill_delay": 30})
    node.run_until(lambda: node.kill_state(job))
    node.reload(enforce=RULE)
    assert (node.run_for(5000).verdicts(job), job.signals) == ([("gpuidle", "warn")], [])
