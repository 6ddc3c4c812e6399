"""What the kernel offers: cgroup version, controllers, pressure and the tick."""

import time
from collections.abc import Iterator
from pathlib import Path

from cputally.config.schema import Config
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import Survey, label, read
from cputally.host import cgroup_files, cgroupfs, facts
from cputally.host.mounts import Mount
from cputally.util.cpulist import format_cpu_list
from cputally.util.text import some_of
from cputally.util.units import count, format_duration

CGROUP, CONTROLLERS, PSI, TICK = map(Check, ("cgroup", "controllers", "psi", "tick"))
BOOT_UNIFIED = "Boot with systemd.unified_cgroup_hierarchy=1 on the kernel command line."
# Each controller's file in a job's cgroup, and what is lost without it.
USES = {
    "cpu": (cgroup_files.CPU_MAX, "throttling and throttled time"),
    "cpuset": (cgroup_files.CPUSET_CPUS, "ncpus from cpusets"),
    "memory": (cgroup_files.MEMORY_CURRENT, "memory figures and OOM kills"),
}


def check_version(root: Path, mounts: list[Mount]) -> Iterator[CheckResult]:
    if any(mount.kind == "cgroup" for mount in mounts):
        yield CGROUP.found(
            "note",
            f"cgroup v2 is at {root}, beside v1 (a hybrid host). Jobs kept only in v1 are not seen",
            f"{BOOT_UNIFIED} There is no need if your jobs are matched below.",
        )
    else:
        yield CGROUP.ok(f"cgroup v2 is at {root}")


def check_controllers(survey: Survey, mounts: list[Mount]) -> Iterator[CheckResult]:
    present = cgroupfs.controllers(survey.root)
    working = []
    if absent := [name for name in USES if name not in present]:
        in_v1 = any(m.kind == "cgroup" and m.options.intersection(absent) for m in mounts)
        yield CONTROLLERS.found(
            "warning",
            f"{survey.root} lacks {', '.join(absent)}. cput needs none, but these are lost: "
            + "; ".join(USES[name][1] for name in absent),
            f"cgroup v1 holds them. {BOOT_UNIFIED}"
            if in_v1
            else "Enable them in the parent's cgroup.subtree_control (Delegate=yes under systemd), "
            "and take any cgroup_disable= off the kernel command line.",
        )
    for name, (file, use) in USES.items():
        if name in absent:
            continue
        if not (lacking := survey.jobs_without(file)):
            working.append(name)
            continue
        yield CONTROLLERS.found(
            "warning",
            f"{name} is off for {count(len(lacking), 'job')} "
            f"({some_of(list(map(label, lacking)))}), so these are lost: {use}",
            f"Have the scheduler enable it, or write +{name} to cgroup.subtree_control in each "
            f"cgroup from {survey.root} down to {Path(lacking[0].path).parent}.",
        )
    if working:
        yield CONTROLLERS.ok(f"available: {', '.join(working)}")


def check_pressure(
    survey: Survey, system: Path = Path("/proc/pressure/cpu")
) -> Iterator[CheckResult]:
    lost = "so the time that jobs wait for a CPU is left out"
    if not read(system):
        advice = "Boot with psi=1 on the kernel command line. The kernel needs CONFIG_PSI."
        yield PSI.found("note", f"pressure accounting is off, {lost}", advice)
    elif lacking := survey.jobs_without(cgroup_files.CPU_PRESSURE):
        yield PSI.found(
            "note",
            f"there is no cpu.pressure for {some_of(list(map(label, lacking)))}, {lost}",
            "Write 1 to the job's cgroup.pressure, and take cgroup_disable=pressure off the "
            "kernel command line.",
        )
    else:
        yield PSI.ok("pressure accounting is on")


def check_tick(config: Config, cpu_directory: Path = facts.CPU_DIRECTORY) -> Iterator[CheckResult]:
    machine = facts.read_machine(cpu_directory)
    tick = format_duration(time.clock_getres(facts.CLOCK_MONOTONIC_COARSE))
    window = format_duration(machine.usage_window(config.sampling.interval))
    if tickless := facts.read_cpu_list(cpu_directory / "nohz_full"):
        yield TICK.found(
            "note",
            f"the tick is {tick}, but nohz_full CPUs ({format_cpu_list(tickless)}) are charged "
            f"only once a second, so usage and its peak are taken over {window}",
            "Totals are exact, and cpuburst allows for the lag. Sampling faster than "
            'sampling.interval = "1s" gains little here.',
        )
    else:
        yield TICK.ok(f"the tick is {tick}, with no nohz_full CPUs; usage is taken over {window}")
