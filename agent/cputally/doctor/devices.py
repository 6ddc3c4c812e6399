"""Why a job's GPU, energy or disk figures are missing, and how to get them."""

import os
from collections.abc import Iterator
from contextlib import closing

from cputally.config.schema import Config
from cputally.daemon.devices.readers import GpuReader, MeterReader
from cputally.doctor.agent import LOG, AgentState
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import Survey, label
from cputally.host import cgroup_files, cgroupfs
from cputally.host.devices import gpu_makers
from cputally.model.gpu_sample import GpuSample, numbers_are_clear
from cputally.util.text import some_of
from cputally.util.units import count

GPUS, ENERGY, IO = Check("gpus"), Check("energy"), Check("io")
LONGEST_WAIT = 20.0
NVML_CURES = {
    "Library Not Found": "Install the driver's libnvidia-ml.so.1, and run ldconfig.",
    "mismatch": "The driver was upgraded: reboot, or reload its modules.",
    "no answer": "See whether nvidia-smi hangs too. Persistence mode avoids slow starts.",
    "": "See what nvidia-smi says, and look for Xid errors in dmesg.",
}


def check_gpus(config: Config, agent: AgentState) -> Iterator[CheckResult]:
    devices, has_rule = config.devices, config.enforce.mode != "off" and config.enforce.has_gpu_rule
    if not gpu_makers(devices.sysfs):
        yield GPUS.ok("no NVIDIA or AMD driver is loaded, so jobs have no GPU figures")
        return
    if not devices.gpus:
        message = "devices.gpus is off, so jobs have no GPU figures"
        yield GPUS.found("fault" if has_rule else "note", message, "Set it to true, and reload.")
        return
    impatient = devices.model_copy(update={"timeout": min(devices.timeout, LONGEST_WAIT)})
    with closing(GpuReader(impatient)) as reader:
        poll = reader.read()
    for maker, problem in poll.problems.items():
        if problem:
            cure = next(cure for words, cure in NVML_CURES.items() if words in problem)
            advice = cure if maker == "nvidia" else "Look for errors of amdgpu in dmesg."
            yield GPUS.found("warning", f"{maker}: {problem}", advice)
        elif _fails_in(agent, maker):
            yield GPUS.found(
                "warning",
                f"{maker}: the GPUs answer here, but not to the agent",
                f"Read {LOG}. If the driver was loaded after the agent started, its unit does "
                "not let it in: run `systemctl restart cputally`.",
            )
    if working := [gpu for gpu in poll.gpus if not gpu.problem]:
        yield from _check_figures(working)
        if not numbers_are_clear(poll.gpus, devices.numbering):
            yield _unclear_numbers(poll.gpus)


def _fails_in(agent: AgentState, source: str) -> bool:
    series = agent.series("cputally_device_source_up")
    return any(each.labels["source"] == source and not each.value for each in series)


def _check_figures(gpus: list[GpuSample]) -> Iterator[CheckResult]:
    whole = [gpu for gpu in gpus if gpu.position is not None]
    yield GPUS.ok(f"{count(len(whole), 'GPU')} can be read")
    if split := [gpu.uuid for gpu in whole if gpu.is_partitioned]:
        yield GPUS.found(
            "note",
            f"{some_of(split)}: divided, as by MIG, so jobs there lack utilisation and energy",
            "NVML does not give those for an instance. Only a whole GPU has them.",
        )
    if unmetered := [gpu.uuid for gpu in whole if gpu.joules is None and gpu.watts is None]:
        message = f"no energy or power is reported by {some_of(unmetered)}"
        yield GPUS.found("note", message, "The GPU or its driver lacks a meter.")


def _unclear_numbers(gpus: tuple[GpuSample, ...]) -> CheckResult:
    is_split = any(gpu.is_partitioned for gpu in gpus)
    uuids = ", ".join(f'"{gpu.uuid}"' for gpu in gpus if not gpu.is_partitioned)
    return GPUS.found(
        "warning",
        "a GPU's number can be read in more than one way here. A job that is registered by number "
        "gets its GPUs' figures only through its processes, and the idle rule skips it",
        "List the UUIDs in the order of Slurm's indexes (`slurmd -G`)."
        if is_split
        else 'If gres.conf has AutoDetect=nvml or rsmi, set "index". If it has only File=, set '
        '"minor". There is no need if `cputally jobs --format json` shows UUIDs under `gpus`.',
        f"[devices]\ngpu_order = [{uuids}]" if is_split else '[devices]\ngpu_numbering = "minor"',
    )


def check_energy(config: Config, agent: AgentState) -> Iterator[CheckResult]:
    if config.devices.energy == "off":
        yield ENERGY.ok("devices.energy is off, so a job's energy is only that of its GPUs")
    elif not (poll := MeterReader(config.devices).read()):
        yield ENERGY.found(
            "note" if config.devices.energy == "auto" else "fault",
            "there is no energy meter, so a job's energy is at most that of its GPUs",
            "Load intel_rapl_msr (for AMD too) or acpi_power_meter. A virtual machine has none, "
            "and nor has a CPU that is newer than the kernel.",
        )
    elif _fails_in(agent, poll.source):
        advice = f"Run the agent as root, with CAP_DAC_READ_SEARCH, and read {LOG}."
        yield ENERGY.found("warning", f"the agent cannot read {poll.source}", advice)
    elif poll.problem:
        is_root = os.geteuid() == 0
        advice = "Reload its driver." if is_root else "Only root can read it: run doctor as root."
        yield ENERGY.found("warning" if is_root else "note", poll.problem, advice)
    else:
        gpus = ", less what the GPUs report" * poll.includes_gpus
        yield ENERGY.ok(f"it is read from {poll.source}{gpus}")


def check_io(survey: Survey) -> Iterator[CheckResult]:
    lost = "so local disk I/O is left out"
    if "io" not in cgroupfs.controllers(survey.root):
        advice = "Boot with systemd.unified_cgroup_hierarchy=1, and no cgroup_disable=io."
        yield IO.found("note", f"{survey.root} lacks the io controller, {lost}", advice)
    elif lacking := survey.jobs_without(cgroup_files.IO_STAT):
        yield IO.found(
            "note",
            f"io is off for {some_of(list(map(label, lacking)))}, {lost}",
            "Under Slurm 25.05 or later, set EnableExtraControllers=io in cgroup.conf. Otherwise "
            "write +io to cgroup.subtree_control in each cgroup above the job.",
        )
    else:
        yield IO.ok("local disks are counted; NFS and Lustre never are")
