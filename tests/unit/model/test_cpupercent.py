import itertools

import pytest

from cputally.model.cpupercent import MovingAverage, Smoothing

# ncpus, cpupercent, cput before and after, gap, walltime before, new cpupercent, PBS's integer
VECTORS = [
    (16, 0, 0, 160, 10, 0, 1600, 1600),
    (16, 0, 0, 320, 10, 0, 1653.333, 1653),
    (16, 0, 0, 40, 10, 0, 400, 400),
    (16, 1600, 1920, 4080, 120, 120, 1680, 1680),
    (16, 1600, 1920, 9600, 240, 120, 2240, 2240),
    (16, 2000, 9600, 9600, 120, 600, 1960, 1960),
    (16, 2000, 10800, 10800, 120, 600, 1980, 1980),
    (16, 800, 4800, 4800, 120, 600, 800, 800),
    (16, 1600, 1920, 1938, 1, 120, 1600.667, 1600),
    (0, 0, 0, 120, 120, 0, 40, 40),
    (16, 2000, 0, 0, 120, 0, 2000, 2000),
]


@pytest.mark.parametrize(
    ("ncpus", "old", "before", "after", "gap", "walltime", "new", "whole"), VECTORS
)
def test_pbs_vectors(ncpus, old, before, after, gap, walltime, new, whole):
    average = MovingAverage(cput=before, walltime=walltime, percent=old)
    percent = average.after_poll(Smoothing(), ncpus, after, walltime + gap).percent
    assert percent == pytest.approx(new, abs=5e-4)
    assert int(percent) == whole


def test_gaps_grow_by_six_seconds_up_to_two_minutes():
    gaps = [Smoothing().gap_before(poll) for poll in range(22)]
    assert gaps[:3] == [10, 16, 22]
    assert gaps[18:] == [118, 120, 120, 120]


def test_gaps_below_a_second_grow_unrounded():
    smoothing = Smoothing(min_check_poll=0.1, max_check_poll=1.1)
    assert [smoothing.gap_before(n) for n in (0, 1, 20, 21)] == pytest.approx([0.1, 0.15, 1.1, 1.1])


def test_ripple_does_not_ratchet_it_on_pbs_schedule():
    smoothing, average = Smoothing(), MovingAverage()
    for moment in itertools.accumulate(map(smoothing.gap_before, range(100))):
        cput = 2 * int(moment) + 4 * min(moment % 1, 0.5)
        average = average.after_poll(smoothing, 2, cput, moment)
        assert average.percent == pytest.approx(200)


def test_it_is_unknown_until_time_has_passed():
    assert MovingAverage().after_poll(Smoothing(), 2, cput=0, walltime=0).percent is None
