import pytest

from tests.support.cgroups import PBS_JOBS
from tests.support.churn import run_short_jobs
from tests.support.wait import wait_for

pytestmark = pytest.mark.alone


def churn(sandbox, serve, count, removal_delay):
    """The records, and the share of the parent's time that is unattributed, once all balances."""
    parent = sandbox.make(PBS_JOBS)
    agent = serve("[exporter]\nlinger = 0")
    run_short_jobs(sandbox, range(count), 16, (0.05, 0.3), removal_delay)
    wait_for(lambda: agent.metrics().value("runs_closed_total") == count)
    records = wait_for(lambda: len(found := agent.records()) == count and found)
    assert {record["jobid"] for record in records} == set(map(str, range(count)))
    given = sum(record["cput"] for record in records)

    def unattributed():
        return agent.metrics().value("unattributed_cpu_seconds_total", scheduler="pbs")

    wait_for(lambda: given + unattributed() == pytest.approx(parent.cput, rel=0.001))
    share = unattributed() / parent.cput
    print(f"{count} records, {sum(r['exact'] for r in records)} exact, {share:.4%} unattributed")
    return records, share


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.soak)])
def test_each_short_job_gives_a_record_and_the_books_balance(sandbox, serve, count):
    _, unattributed = churn(sandbox, serve, count, removal_delay=0.02)
    assert unattributed < 0.01


def test_with_immediate_removal_they_still_balance_and_missed_reads_are_marked(sandbox, serve):
    records, _ = churn(sandbox, serve, 300, removal_delay=0)
    assert any(record["exact"] is False for record in records)
