"""`cputally import` reads in one process and stores in another."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.agent import CPUTALLY
from tests.support.wait import wait_for

HEADER = "JobID|User|Account|State|Start|End|Elapsed|AllocTRES\n"


def rows(numbers):
    row = "|ann|physics|COMPLETED|2026-03-02T08:00:00|2026-03-02T09:00:00|01:00:00|cpu=1\n"
    return "".join(f"{number}{row}" for number in numbers)


@pytest.fixture
def halfway(on_sqlite):
    """An import that has committed one batch, and waits for more input; and its reader's pid."""
    on_sqlite.open().close()
    command = [*CPUTALLY, "import", "-", "--month", "2026-03", "--config", on_sqlite.config_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as own:
        own.stdin.write(HEADER + rows(range(1, 4501)))
        own.stdin.flush()
        wait_for(lambda: on_sqlite.total()["jobs"] == 4000)
        yield own, int(Path(f"/proc/{own.pid}/task/{own.pid}/children").read_text())
        own.kill()


@pytest.mark.slow
def test_an_import_whose_reader_is_killed_fails_and_vouches_for_nothing(on_sqlite, halfway):
    importing, reader = halfway
    os.kill(reader, signal.SIGKILL)
    assert importing.wait() == 1
    assert "was stopped halfway" in importing.stderr.read()
    usage = on_sqlite.json("usage", "--month", "2026-03")
    assert (usage["total"]["jobs"], usage["complete"]) == (4000, False)


@pytest.mark.slow
def test_an_interrupted_import_leaves_no_process_and_can_be_repeated(on_sqlite, halfway):
    importing, reader = halfway
    importing.send_signal(signal.SIGINT)
    assert importing.wait() == 128 + signal.SIGINT
    assert not Path(f"/proc/{reader}").exists()
    again = on_sqlite.tell(HEADER + rows(range(1, 4501)))
    assert again.stdout == "Runs: 500 new, 4000 already known.\n"


def test_bad_lines_and_bad_jobs_are_counted_together(on_sqlite):
    unread = rows(range(1, 9)).replace("|01:00:00|", "|an hour|")
    impossible = rows(range(9, 17)).replace("2026-03-02T09", "2026-03-01T09")
    done = on_sqlite.tell(HEADER + unread + impossible + rows([17]), status=1)
    assert done.stdout == "Runs: 1 new, 8 refused.\n"
    *told, last = done.stderr.splitlines()
    assert (len(told), last) == (10, "cputally: 6 more lines or jobs could not be read")
