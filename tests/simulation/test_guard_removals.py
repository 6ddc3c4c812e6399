"""The seeded simulation must notice when a guard of innocent jobs is taken out."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY

EXECUTOR, ENFORCER = "daemon/enforce/executor.py", "daemon/enforce/enforcer.py"
# Each has its file, the guard, what replaces it, and what the simulation then says.
REMOVALS = {
    "no SIGTERM to a suspended job": (
        EXECUTOR,
        "elif live.run.clock.frozen is None:",
        "else:",
        "suspended job",
    ),
    "keep an admin's own cpu.max": (
        EXECUTOR,
        "previous and previous.is_at_least_as_tight_as(quota)",
        "False",
        "cpu.max was loosened",
    ),
    "spare a job whose owner is unknown": (
        "policy/job_policy.py",
        "facts.user in (None, *exempt.users)",
        "facts.user in exempt.users",
        "exempt job|does not call for|cpu.max was changed",
    ),
    "allow for tick lag": (
        ENFORCER,
        "lag = machine.tick * (",
        "lag = 0 * (",
        "innocent job|does not call for",
    ),
    "judge afresh after any change": (
        ENFORCER,
        "if circumstances != state.circumstances:",
        "if False:",
        "innocent job|does not call for|kept its moving average|no new trial period",
    ),
    "lift a cap whose reason has gone": (
        ENFORCER,
        "(cap and not _justifies(policy.cpu, cap, actions.offence))",
        "False",
        "outlived its reason|cap is stale|does not call for|cpu.max was changed",
    ),
    "call off a kill whose reason has gone": (
        ENFORCER,
        "if actions.kill and _is_unjustified(actions.kill, policy, state.policy):",
        "if False:",
        "does not call for|got away",
    ),
}


@pytest.mark.soak
@pytest.mark.parametrize("guard", REMOVALS)
def test_the_simulation_notices_the_removal_of(guard, tmp_path):
    file, old, new, complaints = REMOVALS[guard]
    package = shutil.copytree(REPOSITORY / "agent/cputally", tmp_path / "cputally")
    source = (package / file).read_text()
    assert source.count(old) == 1
    (package / file).write_text(source.replace(old, new))
    done = subprocess.run(
        [sys.executable, "-m", "tests.simulation.seeded", "--jobs=30000"],
        cwd=REPOSITORY,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    last_line = done.stderr.strip().rpartition("\n")[2]
    assert any(words in last_line for words in complaints.split("|")), done.stdout + done.stderr
