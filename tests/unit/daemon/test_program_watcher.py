"""When the watcher wakes for a run, in simulated time."""

from unittest.mock import Mock

import pytest

from cputally.config.schema import Config
from cputally.daemon.discovery.program_watcher import ProgramWatcher
from tests.simulation.loop import SimulatedLoop


@pytest.mark.parametrize(("interval", "starts_over"), [(30, False), (20, True)])
def test_a_reload_starts_the_looks_over_only_if_their_interval_changed(interval, starts_over):
    def config(interval):
        return Config.model_validate({"sampling": {"program_interval": interval}})

    loop = SimulatedLoop(0)
    tracker = Mock(loop=loop, config=config(30), profile_interval=30)
    live = Mock(payloads=[1], populated=False, **{"run.programs": None})
    watcher = ProgramWatcher(tracker, Mock())
    watcher.opened(live)
    watcher.changed(live)
    loop.run_for(25)
    tracker.read_steps.reset_mock()
    tracker.config = config(interval)
    watcher.changed(live)
    loop.run_for(5)
    assert tracker.read_steps.called == starts_over
