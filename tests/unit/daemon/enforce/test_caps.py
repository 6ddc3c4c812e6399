"""Each way in which a cap is written, kept and removed, in simulated time."""

import errno
import shutil

import pytest

from cputally.daemon.enforce.executor import restore_quota
from cputally.host.cgroup import Quota

THROTTLE = {"mode": "on", "cpuburst": True}
CONFINE = {"mode": "on", "confine": True}
ONE, TWO, SIX = (Quota(cpus * 100_000, 100_000) for cpus in (1, 2, 6))


def throttled(node, enforce=THROTTLE, **fields):
    job = node.start_agent(enforce=enforce).start_job(request={"ncpus": 2}, load=8, **fields)
    node.run_until(lambda: node.verdicts(job))
    return job


def test_an_offender_is_capped_once_and_gets_no_new_cpu_verdict(node):
    job = throttled(node, THROTTLE | {"cpuaverage": True})
    job.failures["write_quota"] = errno.EIO
    node.run_for(86400)
    assert (job.quota, job.signals) == (TWO, [])
    assert node.verdicts(job) == [("cpuburst", "throttle")]


def test_warn_writes_nothing(node):
    job = throttled(node, THROTTLE | {"mode": "warn", "confine": True})
    node.run_for(3600)
    assert (job.quota, node.verdicts(job)) == (None, [("cpuburst", "warn")])


@pytest.mark.parametrize(
    "relief",
    [
        lambda node, job: node.reload(),
        lambda node, job: node.reload(enforce=THROTTLE | {"mode": "warn"}),
        lambda node, job: node.reload(enforce=THROTTLE | {"cpuburst": False}),
        lambda node, job: node.reload(enforce=THROTTLE | {"delta_cpufactor": 9}),
        lambda node, job: node.reload(
            enforce={"mode": "on", "cpuaverage": True, "average_cpufactor": 9}
        ),
        lambda node, job: node.register(job, ncpus=8),
        lambda node, job: node.enforcement.stop(),
    ],
    ids=[
        "mode off",
        "mode warn",
        "rule off",
        "limit raised",
        "another rule",
        "more ncpus",
        "agent stops",
    ],
)
def test_a_cap_is_removed_and_the_earlier_quota_put_back(node, relief):
    job = throttled(node, quota=SIX)
    assert job.quota == TWO
    relief(node, job)
    node.run_for(3600)
    assert job.quota == SIX
    assert not list(node.intents.iterdir())


def test_a_cap_that_cannot_be_removed_is_reported_and_stays_in_the_journal(node):
    job = throttled(node)
    job.failures["write_quota"] = errno.EIO
    node.reload()
    assert (job.quota, node.errors.counts["enforcement"] > 0) == (TWO, True)
    job.failures.clear()
    node.crash()
    node.start_agent()
    assert job.quota is None


def test_a_cap_that_somebody_replaces_is_theirs_and_the_job_is_judged_afresh(node):
    job = throttled(node)
    job.change(quota=SIX, load=2)
    node.run_for(3600)
    assert (job.quota, node.live(job).cap) == (SIX, None)
    job.change(load=8)
    node.run_until(lambda: job.quota == TWO)
    node.reload()
    assert job.quota == SIX


def test_the_agents_own_cap_is_not_taken_for_the_jobs_request(node):
    job = node.start_agent(enforce=CONFINE).start_job(request={"ncpus": 2}, quota=SIX)
    node.register(job)
    node.run_for(60)
    assert (node.job(job).ncpus, node.job(job).ncpus_source, job.quota) == (6, "quota", SIX)


def test_confine_caps_at_once_follows_ncpus_and_never_loosens(node):
    node.start_agent(enforce=CONFINE)
    job = node.start_job("1", request={"ncpus": 2})
    tighter = node.start_job("2", request={"ncpus": 2}, quota=ONE)
    assert (job.quota, tighter.quota, node.verdicts(job)) == (TWO, ONE, [])
    node.register(job, ncpus=6)
    node.run_for(0)
    assert job.quota == SIX


def test_confine_is_tried_again_until_it_works(node):
    node.start_agent(enforce=CONFINE)
    job = node.start_job(request={"ncpus": 2}, failures={"read_quota": errno.ENOENT})
    assert (job.quota, node.errors.counts["enforcement"]) == (None, 1)
    job.failures.clear()
    node.run_until(lambda: job.quota == TWO, within=11)


@pytest.mark.parametrize(
    ("failures", "cause"),
    [
        ({"read_quota": errno.ENOENT}, "the cpu controller is not enabled"),
        ({"write_quota": errno.EACCES}, "Permission denied"),
    ],
)
def test_an_impossible_throttle_is_recorded_once_and_never_becomes_a_kill(node, failures, cause):
    job = throttled(node, THROTTLE | {"cpuaverage": True}, failures=dict(failures))
    node.run_for(3600)
    (violation,) = node.job(job).violations
    assert (violation.action, cause in violation.detail, job.signals) == ("impossible", True, [])
    job.failures.clear()
    node.run_until(lambda: job.quota == TWO)


def test_no_cap_is_written_until_its_intent_is_saved(node):
    node.intents.touch()
    job = throttled(node)
    assert (job.quota, node.verdicts(job)) == (None, [("cpuburst", "impossible")])


@pytest.mark.parametrize(
    ("config", "quota"),
    [
        ({"enforce": THROTTLE}, TWO),
        ({}, SIX),
        ({"enforce": THROTTLE, "discovery": {"schedulers": []}}, SIX),
    ],
    ids=["still enforced", "turned off", "no longer followed"],
)
def test_after_a_crash_a_cap_is_kept_only_if_it_is_still_due(node, config, quota):
    job = throttled(node, quota=SIX)
    node.crash()
    node.start_agent(**config).run_for(60)
    assert job.quota == quota
    node.enforcement.stop()
    assert job.quota == SIX


def test_a_caps_intent_goes_with_its_cgroup(node):
    node.remove(throttled(node))
    assert not list(node.intents.iterdir())


def test_a_cap_for_confine_goes_with_it_although_a_rule_could_throttle(node):
    job = node.start_agent(enforce=CONFINE | THROTTLE).start_job(request={"ncpus": 2}, load=2)
    node.reload(enforce=THROTTLE)
    assert job.quota is None


def test_a_job_that_is_over_a_raised_limit_too_is_capped_again(node):
    job = throttled(node)
    node.reload(enforce=THROTTLE | {"delta_cpufactor": 2})
    assert job.quota is None
    node.run_until(lambda: job.quota == TWO)
    node.reload(enforce=THROTTLE)
    assert job.quota == TWO


def test_a_removal_that_fails_is_tried_again(node):
    job = throttled(node)
    job.failures["write_quota"] = errno.EIO
    node.reload()
    node.run_for(60)
    job.failures.clear()
    assert node.run_until(lambda: job.quota is None) <= 1


@pytest.mark.parametrize(("factor", "quota"), [(1.05, TWO), (9, SIX)])
def test_a_cap_that_was_lifted_after_a_crash_returns_if_it_is_still_due(node, factor, quota):
    job = throttled(node, quota=SIX)
    node.crash()
    restore_quota(job, job.abandoned_cap())
    node.start_agent(enforce=THROTTLE | {"delta_cpufactor": factor})
    assert job.quota == quota
    node.enforcement.stop()
    assert (job.quota, job.marked_cap, list(node.intents.iterdir())) == (SIX, None, [])


def test_a_cap_is_found_on_its_cgroup_when_the_state_is_lost(node):
    job = throttled(node, quota=SIX)
    node.crash(checkpoint=False)
    shutil.rmtree(node.intents)
    assert (node.start_agent().job(job).ncpus, job.quota) == (6, SIX)
