"""Energy meters, AMD's GPUs and stacked disks, on made-up trees."""

import pytest

from cputally.daemon.devices.amd import AmdGpus
from cputally.daemon.devices.power import find_meter
from cputally.host.block_devices import devices_above
from cputally.host.devices import may_have_energy_meter
from cputally.model.energy import joules_between
from cputally.model.gpu_sample import GpuProcess, GpuSample, find_gpus
from cputally.util.errors import CputallyError
from tests.support.devices import rapl_zone, write

ZONES = {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "package-1", "2": "psys"}


def joules_of(sysfs, change, source="auto"):
    assert may_have_energy_meter(sysfs)
    meter = find_meter(sysfs, source)
    before = meter.read()
    change()
    return meter.source, sum(joules_between(before, meter.read(), 10).values())


def test_no_zone_is_counted_twice(tmp_path):
    def fill(joules):
        for number, name in ZONES.items():
            rapl_zone(tmp_path, number, name, joules)
        write(tmp_path / "class/powercap/intel-rapl-mmio:0/name", "package-0")
        write(tmp_path / "class/powercap/intel-rapl-mmio:0/energy_uj", joules * 10**6)

    fill(5)
    assert joules_of(tmp_path, lambda: fill(105)) == ("rapl", 300)


@pytest.mark.parametrize(("wraps_at", "joules"), [(65532.6, pytest.approx(2532.6)), (0, 0)])
@pytest.mark.parametrize("name", ["package-0", "psys"])
def test_a_counter_that_falls_has_wrapped_once(tmp_path, name, wraps_at, joules):
    rapl_zone(tmp_path, 0, name, 65000, wraps_at)
    assert joules_of(tmp_path, lambda: rapl_zone(tmp_path, 0, name, 2000, wraps_at))[1] == joules


def test_a_whole_nodes_meter_goes_first_unless_it_says_nothing(tmp_path):
    chip, cray = tmp_path / "class/hwmon/hwmon3/device", tmp_path / "cray/pm_counters/energy"
    rapl_zone(tmp_path, 0, "package-0")
    write(chip / "name", "power_meter")
    write(chip / "power1_average", 0)
    assert find_meter(tmp_path, "auto").source == "rapl"
    write(chip / "power1_average", 300_000_000)
    assert joules_of(tmp_path, lambda: write(chip / "power1_average", 5 * 10**8)) == ("hwmon", 4000)
    write(cray, "7000 J 1700000000000000 us")
    assert joules_of(tmp_path, lambda: write(cray, "9500 J 1700000010000000 us")) == ("cray", 2500)
    assert find_meter(tmp_path, "rapl").source == "rapl"
    assert find_meter(tmp_path, "off") is None


def test_a_zone_that_cannot_be_read_is_named(tmp_path):
    rapl_zone(tmp_path, 0, "package-0")
    write(tmp_path / "class/powercap/intel-rapl:0/energy_uj", "N/A")
    with pytest.raises(CputallyError, match="intel-rapl:0/energy_uj: it has no number"):
        find_meter(tmp_path, "auto").read()


def test_amds_gpus_are_in_pci_order_with_rocms_processes(tmp_path):
    for minor, address in (128, "0000:c1:00.0"), (129, "0000:43:00.0"), (130, "0000:03:00.0"):
        (tmp_path / "devices" / address).mkdir(parents=True)
        (node := tmp_path / f"class/drm/renderD{minor}").mkdir(parents=True)
        (node / "device").symlink_to(tmp_path / "devices" / address)
    for name, value in {
        "devices/0000:c1:00.0/mem_info_vram_used": 11,
        "devices/0000:c1:00.0/hwmon/hwmon2/power1_input": 90_000_000,
        "devices/0000:43:00.0/mem_info_vram_used": 4096,
        "devices/0000:43:00.0/unique_id": "5a0f3c",
        "devices/0000:43:00.0/gpu_busy_percent": 75,
        "devices/0000:43:00.0/hwmon/hwmon1/power1_average": 250_000_000,
        "class/kfd/kfd/topology/nodes/0/properties": "drm_render_minor 0",
        "class/kfd/kfd/topology/nodes/1/properties": "simd_count 4\ndrm_render_minor 129",
        "class/kfd/kfd/topology/nodes/1/gpu_id": 5151,
        "class/kfd/kfd/proc/70/vram_5151": 4000,
        "class/kfd/kfd/proc/71/vram_5151": 0,
    }.items():
        write(tmp_path / name, value)
    processes = (GpuProcess(70, 4000, None),)
    assert AmdGpus(tmp_path).read() == [
        GpuSample(
            "GPU-5a0f3c", 0, 129, utilization=0.75, memory=4096, watts=250, processes=processes
        ),
        GpuSample("GPU-0000:c1:00.0", 1, 128, memory=11, watts=90),
    ]
    write(tmp_path / "devices/0000:43:00.0/current_compute_partition", "SPX")
    assert find_gpus(["0"], AmdGpus(tmp_path).read(), "index") == ["GPU-5a0f3c"]
    # Divided, the scheduler's GPU 1 is a part of the first package, and not the idle second.
    write(tmp_path / "devices/0000:43:00.0/current_compute_partition", "CPX")
    divided = AmdGpus(tmp_path).read()
    assert (find_gpus(["1"], divided, "index"), divided[0].utilization) == ([], None)


def test_each_disk_knows_the_nearest_listed_devices_above_it(tmp_path):
    """dm-crypt on a mirror of two partitions. The mirror itself is not in io.stat."""
    numbers = {"sda": "8:0", "sda/sda2": "8:2", "sdb": "8:16", "md0": "9:0", "dm-0": "253:0"}
    (tmp_path / "dev/block").mkdir(parents=True)
    for name, number in numbers.items():
        write(tmp_path / name / "dev", number)
        (tmp_path / "dev/block" / number).symlink_to(tmp_path / name)
    write(tmp_path / "sda/sda2/partition", 2)
    for upper, lower in ("md0", "sda/sda2"), ("md0", "sdb"), ("dm-0", "md0"):
        (tmp_path / upper / "slaves").mkdir(exist_ok=True)
        (tmp_path / upper / "slaves" / lower[-3:]).symlink_to(tmp_path / lower)
    assert devices_above(["8:0", "253:0", "8:16", "7:7"], tmp_path) == [[1], [], [1], []]
    assert devices_above(["8:0", "253:0", "9:0"], tmp_path) == [[2], [], [1]]
