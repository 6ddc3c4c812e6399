"""What a researcher is told of real Slurm jobs, by every route."""

import json
import re
from pathlib import Path

import pytest

from cputally.formats.saved.merge import SACCT_COMMAND
from tests.support.agent import cputally
from tests.support.cgroups import SPIN
from tests.support.slurm import output_of
from tests.support.wait import wait_for
from tests.vm.site.settings import MAILBOX

FILL_90_MIB = "dd if=/dev/zero of=/dev/null bs=90M count=1"
SERIAL = f"timeout 10 sh -c '{SPIN}'; true"


@pytest.fixture(scope="module")
def ended(cluster, scraper):
    """The id of a job that ended in each way. They run side by side, as a timeout takes long."""
    slurm, agent = cluster
    jobs = {"timeout": slurm.submit("exec sleep 1000", "--time=1")}
    jobs["requeued"] = slurm.submit("exec sleep 1000")
    jobs["cancelled"] = slurm.submit("exec sleep 1000")
    for name, command in ("requeued", ["scontrol", "requeuehold"]), ("cancelled", ["scancel"]):
        wait_for(Path(f"/tmp/slurm-{jobs[name]}.out").exists)
        output_of(*command, jobs[name])
    jobs["failed"] = slurm.submit("exit 3")
    jobs["out_of_memory"] = slurm.submit(FILL_90_MIB, "--mem=64M")
    three_threads = f"for n in 1 2 3; do sh -c '{SPIN}' & done; wait"
    jobs["killed_by_policy"] = slurm.submit(three_threads, "-c1")
    jobs["wasteful"] = slurm.submit(SERIAL, "--cpus-per-task=3", "--mem=3G", "--time=4:00:00")
    for name in "killed_by_policy", "wasteful":
        told(agent, jobs[name])
    # Not beside those two, since slurmctld kills a MailProg that takes two minutes.
    jobs["completed"] = slurm.submit("true", "--mail-type=END")
    for jobid in jobs.values():
        told(agent, jobid)
    return jobs


def told(agent, jobid):
    """Waits for the epilog's word to reach the record."""
    return wait_for(lambda: (record := agent.record(jobid))["reported_outcome"] and record)


def first_line(done):
    return done.stdout.partition("\n")[0]


def from_sacct(jobid, tmp_path):
    saved = tmp_path / "sacct.txt"
    saved.write_text(output_of(*SACCT_COMMAND.replace("-j ID", f"-j {jobid}").split(), "-D"))
    return first_line(cputally("explain", saved))


@pytest.mark.parametrize(
    ("outcome", "words", "in_sacct"),
    [
        ("completed", "completed", None),
        ("failed", "failed: its program reported an error (exit status 3)", None),
        ("cancelled", "was cancelled by its owner or an administrator", None),
        ("timeout", "ran out of time: its limit was 1 minute", None),
        ("out_of_memory", "ran out of memory: its limit was 64.0 MiB", None),
        # Slurm holds it for its next start, and knows nothing of the agent's reason for a kill.
        ("requeued", "was stopped and put back in the queue, to start again", "is waiting"),
        ("killed_by_policy", "was killed for using more CPUs than the 1 that it asked for", "fail"),
    ],
)
def test_one_first_line_by_every_route(ended, agent, scraper, tmp_path, outcome, words, in_sacct):
    jobid = ended[outcome]
    line = f"Job {jobid} {words}."
    assert agent.record(jobid)["outcome"] == outcome
    assert first_line(agent.cli("job", jobid)) == line
    assert first_line(cputally("job", jobid, "--agent", agent.url)) == line
    scraped = "job", jobid, "--prometheus", scraper.url
    wait_for(lambda: first_line(cputally(*scraped, status=None)) == line)
    assert from_sacct(jobid, tmp_path).startswith(f"Job {jobid} {in_sacct or words}")
    if outcome != "requeued":
        wait_for(lambda: line in Path(f"/tmp/slurm-{jobid}.out").read_text())


def test_the_mail_has_the_summary(ended):
    wait_for(MAILBOX.exists)
    wait_for(lambda: f"\nJob {ended['completed']} completed.\n" in MAILBOX.read_text())


def advice_on(agent, jobid):
    told(agent, jobid)
    lines = json.loads(agent.cli("job", jobid, "--format", "json").stdout)["request_lines"]
    return re.findall(r"--\S+", " ".join(lines))


def test_jobs_succeed_and_waste_less_with_the_advice(ended, slurm, agent):
    wasteful = ended["wasteful"]
    with_more_memory = slurm.submit(FILL_90_MIB, *advice_on(agent, ended["out_of_memory"]))
    advised = slurm.submit(SERIAL, *advice_on(agent, wasteful))
    before, after = told(agent, wasteful), told(agent, advised)
    assert told(agent, with_more_memory)["outcome"] == after["outcome"] == "completed"
    assert (before["ncpus"], after["ncpus"]) == (3, 1)
    assert after["memory_limit_bytes"] < before["memory_limit_bytes"] / 4
    # One run says little of how long the next will take, so a quarter of the limit stays.
    assert after["walltime_limit"] == before["walltime_limit"] / 4
