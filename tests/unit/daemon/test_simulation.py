"""Keeps the stand-ins of tests/simulation in step with the classes that they replace."""

import inspect

import pytest

from cputally.daemon.enforce.verdict_command import VerdictCommands
from cputally.daemon.runtime.loop import Loop
from cputally.daemon.sampling.sampler import Probe, Sampler
from cputally.host.cgroup import Cgroup
from tests.simulation.kernel import SimulatedCgroup, SimulatedProbe, SimulatedSampler
from tests.simulation.loop import SimulatedLoop
from tests.simulation.node import HeldCommands


def methods(kind):
    return {
        name: [(each.name, each.default) for each in inspect.signature(method).parameters.values()]
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_")
    }


@pytest.mark.parametrize(
    ("real", "simulated"),
    [
        (Loop, SimulatedLoop),
        (Sampler, SimulatedSampler),
        (Probe, SimulatedProbe),
        (Cgroup, SimulatedCgroup),
        (VerdictCommands, HeldCommands),
    ],
)
def test_a_stand_in_takes_the_same_arguments(real, simulated):
    shared = methods(real).keys() & methods(simulated).keys()
    assert shared
    assert all(methods(real)[name] == methods(simulated)[name] for name in shared)
