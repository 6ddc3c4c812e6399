"""A whole site: Slurm with slurmdbd, every shipped script, the agent and Prometheus."""

import stat
import sys
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY
from tests.support.prometheus import prometheus
from tests.support.slurm import Slurm, install_script, node_agent, prolog_settings
from tests.vm.site.settings import CONFIG, MAILBOX


def let_everyone_reach(*paths: Path) -> None:
    """MailProg runs as slurm, and Python or the checkout may be in root's home.

    The change stays in the guest's overlay.
    """
    for path in paths:
        for directory in path.resolve().parents:
            if not (mode := directory.stat().st_mode) & stat.S_IXOTH:
                directory.chmod(mode | stat.S_IXOTH)


@pytest.fixture(scope="session")
def cluster():
    agent = node_agent(Path("/etc/cputally"), CONFIG)
    mail = Path("/usr/local/sbin/mail")
    mail.write_text(f'#!/bin/sh\n{{ echo "$2"; cat; }} >>{MAILBOX}\n')
    mail.chmod(0o755)
    slurm = Slurm(
        *prolog_settings(),
        f"Epilog={install_script('epilog')}",
        f"MailProg={install_script('mail', CPUTALLY_MAIL=mail)}",
        constrain_cores=False,
        mariadb_dir=REPOSITORY / "build/mariadb",
    )
    let_everyone_reach(Path(sys.executable), Path(__file__))  # slurm-up has checked for the guest
    yield slurm, agent.start()
    agent.close()
    assert "Traceback" not in agent.log


@pytest.fixture(scope="session")
def scraper(cluster, tmp_path_factory):
    with prometheus(tmp_path_factory.mktemp("prometheus"), [cluster[1].url], interval="4s") as made:
        yield made
