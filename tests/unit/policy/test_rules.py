import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cputally.config.enforce import Thresholds
from cputally.model.cpupercent import Smoothing
from cputally.policy import rules
from cputally.policy.explain import trips_after

PBS = Thresholds(cpuburst=True, cpuaverage=True)


@pytest.mark.parametrize(("factor", "lives"), [(1.05, 1730), (1.5, 2450)])
def test_burst_is_strict(factor, lives):
    thresholds = Thresholds(delta_cpufactor=factor)
    assert rules.judge_burst(thresholds, 16, lives) is None
    assert rules.judge_burst(thresholds, 16, lives + 1).limit == lives / 100


@pytest.mark.parametrize(
    ("cput", "walltime", "dies"),
    [(16900, 1000, False), (16901, 1000, True), (3840, 120, False), (3872, 121, True)],
)
def test_average_is_strict_and_has_a_trial_period(cput, walltime, dies):
    assert bool(rules.judge_average(PBS, 16, cput, walltime)) == dies


def test_messages_are_pbs_own():
    assert rules.judge_burst(PBS, 16, 1740).message == "ncpus 17.4 exceeded limit 16 (burst)"
    assert (
        rules.judge_average(PBS, 16, 16901, 1000).message == "ncpus 16.90 exceeded limit 16 (sum)"
    )
    assert rules.judge_memory(2 << 20, 1 << 20).message == "mem 2048kb exceeded limit 1024kb"
    assert rules.judge_time("cput", 61, 60).message == "cput 61 exceeded limit 60"
    assert rules.judge_time("walltime", 60.2, 60).message == "walltime 61 exceeded limit 60"
    assert rules.judge_memory(1024, 1024) is rules.judge_time("cput", 60, 60) is None


@pytest.mark.parametrize(("load", "seconds"), [(17.2, None), (17.3, None), (18, 306), (32, 26)])
def test_when_a_steady_load_breaks_burst(load, seconds):
    assert trips_after("cpuburst", PBS, Smoothing(), 16, load) == seconds


def first_verdict(thresholds, load, polls=2000):
    judge = rules.CpuJudge(thresholds, Smoothing(), 16, lag=0, at=0, cput=0)
    moments = itertools.accumulate(map(Smoothing().gap_before, range(polls)))
    return next(filter(None, (judge.poll(at, at, load * at) for at in moments)), None)


@pytest.mark.parametrize("load", [17.4, 17.6, 17.7, 17.8])
def test_small_overuses_break_burst_unless_the_factor_allows_them(load):
    assert first_verdict(Thresholds(cpuburst=True), load).rule == "cpuburst"
    assert first_verdict(Thresholds(cpuburst=True, delta_cpufactor=1.50), load) is None


def test_burst_is_checked_first():
    assert first_verdict(Thresholds(cpuburst=True), 18).measured == pytest.approx(17.3328, abs=5e-5)
    both = PBS.model_copy(update={"average_trialperiod": 11})
    assert first_verdict(both, 32).rule == "cpuburst"


@st.composite
def stretches(draw):
    """Between two polls: its length, the share of the request used, and how the read went."""
    return (
        draw(st.sampled_from([0.001, 0.1, 10, 120, 3600]) | st.floats(0.001, 200)),
        draw(st.sampled_from([0, 1, 1, 1]) | st.floats(0, 1)),
        draw(st.sampled_from([0, 1]) | st.floats(0, 1)),  # of the greatest lag
        draw(st.sampled_from([0, 0, 0.5])),  # seconds lost before the read
        draw(st.sampled_from([0, 0, 60])),  # and after it, as by a stalled agent
        draw(st.integers(0, 19)) == 0,  # the agent restarts
    )


@settings(max_examples=300)
@example(
    ncpus=16,
    node_cpus=2,
    tick=0.001,
    shortest=0.1,
    longest=10,
    weight=0.4,
    life=[(0.001, 0, 1, 0, 0, True), (0.1, 1, 0, 0, 0, False)],
)
@given(
    ncpus=st.sampled_from([0.5, 1, 2, 16, 128]),
    node_cpus=st.sampled_from([2, 128, 512]),
    tick=st.sampled_from([0.001, 0.004, 0.01, 1.0]),
    shortest=st.sampled_from([0.1, 1, 10]),
    longest=st.sampled_from([10, 120]),
    weight=st.sampled_from([0.4, 1]),
    life=st.lists(stretches(), min_size=2, max_size=40),
)
def test_a_job_within_its_ncpus_is_never_flagged_even_with_no_margin(
    ncpus, node_cpus, tick, shortest, longest, weight, life
):
    strictest = Thresholds(
        cpuburst=True,
        cpuaverage=True,
        delta_cpufactor=1,
        delta_percent_over=0,
        average_cpufactor=1,
        average_percent_over=0,
        average_trialperiod=0,
    )
    smoothing, lag = Smoothing(shortest, longest, weight), tick * node_cpus
    now, used, counter, judge = 1e6, 1e4, 0.0, None
    for length, share, lagging, early, late, restart in life:
        now += length
        used += ncpus * share * length
        counter = max(counter, used - lag * lagging)
        if judge and not restart:
            assert judge.poll(now - early, now + late, counter) is None
        else:
            judge = rules.CpuJudge(strictest, smoothing, ncpus, lag, now - early, counter)


def test_the_allowance_for_lag_does_not_hide_an_offender():
    judge = rules.CpuJudge(PBS, Smoothing(), 16, lag=1.0 * 128, at=0, cput=0)
    moments = itertools.accumulate(map(Smoothing().gap_before, range(10)))
    assert any(judge.poll(at, at, 32 * at) for at in moments)
