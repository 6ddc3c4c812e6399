import pytest
from hypothesis import given
from hypothesis import strategies as st

from cputally.model.reading import Reading
from cputally.model.tracked_run import TrackedRun
from cputally.model.wallclock import WallClock


def test_it_holds_while_empty_and_counts_the_gap_on_return():
    clock = WallClock(100).observe(110, populated=False, frozen=False)
    assert clock.walltime(150) == 10
    assert clock.observe(160, populated=True, frozen=False).walltime(170) == 70


def test_suspension_is_left_out():
    clock = WallClock(0).observe(10, True, frozen=True)
    assert (clock.walltime(25), clock.suspended(25)) == (10, 15)
    clock = clock.observe(30, True, frozen=False)
    assert (clock.walltime(35), clock.suspended(35)) == (15, 20)


def test_a_job_killed_while_frozen_ends_its_suspension_there():
    clock = WallClock(0).observe(10, True, True).observe(30, False, True)
    assert (clock.walltime(99), clock.suspended(99)) == (10, 20)


@given(st.lists(st.tuples(st.floats(0, 1000), st.booleans(), st.booleans()), max_size=30))
def test_walltime_never_goes_back_nor_outruns_time(changes):
    clock, now, highest = WallClock(0), 0, 0
    for wait, populated, frozen in changes:
        now += wait
        assert clock.walltime(now) >= highest - 1e-6
        clock = clock.observe(now, populated, frozen)
        assert clock.walltime(now) >= highest - 1e-6
        highest = clock.walltime(now)
        assert highest + clock.suspended(now) == pytest.approx(clock.until(now), abs=1e-6)


def test_a_run_that_was_never_read_closes_with_a_lower_bound_of_zero():
    run = TrackedRun("key", "node", "boot", 1, "/job", "slurm", "7", WallClock(0), 0, has_run=True)
    record = run.job(Reading(read_while_empty=True), 1, 0, "removal")
    assert (record.cput, record.exact) == (0, False)
