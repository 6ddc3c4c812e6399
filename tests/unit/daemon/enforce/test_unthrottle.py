"""`cputally unthrottle` by the journal, on plain files. The guest has it on real caps."""

import os

from cputally.daemon.enforce.journal import ActionJournal, Intent
from cputally.daemon.runtime.lock import StateLock
from cputally.host.cgroup import Cap, Quota
from cputally.host.facts import boot_id
from tests.support.agent import cputally

CAPPED = "200000 100000"


def test_a_cap_is_lifted_once_its_agent_is_gone_and_only_once(tmp_path):
    quota = tmp_path / "job/cpu.max"
    quota.parent.mkdir()
    quota.write_text(CAPPED)
    cap, inode = Cap(Quota(200000, 100000), None), quota.parent.stat().st_ino
    intent = Intent(boot_id(), inode, os.fsencode(quota.parent).hex(), cap)
    ActionJournal(tmp_path / "intents").save(intent)
    (tmp_path / "bad.toml").write_text(f'state_dir = "{tmp_path}"\nno_such_key = 1')
    flags = "--config", tmp_path / "bad.toml", "--cgroup-root", tmp_path

    running_agent = StateLock(tmp_path)
    running_agent.acquire()
    assert cputally("unthrottle", *flags).stdout == "no cap was left behind\n"
    running_agent.release()
    assert f"lifted the cap on {quota.parent}" in cputally("serve", *flags, status=2).stderr
    assert quota.read_text() == "max 100000"

    quota.write_text(CAPPED)  # by an admin, this time
    cputally("unthrottle", *flags)
    assert quota.read_text() == CAPPED
