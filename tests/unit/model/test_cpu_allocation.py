import pytest

from cputally.host.facts import read_machine
from cputally.model.cpu_allocation import CpuAllocation, find_allocation
from cputally.model.machine import Machine
from cputally.model.reading import Limits
from cputally.model.registration import Registration

SMT = Machine("node", "boot", 0.004, {cpu: cpu % 4 for cpu in range(8)}, threads_per_core=2)
TWO_CORES = frozenset({0, 1, 4, 5})


@pytest.mark.parametrize(
    ("registered", "limits", "claimed", "cores", "share"),
    [
        (8, Limits(TWO_CORES, quota_cpus=1), "99", False, CpuAllocation(8, "registered", 8)),
        (2, Limits(TWO_CORES), None, False, CpuAllocation(2, "registered", 4)),
        (2, Limits(), None, True, CpuAllocation(2, "registered", 4)),
        (None, Limits(TWO_CORES, quota_cpus=1), "99", False, CpuAllocation(4, "cpuset", 4)),
        (None, Limits(TWO_CORES), None, True, CpuAllocation(2, "cpuset", 4)),
        (None, Limits(effective_cpuset=TWO_CORES), None, False, CpuAllocation()),
        (None, Limits(quota_cpus=1.5), "99", False, CpuAllocation(1.5, "quota", 1.5)),
        (None, Limits(), "99", False, CpuAllocation(99, "environment", None)),
        (None, Limits(), "nan", False, CpuAllocation()),
        (None, Limits(), "9" * 200, False, CpuAllocation()),
    ],
)
def test_sources_in_order_of_trust(registered, limits, claimed, cores, share):
    assert (
        find_allocation(Registration("1", ncpus=registered), limits, claimed, SMT, cores) == share
    )


def test_a_nohz_full_host_has_a_tick_of_a_second_and_a_window_to_match(tmp_path):
    (tmp_path / "online").write_text("0-1\n")
    (tmp_path / "nohz_full").write_text("(null)\n")
    assert read_machine(tmp_path).usage_window(0.1) == 1
    (tmp_path / "nohz_full").write_text("1\n")
    assert read_machine(tmp_path).usage_window(0.1) == 20
