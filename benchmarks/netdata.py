"""Debian's Netdata, reading CPU time alone, in a network namespace with only loopback."""

import json
import subprocess
from pathlib import Path

from benchmarks.rig import BUILD
from tests.support.cgroups import Cgroup, Sandbox

UNPACKED = BUILD / "netdata"
SETTLE = 50
OTHER_PLUGINS = (
    "proc", "diskspace", "tc", "idlejitter", "timex", "statsd", "checks", "netdata monitoring",
    "enable running new plugins",
)  # fmt: skip

CONFIG = """
[global]
    run as user = root
    update every = 1
    process scheduling policy = keep
    OOM score = keep
[directories]
    config = {work}
    stock config = {work}
    log = {work}
    web = {work}
    cache = {work}
    lib = {work}
    home = {work}
    lock = {work}
    plugins = {work}
[db]
    mode = ram
    retention = 300
[web]
    bind to = 127.0.0.1:19999
[cloud]
    enabled = no
[health]
    enabled = no
[ml]
    enabled = no
[registry]
    enabled = no
[statsd]
    enabled = no
[plugins]
    cgroups = yes
{plugins_off}
[plugin:cgroups]
    use unified cgroups = yes
    path to unified cgroups = {root}
    enable systemd services = no
    enable by default cgroups matching = !*/job_*/* */job_* !*
    search for cgroups in subpaths matching = !*/job_* *
    run script to rename cgroups matching = !*
    script to get cgroup network interfaces = /bin/true
    enable cpuacct stat (total CPU) = yes
    enable cpuacct cpu throttling = no
    enable cpuacct cpu shares = no
    enable cpu pressure = no
    enable io some pressure = no
    enable io full pressure = no
    enable memory some pressure = no
    enable memory full pressure = no
"""


def unpack() -> None:
    """The package is unpacked, not installed. Its libraries are listed in docs/performance.md."""
    if not UNPACKED.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "-qq", "download", "netdata-core"], cwd=BUILD, check=True)
        subprocess.run(["dpkg", "-x", *BUILD.glob("netdata-core_*.deb"), UNPACKED], check=True)


class Netdata:
    def __init__(self, sandbox: Sandbox, work: Path, root: Cgroup) -> None:
        unpack()
        work.mkdir()
        plugins_off = "\n".join(f"    {name} = no" for name in OTHER_PLUGINS)
        config = work / "netdata.conf"
        config.write_text(CONFIG.format(work=work, root=root.path, plugins_off=plugins_off))
        (work / ".opt-out-from-anonymous-statistics").touch()
        self.cgroup = sandbox.make("measured/netdata")
        self._process = self.cgroup.spawn(
            *(
                "unshare",
                "--net",
                "sh",
                "-c",
                'ip link set lo up && ulimit -n 256 && exec "$@"',
                "-",
            ),
            *(UNPACKED / "usr/sbin/netdata", "-D", "-c", config),
            env={"DO_NOT_TRACK": "1", "PATH": "/usr/sbin:/usr/bin"},
            stderr=subprocess.DEVNULL,
        )

    def jobs_sampled(self) -> int:
        """Each is sampled once a second, which is as fast as Netdata goes."""
        ask = ["curl", "-sf", "--noproxy", "*", "http://127.0.0.1:19999/api/v1/charts"]
        inside = ["nsenter", "--net", "--target", str(self._process.pid)]
        charts = json.loads(subprocess.check_output([*inside, *ask]))["charts"]
        return sum("job_" in name and name.endswith(".cpu") for name in charts)
