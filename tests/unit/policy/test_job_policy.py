from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cputally.config.enforce import Enforce
from cputally.config.schema import Config
from cputally.model.cpu_allocation import CpuAllocation
from cputally.model.reading import Reading
from cputally.model.registration import Registration
from cputally.model.tracked_run import TrackedRun
from cputally.model.wallclock import WallClock
from cputally.policy.job_policy import (
    NO_POLICY,
    TrustedFacts,
    choose_policy,
    cpu_limits_of_record,
)
from cputally.policy.replay import trial_config

EVERY_RULE = dict.fromkeys(("cpuburst", "cpuaverage", "mem", "cput", "walltime"), True)


def run_of(user="alice", variables=None, scheduler="slurm", **registered):
    return TrackedRun(
        *("key", "node", "boot", 1, "/job", scheduler, "7", WallClock(0), 0),
        user=user,
        uid=1000,
        registration=Registration("7", ncpus=4, mem=1024, cput=60, walltime=60, **registered),
        allocation=CpuAllocation(4, "registered", 4),
        variables=variables or {},
    )


def config(mode="on", **keys):
    return Enforce(mode=mode, **EVERY_RULE | keys)


def policy_of(enforce, run, **options):
    return choose_policy(enforce, TrustedFacts.of_run(run, enforceable=True), **options)


def record_of(run):
    return run.job(Reading(), 10, 0, "removal")


def test_it_is_off_by_default():
    assert policy_of(Enforce(**EVERY_RULE), run_of()) == NO_POLICY


@pytest.mark.parametrize(
    "exempt",
    [
        {"users": ["alice"]},
        {"users": ["1000"]},
        {"accounts": ["physics"]},
        {"queues": ["debug"]},
        {"schedulers": ["slurm"]},
    ],
)
def test_exemptions(exempt):
    run = run_of(account="physics", queue="debug")
    assert policy_of(config(exempt=exempt), run) == NO_POLICY
    assert policy_of(config(exempt={kind: ["other"] for kind in exempt}), run).cpu


def test_a_job_whose_owner_has_no_name_yet_might_be_exempt():
    assert policy_of(config(exempt={"users": ["bob"]}), run_of(user=None)) == NO_POLICY
    assert policy_of(config(), run_of(user=None)).cpu


def test_the_environment_decides_nothing():
    run = run_of(variables={"account": "physics", "queue": "debug"})
    lenient = config(
        exempt={"accounts": ["physics"], "queues": ["debug"]}, queues={"debug": {"cpuburst": False}}
    )
    assert policy_of(lenient, run).cpu.thresholds.cpuburst
    assert not policy_of(config(), replace(run, allocation=CpuAllocation(4, "environment"))).cpu


def test_a_queue_overrides_only_what_it_names():
    queued = config(delta_percent_over=10, queues={"long": {"delta_cpufactor": 1.5}})
    assert policy_of(queued, run_of(queue="long")).cpu.limits["cpuburst"] == 4 * 1.5 + 0.1
    assert policy_of(queued, run_of(queue="other")).cpu.limits["cpuburst"] == 4 * 1.05 + 0.1


def test_time_limits_hold_only_when_registered_to():
    hard = policy_of(config(), run_of()).hard
    assert (hard.mem, hard.cput, hard.walltime) == (1024, None, None)
    assert policy_of(config(), run_of(enforce_time=True)).hard.walltime == 60
    assert policy_of(Enforce(), run_of(), own_limits=True).hard.acting


@given(st.fixed_dictionaries(dict.fromkeys(EVERY_RULE, st.booleans())), st.booleans())
def test_warn_judges_by_the_same_limits_as_on(switches, enforce_time):
    run = run_of(enforce_time=enforce_time)
    on, warn = policy_of(config(**switches), run), policy_of(config("warn", **switches), run)
    assert replace(on.cpu, acting=False) == warn.cpu
    assert (on.hard and replace(on.hard, acting=False)) == warn.hard


LABELS = st.fixed_dictionaries(
    {}, optional={"account": st.sampled_from(["vip", "bio"]), "queue": st.sampled_from(["a", "b"])}
)


@given(registered=LABELS, claimed=LABELS, user=st.sampled_from(["alice", "bob", None]))
def test_a_record_gets_the_policy_that_its_run_had(registered, claimed, user):
    exempt = {"accounts": ["vip"], "queues": ["b"], "users": ["bob"]}
    enforce = config(exempt=exempt, queues={"a": {"delta_cpufactor": 3}})
    run = run_of(user, claimed, **registered)
    facts = TrustedFacts.of_record(record_of(run), site_layouts=())
    assert choose_policy(enforce, facts) == policy_of(enforce, run)


def test_the_plots_limit_ignores_the_queue_that_a_job_claims():
    site = Config(enforce={"cpuburst": True, "queues": {"lenient": {"delta_cpufactor": 3}}})
    claims, has = run_of(variables={"queue": "lenient"}), run_of(queue="lenient")
    assert cpu_limits_of_record(record_of(claims), site) == {"cpuburst": 4.7}
    assert cpu_limits_of_record(record_of(has), site) == {"cpuburst": 12.5}
    assert cpu_limits_of_record(record_of(run_of(scheduler="services")), site) == {}


def test_replay_can_try_one_queues_thresholds_on_every_job_that_is_not_exempt():
    queues = {"a": {"delta_cpufactor": 3}, "b": {"delta_cpufactor": 2}}
    trial = trial_config(Enforce(cpuburst=True, queues=queues, exempt={"queues": ["c"]}), "a")
    assert policy_of(trial, run_of(queue="b")).cpu.limits == {"cpuburst": 12.5}
    assert policy_of(trial, run_of(queue="c")) == NO_POLICY
