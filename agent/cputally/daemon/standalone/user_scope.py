"""Gets a user who is not root a delegated cgroup, from their own systemd."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from cputally.config.schema import Config
from cputally.daemon.standalone.run_cgroup import NeedsScope, choose_parent

IN_OWN_SCOPE = "CPUTALLY_IN_OWN_SCOPE"
NEW_SCOPE = ("systemd-run", "--user", "--scope", "--quiet", "--collect", "-p", "Delegate=yes", "--")


def find_parent(config: Config) -> Path:
    """Where to make the cgroup. If that needs a scope, the process starts again inside one."""
    in_own_scope = os.environ.pop(IN_OWN_SCOPE, None) == str(os.getpid())
    try:
        return choose_parent(config, in_own_scope)
    except NeedsScope as need:
        if not _can_make_scope():
            if need.fallback:
                return need.fallback
            raise
        # systemd-run keeps the pid, so signals and the exit status still find their way.
        environment = os.environ | {IN_OWN_SCOPE: str(os.getpid())}
        again = [sys.executable, *sys.orig_argv[1:]]  # with the interpreter's flags, such as -I
        os.execvpe(NEW_SCOPE[0], [*NEW_SCOPE, *again], environment)


def _can_make_scope() -> bool:
    if not shutil.which(NEW_SCOPE[0]):
        return False
    trial = subprocess.run([*NEW_SCOPE, "true"], stdin=subprocess.DEVNULL, capture_output=True)
    return trial.returncode == 0
