"""A real munged of one's own, and a way to make it the only proof between two programs."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

from tests.support.wait import wait_for

MUNGED = shutil.which("munged", path="/usr/sbin")
_WITHOUT_THE_KERNELS_WORD = """
import sys, cputally.host.socket_owner as kernel
kernel._find = lambda *ends: None
from cputally.cli.main import main
sys.exit(main())
"""
# cputally, to which every other program seems to be on another host.
CPUTALLY_ELSEWHERE = [sys.executable, "-c", _WITHOUT_THE_KERNELS_WORD]


@contextmanager
def own_munged(directory):
    """Meanwhile, `munge` and `unmunge` on the PATH use it."""
    (key := directory / "key").write_bytes(os.urandom(128))
    key.chmod(0o600)
    place = f"--socket={directory}/socket"
    for name in "munge", "unmunge":
        (directory / name).write_text(f'#!/bin/sh\nexec {shutil.which(name)} {place} "$@"\n')
        (directory / name).chmod(0o755)
    files = [f"--{name}-file={directory}/{name}" for name in ("key", "pid", "seed")]
    command = MUNGED, "--foreground", "--force", place, *files
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon,
        mock.patch.dict(os.environ, PATH=f"{directory}:{os.environ['PATH']}"),
    ):
        try:
            wait_for((directory / "socket").exists)
            yield
        finally:
            daemon.terminate()
