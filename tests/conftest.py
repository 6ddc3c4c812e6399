import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.agent import AgentProcess
from tests.support.cgroups import Sandbox, why_no_cgroups

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# Each process that a test starts would otherwise search every installed package for plugins.
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
# `cputally job` asks Slurm's commands, which without a config would look for a cluster in DNS.
if not os.environ.get("IN_VM"):
    os.environ["SLURM_CONF"] = os.devnull
# A shell starts a background command with SIGINT ignored, and every child would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip fails: {report.longrepr}"
    return report


@pytest.fixture
def sandbox():
    """A real cgroup subtree of the test's own."""
    if reason := why_no_cgroups():
        pytest.skip(reason)
    with Sandbox() as made:
        yield made


@pytest.fixture
def public_dir():
    """Unlike tmp_path, other users can reach it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
def agents(tmp_path):
    """Makes agents, not yet started. Each must end its life without a traceback."""
    made = []

    def make(root, config="", name="agent", **options):
        made.append(AgentProcess(tmp_path / name, root, config, **options))
        return made[-1]

    yield make
    for agent in made:
        agent.close()
    for agent in made:
        print(agent.log[-6000:])
        assert "Traceback" not in agent.log
        assert "Sanitizer" not in agent.log


@pytest.fixture
def serve(sandbox, agents):
    """Starts an agent on the sandbox."""
    return lambda config="", **options: agents(sandbox.root.path, config, **options).start()
