"""How long a run waits for the look-up of its start."""

import pytest

from cputally.daemon.discovery import owner_resolver
from cputally.daemon.discovery.processes import ProcessFacts
from cputally.daemon.tracking.live import FoundJob
from tests.simulation.node import PBS, Node


class HeldWorkers:
    """A worker has taken each task, and begins it when the test says so."""

    backlog = 0

    def __init__(self):
        self.tasks = []
        self.submit = self.tasks.append


@pytest.fixture
def found(tmp_path, monkeypatch):
    """A node whose agent has just found a running job, that run, and the look-up of its start."""
    workers = HeldWorkers()
    monkeypatch.setattr(owner_resolver, "Workers", lambda *_: workers)
    node = Node(tmp_path)
    node.start_agent()
    tracker, node.tracker = node.tracker, None
    cgroup = node.start_job()
    tracker.set_observers(owner_resolver.OwnerResolver(tracker, node.errors))
    live = tracker.open(FoundJob(cgroup.path, PBS, "1", 0), just_made=False)
    node.run_for(0)
    return node, live, workers.tasks[0]


def test_a_look_up_that_begins_late_still_gives_the_start(found, monkeypatch):
    node, live, look_up = found
    monkeypatch.setattr(owner_resolver, "inspect", lambda *_: [ProcessFacts(started=400.0)])
    node.run_for(30)
    look_up()
    node.run_for(0)
    assert (live.run.clock.started, live.awaiting) == (400.0, ())


def test_a_run_whose_look_up_hangs_is_shown_without_it(found, monkeypatch):
    node, live, look_up = found
    awaiting = []

    def hang(*_):
        node.run_for(5)
        awaiting.append(live.awaiting)
        return []

    monkeypatch.setattr(owner_resolver, "inspect", hang)
    look_up()
    assert awaiting == [()]
