"""The README's commands, as written, on a fresh copy."""

import os
import re
import subprocess

from tests.install.checkout import CHECKOUT, copy_checkout
from tests.support.cgroups import NOBODY
from tests.support.wait import wait_for

README = (CHECKOUT / "README.md").read_text()
# The two that need a scheduler are run in the guest, by tests/vm/billing.
INSTALL, _, _, START, TRY = re.findall(r"```sh\n(.*?)```", README, re.S)
# Root's agent has no config, so its default directories are hidden from the rest of the machine.
PRIVATE = "mount -t tmpfs state /var/lib && mount -t tmpfs run /run && "


def follow_the_readme(cgroup, clone, environment, uid):
    log = clone.parent / f"log-{uid}"
    options = {"cwd": clone, "env": environment, "uid": uid, "stderr": subprocess.STDOUT}
    with log.open("w") as file:
        start = ["sh", "-c", START] if uid else ["unshare", "--mount", "sh", "-c", PRIVATE + START]
        make = cgroup.spawn(*start, stdout=file, **options)
    wait_for(lambda: "listening on" in log.read_text() or make.poll() is not None, timeout=600)
    assert "listening on http://127.0.0.1:19306/metrics" in log.read_text()
    beside = [] if uid else ["nsenter", "--mount", f"--target={make.pid}", f"--wd={clone}"]
    second = cgroup.spawn(*beside, "bash", "-ec", TRY, stdout=subprocess.PIPE, text=True, **options)
    shown = second.communicate()[0]
    cgroup.empty()
    assert second.returncode == 0, shown
    assert all(part in shown for part in ("resources_used.cput", "cputally_samples_total", "17.3"))
    return shown


def test_as_an_ordinary_user_and_as_root(sandbox, public_dir):
    clone = copy_checkout(public_dir / "home/cputally")
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", clone.parent], check=True)
    kept = ("PIP_", "SSL_", "http_", "https_", "no_proxy")
    environment = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    environment["HOME"] = str(clone.parent)
    own = sandbox.make("delegated")
    for name in (".", "cgroup.procs"):
        os.chown(own.path / name, NOBODY, NOBODY)
    options = {"cwd": clone, "env": environment, "uid": NOBODY}
    assert own.spawn("sh", "-ec", f"{INSTALL}cputally advise --help", **options).wait() == 0
    follow_the_readme(own, clone, environment, NOBODY)
    shown = follow_the_readme(sandbox.make("root"), clone, environment, None)
    assert re.search(r"^\d+ +1 +run +root ", shown, re.M)
