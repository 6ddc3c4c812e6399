import csv
import json
import re
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

from tests.support.cgroups import NOBODY
from tests.support.users import as_nobody
from tests.support.wait import wait_for

FINE = '[sampling]\ninterval = "10ms"\n[ledger]\nprofile_interval = "10ms"'


def test_a_finished_job_is_reported_profiled_and_replayed_with_the_agent_down(
    sandbox, serve, tmp_path
):
    agent = serve(FINE)
    agent.register("1.s", "--ncpus=0.05", "--user=alice", "--name=$x^2$ <b>")
    job = sandbox.pbs_job("1.s")
    job.sleep()
    job.burn(0.5)
    agent.job("1.s", when=lambda seen: seen["cput"] == job.cput)
    job.remove()
    record = agent.record("1.s")
    over_http = agent.cli("jobs", "--finished", "--format=json", "--agent", agent.url).stdout
    agent.stop()

    assert [json.loads(line) for line in agent.log.splitlines() if line.startswith("{")] == [record]
    assert json.loads(agent.cli("jobs", "--finished", "--format=json").stdout) == [record]
    assert json.loads(over_http) == [record]
    assert re.search("CPU use +[▁-█]{48}", agent.cli("job", "1.s").stdout)
    assert "has no run 2 here, only 1" in agent.cli("job", "1.s", "--run=2", status=1).stderr

    profile = agent.cli("profile", "1.s").stdout
    rows = list(csv.DictReader(profile.splitlines()))
    assert len(rows) > 20
    assert float(rows[-1]["cput_seconds"]) == record["cput"]
    assert float(rows[-1]["elapsed_seconds"]) == pytest.approx(record["walltime"], abs=0.01)

    agent.cli("profile", "1.s", "--plot", tmp_path / "plot.svg")
    ElementTree.parse(tmp_path / "plot.svg")
    assert "requested: 0.05" in (tmp_path / "plot.svg").read_text()

    agent.configure("[enforce]\ncpuburst = true\nmax_check_poll = 0.1\ndelta_percent_over = 0")
    (hit,) = json.loads(agent.cli("policy", "replay", "--since=1h", "--format=json").stdout)
    assert (hit["user"], hit["violations"][0]["rule"]) == ("alice", "cpuburst")
    (tmp_path / "p.csv").write_text(profile)
    from_file = agent.cli("policy", "replay", tmp_path / "p.csv", "--ncpus=0.05", "--format=json")
    assert json.loads(from_file.stdout)["violations"][0]["rule"] == "cpuburst"


def test_a_jobs_owner_reads_the_private_ledger_through_the_agent(sandbox, public_dir, serve):
    agent = serve("[exporter]\nlinger = 0", name=public_dir / "agent")
    job = sandbox.pbs_job("1.s")
    job.sleep(uid=NOBODY)
    agent.job("1.s", user="nobody")
    job.remove()
    agent.record("1.s")
    wait_for(lambda: not agent.jobs())
    assert (agent.state_dir / "ledger.sqlite").stat().st_mode & 0o077 == 0
    command = [*as_nobody(), "job", "1.s", "--state-dir", agent.state_dir]
    assert "Owner      nobody" in subprocess.check_output(command, text=True)
