"""Real cgroups and processes, all inside a subtree that the test made and removes."""

import contextlib
import os
import subprocess
import uuid
from pathlib import Path

from cputally.host.cgroupfs import find_mount
from cputally.util.errors import CputallyError
from tests.support.wait import wait_for

SLURM_SCOPE = "system.slice/slurmstepd.scope"
PBS_JOBS = "pbs_jobs.service/jobid"
SPIN = "while :; do :; done"
NOBODY = 65534


def why_no_cgroups():
    try:
        mount = find_mount()
    except CputallyError:
        return "the kernel tests need a cgroup2 mount"
    if os.geteuid() != 0 or not os.access(mount, os.W_OK):
        return f"the kernel tests need root, and {mount} writable"
    return None


class Cgroup:
    def __init__(self, sandbox, path):
        self.sandbox = sandbox
        self.path = Path(path)

    def make(self, relative):
        """With every controller that there is, all the way down."""
        path = self.path
        for name in Path(relative).parts:
            available = (path / "cgroup.controllers").read_text().split()
            for controller in {"cpu", "cpuset", "io", "memory"}.intersection(available):
                with contextlib.suppress(OSError):  # it has processes of its own
                    (path / "cgroup.subtree_control").write_text(f"+{controller}")
            path /= name
            path.mkdir(exist_ok=True)
        return Cgroup(self.sandbox, path)

    def spawn(self, *command, env=None, uid=None, **options):
        """Returns once the process is in the cgroup, and runs its own program."""
        procs = os.open(self.path / "cgroup.procs", os.O_WRONLY)

        def join():
            os.write(procs, b"0")
            if uid is not None:
                os.setgid(uid)
                os.setuid(uid)

        try:
            environment = {"PATH": "/usr/bin:/bin", **(env or {})}
            process = subprocess.Popen(command, env=environment, preexec_fn=join, **options)
        finally:
            os.close(procs)
        self.sandbox.processes.append(process)
        return process

    def sleep(self, **options):
        return self.spawn("sleep", "100000", **options)

    def spin(self, count=1, **options):
        return [self.spawn("sh", "-c", SPIN, **options) for _ in range(count)]

    def burn(self, seconds):
        """Spins until the cgroup has used this much more CPU, and stops."""
        target = self.cput + seconds
        (process,) = self.spin()
        wait_for(lambda: self.cput >= target)
        process.kill()
        process.wait()

    def read(self, name):
        return (self.path / name).read_text().strip()

    def write(self, name, value):
        (self.path / name).write_text(value)

    @property
    def cput(self):
        return int(self.read("cpu.stat").split()[1]) / 1e6

    @property
    def populated(self):
        return "populated 1" in self.read("cgroup.events")

    def freeze(self, frozen=True):
        self.write("cgroup.freeze", str(int(frozen)))
        wait_for(lambda: f"frozen {int(frozen)}" in self.read("cgroup.events"))

    def empty(self):
        if self.populated:
            self.write("cgroup.kill", "1")
            wait_for(lambda: not self.populated)

    def remove(self):
        self.empty()
        for directory, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(directory)


class Sandbox:
    def __init__(self):
        self.processes = []
        path = find_mount() / f"cputally-test-{uuid.uuid4().hex[:12]}"
        path.mkdir()
        self.root = Cgroup(self, path)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.root.remove()
        for process in self.processes:
            with process:
                process.kill()

    def make(self, relative):
        return self.root.make(relative)

    def pbs_job(self, jobid):
        return self.make(f"{PBS_JOBS}/{jobid}")

    def slurm_job(self, jobid, scope=SLURM_SCOPE):
        """The job's cgroup, and its batch step's task."""
        job = self.make(f"{scope}/job_{jobid}")
        return job, job.make("step_batch/user/task_0")
