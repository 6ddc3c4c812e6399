"""Owns the child process that reads NVIDIA's GPUs. One worker thread at a time calls `read`."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from cputally.model.gpu_sample import GpuProcess, GpuSample
from cputally.util.errors import CputallyError

PROGRAM = Path(__file__).with_name("nvml_child.py")
# In polls. Starting NVML can take seconds of a driver's time, so a failure is not retried at once.
LONGEST_PAUSE = 64
# A GPU that was reset answers again only to a new process.
POLLS_WITH_A_LOST_GPU = 60


class NvidiaGpus:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._child: subprocess.Popen[bytes] | None = None
        self._killed: subprocess.Popen[bytes] | None = None
        self._problem = ""
        self._pause = self._polls_to_skip = self._faulty_polls = 0

    def read(self) -> list[GpuSample]:
        """Raises CputallyError."""
        if self._killed and self._killed.poll() is None:  # it is stuck in the kernel
            raise CputallyError(self._problem)
        if self._polls_to_skip:
            self._polls_to_skip -= 1
            raise CputallyError(self._problem)
        try:
            gpus = self._ask()
        except (OSError, ValueError, CputallyError) as error:
            self.close()
            self._problem = f"NVML: {error}"
            self._pause = self._polls_to_skip = min(2 * self._pause + 1, LONGEST_PAUSE)
            raise CputallyError(self._problem) from error
        self._pause = 0
        self._faulty_polls = self._faulty_polls + 1 if any(gpu.problem for gpu in gpus) else 0
        if self._faulty_polls >= POLLS_WITH_A_LOST_GPU:
            self.close()
        return gpus

    def close(self) -> None:
        """It does not wait long, since a process that is stuck in a driver outlasts SIGKILL."""
        child, self._child, self._faulty_polls = self._child, None, 0
        if child and child.stdin and child.stdout:
            self._killed = child
            child.kill()
            child.stdin.close()
            child.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)

    def _ask(self) -> list[GpuSample]:
        if not self._child:
            isolation = "-I" if sys.flags.isolated else "-P"
            self._child = subprocess.Popen(
                [sys.executable, isolation, PROGRAM, str(self._timeout)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,  # out of reach of a terminal's Ctrl-C
            )
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(b"\n")
        answer = json.loads(self._read_line(self._child.stdout.fileno()))
        if isinstance(answer, str):
            raise CputallyError(answer)
        for gpu in answer:
            if gpu.get("processes") is not None:
                gpu["processes"] = tuple(map(GpuProcess._make, gpu["processes"]))
        return [GpuSample(**gpu) for gpu in answer]

    def _read_line(self, descriptor: int) -> bytes:
        line, deadline, waiter = b"", time.monotonic() + self._timeout, select.poll()
        waiter.register(descriptor, select.POLLIN)
        while not line.endswith(b"\n"):
            if not waiter.poll(max(deadline - time.monotonic(), 0) * 1000):
                raise CputallyError(f"no answer within {self._timeout:g} s")
            if not (more := os.read(descriptor, 1 << 16)):
                raise CputallyError("the process that reads it has ended")
            line += more
        return line
