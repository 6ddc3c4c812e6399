import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.wait import wait_for

pytestmark = pytest.mark.slow


def finish_job(sandbox, agent, jobid):
    job = sandbox.pbs_job(jobid)
    job.burn(0.02)
    job.empty()
    agent.job(jobid, when=lambda seen: seen["cput"] == job.cput)
    job.remove()
    wait_for(lambda: f'"jobid":"{jobid}"' in agent.log)


@pytest.fixture
def on_small_disk(sandbox, agents):
    """An agent whose state is a 2 MiB file system that only it sees, and the way to it."""
    agent = agents(sandbox.root.path)
    agent.state_dir.mkdir()
    mount = 'mount -t tmpfs -o size=2m disk "$0" && exec "$@"'
    agent.prefix = ["unshare", "--mount", "sh", "-c", mount, agent.state_dir]
    agent.start()
    return agent, Path(f"/proc/{agent.process.pid}/root{agent.state_dir}")


def test_on_a_full_disk_records_wait_and_then_arrive(sandbox, on_small_disk):
    agent, state = on_small_disk
    finish_job(sandbox, agent, "before")
    with pytest.raises(OSError, match="No space"):
        (state / "filler").write_bytes(bytes(4 << 20))
    finish_job(sandbox, agent, "during")
    metrics = agent.metrics()
    assert (metrics.value("ledger_up"), metrics.value("ledger_waiting_records")) == (0, 1)
    assert "cannot write the ledger" in agent.log
    (state / "filler").unlink()
    wait_for(lambda: agent.metrics().value("ledger_up"))
    assert [record["jobid"] for record in agent.records()] == ["before", "during"]


def test_records_that_wait_for_a_full_disk_survive_a_crash(sandbox, on_small_disk):
    agent, state = on_small_disk
    with pytest.raises(OSError, match="No space"):
        (state / "filler").write_bytes(bytes(4 << 20))
    for jobid in "123":
        finish_job(sandbox, agent, jobid)
    assert agent.metrics().value("ledger_waiting_records") == 3
    agent.kill()
    agent.start()  # on a new, empty disk
    assert [agent.record(jobid)["cput"] > 0 for jobid in "123"] == [True] * 3
    wait_for(lambda: not list(agent.run_dir.glob("unsaved-*")))


def test_on_a_read_only_disk_the_agent_goes_on_and_the_ledger_still_reads(sandbox, serve):
    agent = serve()
    finish_job(sandbox, agent, "before")
    sandbox.pbs_job("during").sleep()
    agent.job("during")
    agent.stop()
    read_only = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"']
    agent.prefix = [*read_only, agent.state_dir]
    agent.start()
    finish_job(sandbox, agent, "during")
    assert agent.metrics().value("ledger_up") == 0
    assert [record["jobid"] for record in agent.records()] == ["before"]
    (logged,) = (line for line in agent.log.splitlines() if '"jobid":"during"' in line)
    agent.stop()
    agent.start()
    remount = ["mount", "-o", "remount,bind,rw", agent.state_dir]
    subprocess.run(["nsenter", "--mount", "--target", str(agent.process.pid), *remount], check=True)
    assert agent.record("during") == json.loads(logged)
    assert agent.log.count('"jobid":"during"') == 1


@pytest.mark.parametrize("offset", [0, 3 * 4096])
def test_a_damaged_ledger_is_set_aside_whole(sandbox, serve, offset):
    agent = serve()
    finish_job(sandbox, agent, "before")
    agent.stop()
    ledger = agent.state_dir / "ledger.sqlite"
    with ledger.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 8192)
    damaged = ledger.read_bytes()
    assert "cannot read the ledger" in agent.cli("jobs", "--finished", status=1).stderr
    agent.start()
    finish_job(sandbox, agent, "after")
    assert [record["jobid"] for record in agent.records()] == ["after"]
    assert damaged in [path.read_bytes() for path in agent.state_dir.glob("*.damaged-*")]
    assert "the ledger is damaged" in agent.log
    assert agent.metrics().value("errors_total", kind="ledger") == 1


def test_a_ledger_from_a_newer_version_is_left_untouched(sandbox, serve):
    agent = serve()
    agent.stop()
    ledger = agent.state_dir / "ledger.sqlite"
    with closing(sqlite3.connect(ledger)) as database:
        database.execute("PRAGMA user_version = 99")
    before = ledger.read_bytes()
    agent.start()
    finish_job(sandbox, agent, "1")
    assert agent.metrics().value("ledger_up") == 0
    assert "from a newer cputally" in agent.cli("jobs", "--finished", status=1).stderr
    agent.stop()
    assert ledger.read_bytes() == before
    assert not list(agent.state_dir.glob("*damaged*"))


def test_a_cursor_stays_safe_when_the_ledger_is_wiped(sandbox, serve):
    def page(cursor):
        return json.loads(agent.get(f"/api/v1/records?limit=1&after={cursor}"))

    agent = serve()
    for jobid in "ab":
        finish_job(sandbox, agent, jobid)
    first = page("")
    second = page(first["next"])
    assert [(p["records"][0]["jobid"], p["more"]) for p in (first, second)] == [
        ("a", True),
        ("b", False),
    ]
    assert page(second["next"]) == {
        "records": [],
        "next": second["next"],
        "more": False,
        "reset": False,
        "pruned": 0,
    }
    agent.state_dir.rename(agent.state_dir.with_name("wiped"))
    shutil.rmtree(agent.state_dir.with_name("wiped"))
    for jobid in "cde":
        finish_job(sandbox, agent, jobid)
    fresh = page(second["next"])
    assert (fresh["records"][0]["jobid"], fresh["reset"]) == ("c", True)


def test_with_the_ledger_off_records_still_reach_the_log(sandbox, serve):
    agent = serve("[ledger]\nenabled = false")
    finish_job(sandbox, agent, "1")
    assert not (agent.state_dir / "ledger.sqlite").exists()
    assert "cput 0.0" in agent.cli("job", 1).stdout


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
def test_a_deleted_log_is_noticed_and_its_records_outlive_a_crash(sandbox, serve, suffix):
    agent = serve()
    finish_job(sandbox, agent, "before")
    (agent.state_dir / f"ledger.sqlite{suffix}").unlink()
    wait_for(lambda: agent.metrics().value("ledger_up") == 0)
    assert "-wal or -shm was deleted" in agent.log
    wait_for(lambda: agent.metrics().value("ledger_up"))
    finish_job(sandbox, agent, "after")
    agent.kill()
    assert [record["jobid"] for record in agent.start().records()] == ["before", "after"]
    assert "damaged" not in agent.log
