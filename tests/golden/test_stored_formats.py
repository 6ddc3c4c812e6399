"""What a release stored opens whole. The files in stored/ are never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from cputally.daemon.discovery.registrar import REGISTRATION_FORMAT
from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.recorder.spool import Spool
from cputally.daemon.recorder.store import Store
from cputally.host.cgroup import Quota
from cputally.model.checkpoint import Checkpoint
from cputally.model.records import RecordQuery
from cputally.model.unattributed import UnattributedCpu
from cputally.sources import ledger_schema as schema
from cputally.sources.ledger import LedgerReader
from tests.simulation.node import Node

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
        assert (saved.run.jobid, saved.run.registration.ncpus, saved.run.allocation.threads) == (
            "2",
            4,
            4,
        )
        assert saved.run.average.polls > 0
        assert saved.run.clock.frozen_before > 0
        assert saved.reading.cput > 0
        assert (
            UnattributedCpu.load(reader.unattributed()).parents[saved.parent_inode].settled
            == done.cput
        )


def test_an_intent_of_format_1_opens_whole(tmp_path):
    shutil.copy(FORMATS / "intent-1.json", tmp_path / "77.json")
    intent = ActionJournal(tmp_path).load(BOOT_ID)[77]
    assert intent.path == "/sys/fs/cgroup/pbs_jobs.service/jobid/1.s"
    assert (intent.cap.written, intent.cap.previous) == (
        Quota(200000, 100000),
        Quota(800000, 100000),
    )
    assert asdict(intent.kill) == {"rule": "mem", "limit": 1024, "due": 512.5, "sigterm_sent": True}


def test_a_registration_of_format_1_opens_whole():
    text = (FORMATS / "registration-1.json").read_text()
    registration, _ = REGISTRATION_FORMAT.load(text)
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
        assert UnattributedCpu.load(reader.unattributed()).boot_id == BOOT_ID


def test_every_figure_of_a_format_1_checkpoint_gets_its_name():
    stored = json.loads((FORMATS / "pending-kill-1/checkpoints.jsonl").read_text().split("\n")[0])
    stored["reading"] = [0.5, *range(1, 18), True]
    stored["run"] |= {"earlier_peak_cpus": 70, "earlier_resident_peak": 120}
    checkpoint = Checkpoint.load(json.dumps(stored))
    job = checkpoint.job()
    assert (job.cput, job.cput_user, job.cput_system, job.throttled, job.waiting) == (1, 2, 3, 4, 5)
    assert (job.usage_cpus, job.peak_cpus, job.memory_resident_peak_bytes) == (6, 70, 120)
    assert (job.memory_bytes, job.memory_peak_bytes, job.memory_limit_bytes) == (8, 9, 10)
    assert (job.memory_resident_bytes, job.memory_anon_bytes, job.memory_cache_bytes) == (
        11,
        13,
        14,
    )
    assert (job.memory_shmem_bytes, job.memory_swap_cached_bytes, job.oom_kills) == (15, 16, 17)
    assert (checkpoint.reading.read_while_empty, checkpoint.unknown) == (True, ())
    assert Checkpoint.load(checkpoint.dump()) == checkpoint


def test_running_jobs_and_a_pending_kill_of_format_1_go_on(tmp_path):
    """The first release was killed 4.6 s before it would have sent job 1.s its SIGKILL."""
    node = Node(tmp_path, BOOT_ID, time=2381.0)
    node.checkpoints = (FORMATS / "pending-kill-1/checkpoints.jsonl").read_text().splitlines()
    node.intents.mkdir()
    shutil.copy(FORMATS / "pending-kill-1/intent.json", node.intents / "744046.json")
    innocent = node.start_job("2.s", inode=744027, load=1)
    offender = node.start_job("1.s", inode=744046, load=1)
    node.start_agent(
        enforce={"mode": "on", "action": "kill", "cpuburst": True, "delta_percent_over": 0}
    )
    job = node.job(innocent)
    assert (job.run, job.user, job.account, job.ncpus) == (1, "bob", "bio", 2)
    assert (job.start, job.cpupercent) == (1798275796.7099228, 100.64272862139629)
    assert job.peak_cpus == 1.0000008510602985
    assert node.run_until(lambda: offender.signals) == 4.5
    node.run_for(600)
    assert (offender.signals, innocent.signals) == (["SIGKILL"], [])
    assert (node.verdicts(offender), node.records) == ([("cpuburst", "kill")], [])
