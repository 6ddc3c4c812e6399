"""The verdict command for Slurm, with stand-ins for Slurm's commands."""

import ast
import json
import subprocess
import sys

import pytest

from cputally.model.run import Run, Violation
from tests.support.paths import REPOSITORY

VERDICT = REPOSITORY / "packaging/slurm/verdict"
JOB = Run(
    key="k", jobid="7", run=1, scheduler="slurm", host="n1", state="running", uid=1000, start=5000
)
VIOLATION = Violation(
    rule="cpuburst",
    message="ncpus 17.4 exceeded limit 16 (burst)",
    measured=17.4,
    limit=16,
    arithmetic="",
    action="kill",
    elapsed_seconds=30,
)
KILLED = f"scontrol|notify|7|cputally: job killed on n1: {VIOLATION.message}"
ON_TWO_HOSTS = "7 7 RUNNING 2 1000 4999"


@pytest.fixture
def deliver(tmp_path):
    """Returns the finished command, and the calls that change something."""

    def run(listing, failing="", stdin=None, **changes):
        (tmp_path / "listing").write_text(listing + "\n")
        (tmp_path / "calls").touch()
        for name in ("squeue", "scontrol", "scancel"):
            work = (
                "cat listing"
                if name == "squeue"
                else f'IFS="|"; printf "%s\\n" "{name}|$*" >>calls'
            )
            (tmp_path / name).write_text(
                f'#!/bin/sh\n[ -z "$SCANCEL_USER" ] || exit 9\n{work}\nexit {int(name == failing)}'
            )
            (tmp_path / name).chmod(0o755)
        verdict = JOB.model_dump(mode="json") | VIOLATION.model_dump(mode="json") | changes
        done = subprocess.run(
            [sys.executable, "-I", "-S", VERDICT, "--slurm-bin", tmp_path],
            input=json.dumps(verdict) if stdin is None else stdin,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env={"SCANCEL_USER": "bob"},
        )
        assert "Traceback" not in done.stderr
        return done, (tmp_path / "calls").read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("action", "outcome"),
    [("warn", "warning"), ("throttle", "job throttled"), ("impossible", "warning")],
)
def test_short_of_a_kill_it_only_tells_the_owner(deliver, action, outcome):
    done, calls = deliver(ON_TWO_HOSTS, action=action, message="$(id)\x1b[2J\n")
    assert calls == [f"scontrol|notify|7|cputally: {outcome} on n1: $(id)" + r"\x1b[2J\n"]
    assert done.returncode == 0


def test_the_message_names_the_busiest_program(deliver):
    _, calls = deliver(ON_TWO_HOSTS, action="warn", program="bwa\n")
    assert calls[0].endswith(f"{VIOLATION.message}. Program: bwa" + r"\n")


@pytest.mark.parametrize(
    ("listing", "cancelled"),
    [
        (ON_TWO_HOSTS, ["scancel|7"]),
        ("7 7 RUNNING 1 1000 4999", []),
        ("8 7_1 RUNNING 2 1000 4999\n7 7_2 RUNNING 2 1000 4999", ["scancel|7_2"]),
    ],
    ids=["two hosts", "one host", "the task with the array's id"],
)
def test_a_kill_cancels_that_job_alone_on_its_other_hosts(deliver, listing, cancelled):
    done, calls = deliver(listing)
    assert calls == [KILLED, *cancelled]
    assert done.returncode == 0


def test_a_heterogeneous_job_is_told_and_cancelled_by_its_first_component(deliver):
    done, calls = deliver("6 6+0 RUNNING 1 1000 4999\n7 6+1 RUNNING 1 1000 4999")
    assert calls == [KILLED.replace("|7|", "|6|"), "scancel|6"]
    assert done.returncode == 0


def test_the_job_is_cancelled_even_if_its_owner_cannot_be_told(deliver):
    done, calls = deliver(ON_TWO_HOSTS, failing="scontrol")
    assert calls == [KILLED, "scancel|7"]
    assert (done.returncode, "scontrol failed" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("listing", "changes", "status", "reason"),
    [
        (ON_TWO_HOSTS, {"scheduler": "pbs"}, 0, ""),
        ("7 7 FAILED 2 1000 4999", {}, 0, "it is FAILED"),
        ("7 7 PENDING 2 1000 N/A", {}, 0, "it is PENDING"),
        ("7 7 RUNNING 2 1000 5200", {}, 1, "requeued"),
        (ON_TWO_HOSTS, {"start": None}, 1, "its start is unknown"),
        ("7 7 RUNNING 2 1001 4999", {}, 1, "belongs to uid 1001"),
        ("8 7_1 RUNNING 2 1000 4999", {}, 1, "does not list it"),
        (ON_TWO_HOSTS, {"failing": "squeue"}, 1, "squeue failed"),
        (ON_TWO_HOSTS, {"jobid": "s5K1KKYAYG5D00"}, 1, "not a Slurm job id"),
        (ON_TWO_HOSTS, {"stdin": "[]"}, 1, "not a verdict"),
        (ON_TWO_HOSTS, {"stdin": ""}, 1, "not a verdict"),
    ],
)
def test_in_doubt_it_does_nothing_and_says_why(deliver, listing, changes, status, reason):
    done, calls = deliver(listing, **changes)
    assert calls == []
    assert (done.returncode, reason in done.stderr) == (status, True), done.stderr


def test_it_needs_only_rhel_9s_python():
    tree = ast.parse(VERDICT.read_text(), feature_version=(3, 9))
    imported = {a.name for node in tree.body if isinstance(node, ast.Import) for a in node.names}
    assert imported <= sys.stdlib_module_names
