"""What a newer version stored is either kept whole, or refused and left as it is."""

import json
from contextlib import closing

import pytest

from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.store import Store
from cputally.host.registry import Registry
from cputally.model.checkpoint import Checkpoint
from cputally.model.records import RecordQuery
from cputally.model.registration import Registration
from cputally.model.stored import NewerFormat
from cputally.model.unattributed import UnattributedCpu
from cputally.sources.ledger import LedgerReader
from cputally.sources.ledger_schema import FILE_NAME
from tests.support.records import batch_of, record
from tests.support.wait import wait_for

CONFINE = {"mode": "on", "confine": True}


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    return path.read_text()


def test_unknown_fields_of_a_checkpoint_and_an_intent_survive_a_restart(node):
    job = node.start_agent(enforce=CONFINE).start_job(request={"ncpus": 2})
    node.crash()
    stored = json.loads(node.checkpoints[0])
    stored["later"] = stored["run"]["later"] = stored["run"]["clock"]["later"] = [1, {"a": None}]
    node.checkpoints = [json.dumps(stored)]
    (intent,) = node.intents.iterdir()
    written = edit(intent, later="kept")
    node.start_agent(enforce=CONFINE).checkpoint()
    assert json.loads(node.checkpoints[0]) == stored
    assert intent.read_text() != written  # it was saved again
    assert json.loads(intent.read_text()) == json.loads(written)
    assert node.live(job).cap


def test_an_unknown_field_goes_with_the_entry_that_it_was_in():
    parents = {inode: {"scheduler": "pbs", "later": inode} for inode in "12"}
    totals = UnattributedCpu.load(json.dumps({"boot_id": "b", "parents": parents}))
    del totals.parents[1]
    saved = json.loads(totals.dump())["parents"]
    assert {inode: parent["later"] for inode, parent in saved.items()} == {"2": "2"}


def test_unknown_fields_of_a_record_pass_through_the_spool_and_the_ledger(tmp_path):
    verdict = {"rule": "mem", "message": "", "measured": 2, "limit": 1, "arithmetic": ""}
    verdict |= {"action": "warn", "elapsed_seconds": 1, "later": "inner"}
    Spool(tmp_path, tmp_path).save(batch_of([record(1, later="outer", violations=[verdict])]))
    with closing(Store(tmp_path / FILE_NAME)) as store:
        store.write(Spool(tmp_path, tmp_path).load())
    with LedgerReader(tmp_path) as reader:
        (served,) = json.loads(reader.page(RecordQuery()).model_dump_json())["records"]
    assert (served["later"], served["violations"][0]["later"]) == ("outer", "inner")


def test_unknown_fields_of_a_spool_survive_being_spooled_again(tmp_path):
    Spool(tmp_path, tmp_path).save(batch_of([record(1)]))
    (path,) = tmp_path.iterdir()
    entry = json.loads(path.read_text())["entries"]["key-1"]
    written = edit(path, later=1, entries={"key-1": entry | {"later": 2}})
    spool = Spool(tmp_path, tmp_path)
    waiting = spool.load()
    waiting.extend(batch_of([record(2)]))
    spool.save(waiting)
    assert path.read_text() == written
    assert [entry.jobid for entry in Spool(tmp_path, tmp_path).load().finals] == ["1", "2"]


@pytest.mark.parametrize("kind", [Checkpoint, UnattributedCpu])
def test_a_format_is_checked_before_anything_else(kind):
    with pytest.raises(NewerFormat, match="format 99, from a newer cputally"):
        kind.load('{"format": 99}')
    for damaged in ('{"format": "1"}', '{"format": 0}', '{"format": 1}', "[]", "{"):
        with pytest.raises(ValueError):
            kind.load(damaged)


def test_a_newer_intent_is_left_as_it_is_but_its_cap_is_not(node, caplog):
    job = node.start_agent(enforce=CONFINE).start_job(request={"ncpus": 2})
    node.crash()
    (intent,) = node.intents.iterdir()
    newer = edit(intent, format=99)
    node.start_agent(enforce=CONFINE).register(job, ncpus=1)
    node.run_for(60).remove(job)
    assert (intent.read_text(), job.quota) == (newer, None)
    assert "format 99, from a newer cputally" in caplog.text


def test_a_newer_spool_is_left_as_it_is_and_new_records_wait_beside_it(tmp_path, caplog):
    Spool(tmp_path, tmp_path).save(batch_of([record(1)]))
    (path,) = tmp_path.iterdir()
    newer = edit(path, format=99)
    for jobids in ([], ["2"]):
        spool = Spool(tmp_path, tmp_path)
        assert [entry.jobid for entry in spool.load().finals] == jobids
        spool.save(batch_of([record(2)]))
    spool.clear()
    assert [each.read_text() for each in tmp_path.iterdir()] == [newer]
    assert "format 99, from a newer cputally" in caplog.text


def test_a_newer_registration_is_refused_and_left_as_it_is(agents, tmp_path):
    job = tmp_path / "root/pbs_jobs.service/jobid/1"
    job.mkdir(parents=True)
    (job / "cpu.stat").write_text("usage_usec 1\n")
    (tmp_path / "root/cgroup.controllers").touch()
    agent = agents(tmp_path / "root")
    path = Registry(agent.run_dir).write(Registration("1", ncpus=2))
    newer = edit(path, format=99)
    agent.start()
    wait_for(lambda: "format 99, from a newer cputally" in agent.log)
    assert (agent.job(1)["ncpus"], path.read_text()) == (None, newer)
