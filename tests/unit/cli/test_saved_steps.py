"""The steps of a job that only sacct tells of."""

import json

import pytest

from cputally.cli.main import main
from cputally.model.attempt import Attempt
from cputally.model.steps import MAX_STEPS, Step
from tests.support.saved_output import PASTES, fixed_width

GIB = 1 << 30
HEADER = "JobID|JobName|State|ExitCode|Elapsed|TotalCPU|AllocCPUS|NTasks|MaxRSS\n"
ROWS = """\
12345678|sim|COMPLETED|0:0|01:00:00|03:10:05|4||
12345678.batch|batch|COMPLETED|0:0|01:00:00|00:05.000|4|1|8M
12345678.0|prepare|FAILED|3:0|00:10:00|00:10:00|1|1|2G
12345678.1|solve|COMPLETED|0:0|00:50:00|03:00:00|4|4|1G
"""
NAMES = "id name cput walltime memory_needed_bytes outcome exit_status task_count".split()  # noqa: SIM905


@pytest.fixture
def steps_in(tmp_path, capsys):
    def run(text):
        (tmp_path / "saved").write_text(text)
        assert main(["explain", str(tmp_path / "saved"), "--format=json"]) == 0
        (job,) = json.loads(capsys.readouterr().out)
        return job["steps"]

    return run


@pytest.mark.parametrize("text", [HEADER + ROWS, fixed_width(HEADER + ROWS)], ids=["-P", "cut"])
def test_each_has_its_name_use_and_outcome(steps_in, text):
    assert [tuple(step[name] for name in NAMES) for step in steps_in(text)] == [
        ("batch", "batch", 5, 3600, 8 << 20, "completed", 0, 1),
        ("0", "prepare", 600, 600, 2 * GIB, "failed", 3, 1),
        ("1", "solve", 10800, 3000, None, "completed", 0, 4),  # MaxRSS is of one task only
    ]


def test_json_gives_them_too(steps_in):
    (step,) = steps_in(PASTES["sacct-json"])
    assert (step["name"], step["cput"], step["memory_needed_bytes"]) == ("batch", 7100, 3 * GIB)


def test_many_steps_are_bounded_and_keep_their_sum_and_the_one_that_failed(steps_in):
    rows = (f"12345678.{n}|s|COMPLETED|0:0|00:00:02|00:00:02|1|1|1M\n" for n in range(2, 500))
    steps = steps_in(HEADER + ROWS + "".join(rows))
    assert len(steps) == MAX_STEPS + 1
    assert sum(step["cput"] for step in steps) == 11405 + 2 * 498
    assert [step["name"] for step in steps if step["outcome"] == "failed"] == ["prepare"]


def test_a_record_keeps_them_when_it_is_stored():
    record = Attempt("7", steps=(Step("0", "prepare", 600, outcome="failed"),))
    assert Attempt.from_json(json.loads(json.dumps(record.as_json()))).steps == record.steps
