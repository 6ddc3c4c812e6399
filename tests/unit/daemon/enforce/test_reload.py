"""Each key of [enforce] does after a reload what it does in a fresh agent."""

import pytest

from cputally.config.enforce import Enforce
from tests.simulation.devices import SimulatedDevices
from tests.simulation.node import Node

RULES = dict.fromkeys(("cpuburst", "cpuaverage", "mem", "cput", "walltime", "gpuidle"), True)
BASE = {"mode": "on", "action": "kill", "verdict_command": ["tell"], **RULES}
BASE |= {"gpuidle_warn_after": 100}
CHANGES = {
    "mode": "warn",
    "action": "throttle",
    "confine": True,
    **dict.fromkeys(RULES, False),
    "delta_percent_over": 150,
    "delta_cpufactor": 2,
    "average_percent_over": 150,
    "average_cpufactor": 2,
    "average_trialperiod": 900,
    "delta_weightup": 0.9,
    "delta_weightdown": 0.9,
    "min_check_poll": 1,
    "max_check_poll": 15,
    "kill_delay": 5,
    "gpuidle_warn_after": 200,
    "gpuidle_kill_after": 100,
    "verdict_command": [],
    "verdict_timeout": 1,
    "exempt": {"queues": ["long"]},
    "queues": {"long": {"cpuburst": False}},
}
# Each job breaks a different rule first, but for the last, whose use only falls.
JOBS = (
    ({"ncpus": 2}, 8),
    ({"ncpus": 2}, 2.58),
    ({"mem": 100}, 0),
    ({"cput": 50, "enforce_time": True}, 1),
    ({"walltime": 50, "enforce_time": True}, 0),
    ({"gpus": ("0",)}, 0),
    ({}, 8),
)


def history(directory, enforce, first=None):
    node = Node(directory).start_agent(enforce=first or enforce)
    SimulatedDevices((0,)).attach(node.tracker, node.errors)
    jobs = [
        node.start_job(str(n), request=request | {"queue": "long"}, load=load, ignores={"SIGTERM"})
        for n, (request, load) in enumerate(JOBS)
    ]
    if first:
        node.reload(enforce=enforce)
    jobs[2].change(resident=200)
    seen = []
    for step in range(130):
        if step == 1:
            jobs[-1].change(load=0)
        node.run_for(4)
        seen.append(
            [
                (node.verdicts(j), [*j.signals], j.quota, node.live(j).run.average.percent)
                for j in jobs
            ]
        )
    return seen


def test_every_key_is_tried():
    assert CHANGES.keys() == Enforce.model_fields.keys() - {"mom_config"}  # which only sets others


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return history(tmp_path_factory.mktemp("unchanged"), BASE)


@pytest.mark.parametrize("key", CHANGES)
def test_a_reloaded_key_gives_what_a_fresh_start_gives(tmp_path, unchanged, key):
    changed = BASE | {key: CHANGES[key]}
    fresh = history(tmp_path / "fresh", changed)
    assert history(tmp_path / "reloaded", changed, first=BASE) == fresh
    assert fresh != unchanged
