import pytest

from cputally.config.schema import Discovery
from cputally.daemon.runtime.process_limits import ROOMY_LIMIT, share_descriptors


@pytest.mark.parametrize("limit", [1024, 65536, ROOMY_LIMIT - 1])
def test_under_a_low_limit_no_descriptor_goes_to_keeping_files_open(limit):
    assert share_descriptors(limit, 64, ["memory"]).jobs_kept_open == 0


@pytest.mark.parametrize("limit", [ROOMY_LIMIT, 524288])
def test_files_that_are_kept_open_leave_room_for_every_job(limit):
    share = share_descriptors(limit, 64, ["memory"])
    assert share.jobs_kept_open == 256
    assert Discovery().max_jobs < share.for_jobs <= (limit - 64 - 256 * 9) // 2
