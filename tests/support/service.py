"""The installed package and its unit. For the guest only."""

import shutil
from pathlib import Path

from tests.support.agent import AgentProcess
from tests.support.connections import ask_once
from tests.support.slurm import output_of
from tests.support.tls import Site

DEBS = Path(__file__).parents[2] / "build/systemd-suite"
CONFIG_DIR = Path("/etc/cputally")
DROP_INS = Path("/etc/systemd/system/cputally.service.d")
LARGE_CLUSTER = Path(__file__).parents[2] / "packaging/large-cluster"


def dpkg_install(*names):
    # Other packages' triggers, such as man-db's, are slow in the guest.
    output_of("dpkg", "--install", "--force-confold", "--no-triggers", *(DEBS / n for n in names))


class Service(AgentProcess):
    """Read as an AgentProcess is, but over TLS. systemd owns the process."""

    def __init__(self):
        self.url = "https://127.0.0.1:19306"
        self.site = Site(CONFIG_DIR / "tls")
        self._client = self.site.client("prometheus")
        # All in place before the package, since each start of the agent is slow in the guest.
        (CONFIG_DIR / "config.d").mkdir()
        shutil.copy(LARGE_CLUSTER / "config.toml", CONFIG_DIR / "config.d/large-cluster.toml")
        shutil.copy(LARGE_CLUSTER / "web.yml", CONFIG_DIR)
        self.configure("")
        DROP_INS.mkdir()
        shutil.copy(LARGE_CLUSTER / "housekeeping.conf", DROP_INS)
        (DROP_INS / "slow-guest.conf").write_text("[Service]\nTimeoutStartSec=10min\n")
        dpkg_install("first.deb")

    def systemctl(self, *arguments):
        return output_of("systemctl", *arguments, "cputally")

    def show(self, name):
        return self.systemctl("show", "--value", "--property", name)

    def configure(self, config):
        """In the last file, so that it wins."""
        text = f'[ledger]\ncheckpoint_interval = "1s"\n{config}\n'
        (CONFIG_DIR / "config.d/test.toml").write_text(text)

    def reload(self, config):
        self.configure(config)
        self.systemctl("reload")

    def get(self, path):
        response = ask_once(self.url, self._client, path)
        assert response.status == 200, response.text
        return response.text

    def register(self, jobid, *flags):
        output_of("/usr/bin/cputally", "register", jobid, "--scheduler", "slurm", *flags)
