"""What is judged, and when, in simulated time."""

from dataclasses import replace

import pytest

from cputally.config.enforce import Enforce
from cputally.daemon.enforce.decisions import Actions, ApplyVerdict, RefreshFacts
from cputally.daemon.enforce.enforcer import Enforcer
from cputally.host.user_names import Names
from cputally.policy.job_policy import TrustedFacts, choose_policy

BURST = {"mode": "on", "action": "kill", "cpuburst": True}
AVERAGE = {"mode": "on", "action": "kill", "cpuaverage": True}
HARD = {"mode": "on", "mem": True, "cput": True, "walltime": True}


def test_the_enforcer_only_returns_decisions(node):
    job = node.start_agent().start_job(request={"ncpus": 2}, load=16)
    enforcer, live, actions = Enforcer(lambda: node.machine), node.live(job), Actions()
    policy = choose_policy(Enforce(**BURST), TrustedFacts.of_run(live.run, enforceable=True))
    assert enforcer.review(live, policy, actions) == []
    node.run_for(120)
    before = live.run
    assert enforcer.judge_poll(live, live.probe.read(), actions)
    assert enforcer.review(live, policy, actions) == [RefreshFacts()]
    (decision,) = enforcer.review(live, policy, actions, fresh=True)
    assert (type(decision), decision.verdict.rule, decision.action) == (
        ApplyVerdict,
        "cpuburst",
        "kill",
    )
    assert (live.run is before, job.signals) == (True, [])


def test_a_steady_overuse_trips_when_pbs_would(node):
    job = node.start_agent(enforce=BURST).start_job(request={"ncpus": 16}, load=18)
    assert node.run_until(lambda: job.signals) == 306


def test_only_what_was_seen_is_judged(node):
    job = node.start_job(load=16)
    node.run_for(3600)
    job.change(load=1)
    node.start_agent(enforce=AVERAGE | BURST).register(job, ncpus=2)
    node.run_for(3600)
    assert node.job(job).average_cpus > 8
    assert node.verdicts(job) == []


@pytest.mark.parametrize(
    "interruption", ["suspension", "brief suspension", "ncpus", "restart", "stall", "hotplug"]
)
def test_the_trial_period_starts_again(node, interruption):
    job = node.start_agent(enforce=AVERAGE).start_job(request={"ncpus": 2}, load=8)
    node.run_for(115)
    if interruption == "ncpus":
        node.register(job, ncpus=3)
    elif interruption == "stall":
        node.loop.time += 60
    elif interruption == "hotplug":
        node.machine = replace(node.machine, core_of=dict.fromkeys(range(15), 0))
    elif interruption == "restart":
        node.crash()
        node.start_agent(enforce=AVERAGE)
    else:
        job.change(frozen=True)
        if interruption == "suspension":
            node.run_for(600)
        node.loop.time += 0.1  # too brief for a review to see it suspended
        job.change(frozen=False)
    assert node.run_until(lambda: job.signals) > 120


def test_a_cpuset_that_has_just_grown_is_read_before_a_verdict(node):
    node.start_agent(enforce=BURST, sampling={"slow_interval": 300})
    job = node.start_job(request={"ncpus": 2}, load=2)
    node.run_for(30)
    job.change(cpuset=frozenset(range(16)), load=16)
    node.run_for(200)
    assert (node.verdicts(job), node.job(job).threads) == ([], 16)


def test_a_job_with_no_trusted_ncpus_or_no_payload_is_not_judged(node):
    node.start_agent(
        enforce=BURST,
        discovery={"presets": ["services"], "patterns": [{"name": "x", "path": "x/{jobid}"}]},
    )
    claims = node.start_job("1", load=16)
    node.tracker.set_variables(node.live(claims), {"ncpus": "1"})
    layouts = {layout.scheduler: layout for layout in node.tracker.layouts}
    service = node.start_job("2", layouts["services"], request={"ncpus": 1}, load=16)
    sites = node.start_job("3", layouts["x"], request={"ncpus": 1}, load=16)
    node.run_for(3600)
    assert node.verdicts(claims) == node.verdicts(service) == node.verdicts(sites) == []


def test_a_job_is_not_judged_until_its_owner_is_known_not_to_be_exempt(node):
    node.start_agent(enforce=BURST | {"exempt": {"users": ["bob"]}})
    job = node.start_job(request={"ncpus": 1}, load=16)
    node.run_for(3600)
    assert (job.signals, node.errors.counts["enforcement"] > 0) == ([], True)
    node.tracker.set_owner(node.live(job), 1000, Names("alice", None))
    node.run_until(lambda: job.signals)


@pytest.mark.parametrize(("rule", "after"), [("cput", 25), ("walltime", 100)])
def test_time_limits_kill_on_time_and_only_when_registered_to(node, rule, after):
    node.start_agent(enforce=HARD)
    extendable = node.start_job("1", request={rule: 100}, load=4)
    job = node.start_job("2", request={rule: 100, "enforce_time": True}, load=4)
    assert node.run_until(lambda: job.signals) == after + 0.25
    assert (node.verdicts(job), node.run_for(3600).verdicts(extendable)) == ([(rule, "kill")], [])


@pytest.mark.parametrize("gap", ["suspended", "stalled", "down"])
def test_walltime_that_was_suspended_or_unwatched_is_not_held_against_a_job(node, gap):
    job = node.start_agent(enforce=HARD).start_job(request={"walltime": 100, "enforce_time": True})
    node.run_for(60)
    if gap == "suspended":
        job.change(frozen=True)
        node.run_for(600)
        job.change(frozen=False)
    elif gap == "stalled":
        node.loop.time += 600
    else:
        node.crash()
        node.run_for(600).start_agent(enforce=HARD)
    assert node.run_until(lambda: job.signals) == 40.25


def test_memory_is_checked_every_slow_interval(node):
    job = node.start_agent(enforce=HARD).start_job(request={"mem": 100}, resident=100)
    node.run_for(3601)
    job.change(resident=101)
    assert 0 < node.run_until(lambda: job.signals) <= 10
    assert node.verdicts(job) == [("mem", "kill")]


def test_without_the_memory_controller_the_mem_limit_is_reported_and_harmless(node):
    job = node.start_agent(enforce=HARD).start_job(request={"mem": 100})
    assert (node.errors.counts["enforcement"], node.run_for(60).verdicts(job)) == (1, [])
