"""What a release stored opens whole. The files in stored/ are never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.store import Store
from cputally.model.records import RecordQuery
from cputally.model.registration import Registration
from cputally.records import ledger_schema as schema
from cputally.records.ledger import LedgerReader

FORMATS = Path(__file__).with_name("stored")
BOOT_ID = "00000000-0000-4000-8000-000000000001"


def test_a_ledger_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / schema.FILE_NAME)) as database:
        database.executescript((FORMATS / "ledger-1.sql").read_text())
    Store(tmp_path / schema.FILE_NAME).close()
    with LedgerReader(tmp_path) as reader:
        (done,) = reader.page(RecordQuery()).records
        (saved,) = reader.checkpoints()
        assert (done.jobid, done.user, done.exact, done.violations[0].rule) == (
            "1",
            "alice",
            True,
            "cput",
        )
        assert reader.trace(done.key).rows(done)[-1].cput_seconds == done.cput > 0.1
        assert (saved.run.jobid, saved.run.registration.ncpus, saved.run.share.threads) == (
            "2",
            4,
            4,
        )
        assert saved.run.average.polls > 0
        assert saved.run.clock.frozen_before > 0
        assert saved.reading.cput > 0
        assert reader.books().parents[saved.parent_inode].settled == done.cput


def test_an_intent_of_format_1_opens_whole(tmp_path):
    shutil.copy(FORMATS / "intent-1.json", tmp_path / "77.json")
    intent = ActionJournal(tmp_path).load(BOOT_ID)[77]
    assert intent.path == "/sys/fs/cgroup/pbs_jobs.service/jobid/1.s"
    assert (intent.cap.written, intent.cap.previous) == ((200000, 100000), (800000, 100000))
    assert dict(intent.kill) == {"rule": "mem", "limit": 1024, "due": 512.5, "sigterm_sent": True}


def test_a_registration_of_format_1_opens_whole():
    text = (FORMATS / "registration-1.json").read_text()
    registration = TypeAdapter(Registration).validate_json(text)
    read = json.loads(json.dumps({"format": 1} | asdict(registration)))
    assert json.loads(text).items() <= read.items()


def test_unsaved_records_of_format_1_reach_the_ledger(tmp_path):
    shutil.copy(FORMATS / "unsaved-1.json", tmp_path / "unsaved-801faf58.json")
    with closing(Store(tmp_path / schema.FILE_NAME)) as store:
        store.write(Spool(tmp_path, Path("/var/lib/cputally")).load())
    with LedgerReader(tmp_path) as reader:
        (done,) = reader.page(RecordQuery()).records
        assert (done.jobid, done.cput, done.exact) == ("1", 5, True)
        assert reader.trace(done.key).rows(done)[-1].cput_seconds == 5
        assert reader.books().boot_id == BOOT_ID
