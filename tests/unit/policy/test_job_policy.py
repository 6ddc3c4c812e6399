from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cputally.config.enforce import Enforce
from cputally.model.cpu_allocation import CpuAllocation
from cputally.model.registration import Registration
from cputally.model.run import Run
from cputally.model.wallclock import WallClock
from cputally.policy.job_policy import cpu_terms, hard_terms

EVERY_RULE = dict.fromkeys(("cpuburst", "cpuaverage", "mem", "cput", "walltime"), True)


def run_of(user="alice", variables=None, **registered):
    run = Run("key", "node", "boot", 1, "/job", "slurm", "7", WallClock(0), 0, user=user, uid=1000)
    run.registration = Registration("7", ncpus=4, mem=1024, cput=60, walltime=60, **registered)
    run.share, run.variables = CpuAllocation(4, "registered", 4), variables or {}
    return run


def policy(mode="on", **keys):
    return Enforce(mode=mode, **EVERY_RULE | keys)


def test_it_is_off_by_default():
    assert cpu_terms(Enforce(**EVERY_RULE), run_of()) is None
    assert hard_terms(Enforce(**EVERY_RULE), run_of(), own_limits=False) is None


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
    assert cpu_terms(policy(exempt=exempt), run) is None
    assert hard_terms(policy(exempt=exempt), run, own_limits=False) is None
    assert cpu_terms(policy(exempt={kind: ["other"] for kind in exempt}), run)


def test_a_job_whose_owner_has_no_name_yet_might_be_exempt():
    assert cpu_terms(policy(exempt={"users": ["bob"]}), run_of(user=None)) is None
    assert cpu_terms(policy(), run_of(user=None))


def test_the_environment_decides_nothing():
    run = run_of(variables={"account": "physics", "queue": "debug"})
    lenient = policy(
        exempt={"accounts": ["physics"], "queues": ["debug"]}, queues={"debug": {"cpuburst": False}}
    )
    assert cpu_terms(lenient, run).thresholds.cpuburst
    run.share = CpuAllocation(4, "environment")
    assert cpu_terms(policy(), run) is None


def test_a_queue_overrides_only_what_it_names():
    queued = policy(delta_percent_over=10, queues={"long": {"delta_cpufactor": 1.5}})
    thresholds = cpu_terms(queued, run_of(queue="long")).thresholds
    assert (thresholds.delta_cpufactor, thresholds.delta_percent_over, thresholds.cpuburst) == (
        1.5,
        10,
        True,
    )
    assert cpu_terms(queued, run_of(queue="other")).thresholds.delta_cpufactor == 1.05


def test_time_limits_hold_only_when_registered_to():
    terms = hard_terms(policy(), run_of(), own_limits=False)
    assert (terms.mem, terms.cput, terms.walltime) == (1024, None, None)
    assert hard_terms(policy(), run_of(enforce_time=True), own_limits=False).walltime == 60
    assert hard_terms(Enforce(), run_of(), own_limits=True).acting


@given(st.fixed_dictionaries(dict.fromkeys(EVERY_RULE, st.booleans())), st.booleans())
def test_warn_judges_by_the_same_terms_as_on(switches, enforce_time):
    run, on, warn = (
        run_of(enforce_time=enforce_time),
        policy(**switches),
        policy("warn", **switches),
    )
    assert replace(cpu_terms(on, run), acting=False) == cpu_terms(warn, run)
    hard = hard_terms(on, run, own_limits=False)
    assert (hard and replace(hard, acting=False)) == hard_terms(warn, run, own_limits=False)
