"""`make soak` runs the same on 1,000,000 innocent jobs."""

import pytest

from tests.simulation.seeded.scenario import Scenario, run_seeds

FAULTS = ("stalls", "crashes", "stops", "losses of state", "reloads", "requeues", "suspensions")
FAULTS += ("registrations", "hotplugs", "SMT changes", "cpuset changes", "date steps")
FAULTS += ("registrations during a poll", "interrupted kills")
FAULTS += ("exempt jobs", "admins' own quotas", "suspensions during a kill")


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [0, 20])
def test_no_innocent_job_is_harmed_no_cap_is_left_and_no_time_is_lost(first_seed):
    counts = run_seeds(range(first_seed, first_seed + 20))
    assert counts["innocent jobs"] > 1400
    assert all(counts[what] for what in (*FAULTS, "verdicts", "caps", "SIGTERMs"))


def test_a_seed_replays_exactly():
    first, second = [], []
    Scenario(3, first.append).run()
    Scenario(3, second.append).run()
    assert first == second
